"""Which instruction made each value that is read: a function in static single assignment form."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field

from codediff.ir.ptx.flow import Block, Graph, graph_of, walk_dominators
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
    """It covers the instructions that can be reached."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.read_by: dict[Statement, dict[str, Value]] = {}  # by register
        self.written_by: dict[Statement, tuple[Value, ...]] = {}
        self.merges: dict[Block, list[Value]] = _merges(graph)
        self._initial: dict[str, Value] = {}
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
        first = self.graph.blocks[0]
        stacks: dict[str, list[Value]] = defaultdict(list)

        def current(register: str) -> Value:
            if not (stack := stacks[register]):
                stack.append(self._initial.setdefault(register, Value(register, first)))
            return stack[-1]

        for block, is_entered in walk_dominators(first):
            merges = self.merges.get(block, ())
            if not is_entered:
                for value in (*merges, *(v for each in block.instructions for v in self.written_by[each])):
                    stacks[value.register].pop()
                continue
            for value in merges:
                stacks[value.register].append(value)
            for statement in block.instructions:
                self.read_by[statement] = read = {register: current(register) for register in statement.reads}
                for value in read.values():
                    value.readers.append(statement)
                self.written_by[statement] = tuple(
                    [Value(name, block, statement) for name in statement.writes]
                )
                for value in self.written_by[statement]:
                    if statement.predicate:
                        value.kept = current(value.register)
                        value.kept.heirs.append(value)
                    stacks[value.register].append(value)
            for successor in block.successors:
                for merge in self.merges.get(successor, ()):
                    assert merge.merged is not None
                    merge.merged[block] = brought = current(merge.register)
                    brought.heirs.append(merge)


@functools.lru_cache(maxsize=32)
def values_of(function: Function) -> Values:
    with collector.paused():
        return Values(graph_of(function))


def _merges(graph: Graph) -> dict[Block, list[Value]]:
    """At the iterated dominance frontier of each register's writes, as Cytron and others place them."""
    writers: dict[str, dict[Block, None]] = defaultdict(dict)
    readers: dict[str, list[Block]] = defaultdict(list)  # those that read what an earlier block left
    for block in graph.order:
        for statement in block.instructions:
            for register in statement.reads + statement.writes if statement.predicate else statement.reads:
                if block not in writers[register]:
                    readers[register].append(block)
            for register in statement.writes:
                writers[register][block] = None
    frontiers, merges = _frontiers(graph), defaultdict(list)
    for register, reading in readers.items():
        pending, placed = list(writers[register]), set()
        if len(pending) == 1 and all(b is not pending[0] and pending[0].dominates(b) for b in reading):
            continue
        while pending:
            for block in frontiers[pending.pop()]:
                if block not in placed:
                    placed.add(block)
                    pending.append(block)
                    merges[block].append(Value(register, block, merged={}))
    return dict(merges)


def _frontiers(graph: Graph) -> dict[Block, dict[Block, None]]:
    frontiers: dict[Block, dict[Block, None]] = defaultdict(dict)
    for block in graph.order:
        for predecessor in block.predecessors:
            runner: Block | None = predecessor
            while runner and runner is not block.dominator and block not in frontiers[runner]:
                frontiers[runner][block] = None
                runner = runner.dominator
    return frontiers
