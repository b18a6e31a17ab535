"""Which instruction made each value that is read: a function in static single assignment form."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field

from codediff.ir import ssa
from codediff.ir.ptx.flow import Block, Graph, graph_of
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.statements import Statement
from codediff.support import collector


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """What a register holds after an instruction, or where paths meet, or before anything is written to it."""

    register: str
    block: Block
    statement: Statement | None = None  # the instruction that writes it
    merged: dict[Block, "Value"] | None = None  # where paths meet: what each predecessor brings
    kept: "Value | None" = None  # what stays if the instruction's predicate is false
    readers: list[Statement] = field(default_factory=list)
    heirs: list["Value"] = field(default_factory=list)  # the values that merge or keep it

    @property
    def is_initial(self) -> bool:
        """A device function's `.reg` parameter, or a register that is read before it is written."""
        return self.statement is None and self.merged is None

    def __repr__(self) -> str:
        return f"Value({self.register} in block {self.block.number})"


class Values:
    """Which instruction made each value that is read, for the instructions that can be reached."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.read_by: dict[Statement, dict[str, Value]] = {}  # by register
        self.written_by: dict[Statement, tuple[Value, ...]] = {}
        self.merges: dict[Block, list[Value]] = {}
        self._initial: dict[str, Value] = {}
        self._last: dict[str, dict[Block, Value]] = defaultdict(dict)  # what each block leaves in a register
        self._variables: dict[str, ssa.Variable[Block, Value]] = {}
        self._unfilled: list[Value] = []
        self._connect()

    @functools.cached_property
    def all(self) -> list[Value]:
        """Each comes after those that it is made from, but for what a loop brings back."""
        found = list(self._initial.values())
        for block in self.graph.order:
            found += self.merges.get(block, ())
            found += (value for statement in block.instructions for value in self.written_by[statement])
        return found

    def made_from(self, value: Value) -> list[Value]:
        """The values whose computation reads this one."""
        return [*value.heirs, *(result for reader in value.readers for result in self.written_by[reader])]

    def _connect(self) -> None:
        for block in self.graph.order:
            for statement in block.instructions:
                self.written_by[statement] = tuple(
                    [Value(name, block, statement) for name in statement.writes]
                )
                for value in self.written_by[statement]:
                    self._last[value.register][block] = value
        for block in self.graph.order:
            self._connect_block(block)
        for merge in self._unfilled:  # which grows meanwhile
            variable = self._variable(merge.register)
            merge.merged = {source: variable.on_exit(source) for source in merge.block.predecessors}
            for brought in merge.merged.values():
                brought.heirs.append(merge)

    def _connect_block(self, block: Block) -> None:
        held: dict[str, Value] = {}

        def current(register: str) -> Value:
            return held.get(register) or held.setdefault(register, self._variable(register).on_entry(block))

        for statement in block.instructions:
            self.read_by[statement] = read = {register: current(register) for register in statement.reads}
            for value in read.values():
                value.readers.append(statement)
            for value in self.written_by[statement]:
                if statement.predicate:
                    value.kept = current(value.register)
                    value.kept.heirs.append(value)
                held[value.register] = value

    def _variable(self, register: str) -> ssa.Variable[Block, Value]:
        def new_merge(block: Block) -> Value:
            self._unfilled.append(merge := Value(register, block, merged={}))
            self.merges.setdefault(block, []).append(merge)
            return merge

        def initial() -> Value:
            return self._initial.setdefault(register, Value(register, self.graph.blocks[0]))

        if register not in self._variables:
            self._variables[register] = ssa.Variable(self.graph.cfg, self._last[register], new_merge, initial)
        return self._variables[register]


def values_of(function: Function) -> Values:
    with collector.relaxed():
        return function.once("values", lambda: Values(graph_of(function)))
