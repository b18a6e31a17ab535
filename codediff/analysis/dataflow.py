"""Where each value that an instruction reads was made.

A value is a number: the index of the line that wrote it, times `PARTS`, plus which of that line's results
it is. A register that nothing wrote is a negative number, in order of first use.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from codediff.dialects.base import Dialect, Flow
from codediff.model.code import Line

PARTS = 256
Origins = tuple[int, ...]  # every value that may reach one read
_MAX_ORIGINS = 16  # past this the set says nothing useful, and would cost quadratic time


@dataclass
class Graph:
    flows: list[Flow]
    inputs: list[list[Origins]]  # for each line, for each of its reads
    unwritten: list[str] = field(default_factory=list)  # the register behind value -1, -2, ...


@dataclass(eq=False)
class _Block:
    predecessors: list["_Block"] = field(default_factory=list)
    certain: dict[str, Origins] = field(default_factory=dict)  # values that replace what came in
    possible: dict[str, Origins] = field(default_factory=dict)  # values written under a guard
    incoming: dict[str, Origins] = field(default_factory=dict)


def build(lines: Sequence[Line], dialect: Dialect) -> Graph:
    flows = list(map(dialect.flow, lines))
    graph = Graph(flows, [[] for _ in flows])
    spans: dict[str | None, list[int]] = {}
    for index, line in enumerate(lines):
        spans.setdefault(line.function, [index, index])[1] = index + 1
    called = {flow.calls for flow in flows}
    conventions: dict[str | None, tuple[tuple[str, ...], tuple[str, ...]]] = {}
    for name, (start, end) in reversed(spans.items()):  # callees follow their callers
        if len(called) > 1:
            _apply_conventions(flows, start, end, conventions)
        arguments = _Function(graph, lines, start, end).resolve()
        if name in called:
            written = (r for flow in flows[start:end] if flow.effect != "control" for r in flow.writes)
            conventions[name] = arguments, tuple(dict.fromkeys(written))[:PARTS]
    return graph


def _apply_conventions(
    flows: list[Flow],
    start: int,
    end: int,
    conventions: dict[str | None, tuple[tuple[str, ...], tuple[str, ...]]],
) -> None:
    """A call reads what its callee reads before writing, and writes what its callee writes."""
    for index in range(start, end):
        flow = flows[index]
        if flow.calls and flow.calls in conventions:
            reads, writes = conventions[flow.calls]
            flows[index] = flow._replace(reads=flow.reads + reads, writes=writes)


class _Function:
    def __init__(self, graph: Graph, lines: Sequence[Line], start: int, end: int) -> None:
        self._graph, self._lines, self._start, self._end = graph, lines, start, end
        self._writers: dict[str, int | None] = {}  # the one value that a name ever holds, else None
        self._open: list[tuple[_Block, int, int, str]] = []  # reads that look beyond their block

    def resolve(self) -> tuple[str, ...]:
        """Fill in the graph's inputs, and return the registers that the function takes from outside."""
        self._scan()
        inputs, arguments = self._graph.inputs, dict[str, int]()
        for block, index, position, name in self._open:
            only = self._writers.get(name)
            # A name with one writer needs no search, which keeps SSA languages linear.
            if only is not None and (only // PARTS < index or self._lines[only // PARTS].role == "label"):
                found: Origins = (only,)
            else:
                found = self._incoming(block, name) if name in self._writers else ()
            found = _union(found, inputs[index][position])
            if not found:
                if name not in arguments:
                    self._graph.unwritten.append(name)
                    arguments[name] = -len(self._graph.unwritten)
                found = (arguments[name],)
            inputs[index][position] = found
        return tuple(arguments)

    def _scan(self) -> None:
        """Split into blocks, and resolve each read that its own block answers."""
        flows, inputs, writers = self._graph.flows, self._graph.inputs, self._writers
        block = _Block()
        labelled: dict[str, _Block] = {}
        jumps: list[tuple[_Block, str]] = []
        # A register's last guard, that guard's value, and its own.
        guarded: dict[str, tuple[str, Origins, int]] = {}
        for index in range(self._start, self._end):
            flow = flows[index]
            if flow.writes and self._lines[index].role == "label":
                block = labelled[flow.writes[0]] = _Block([block])
                guarded = {}
            certain, possible, guard, row = block.certain, block.possible, flow.guard, inputs[index]
            for name in flow.reads:
                if guard and row and name in guarded and guarded[name][:2] == (guard, row[0]):
                    row.append((guarded[name][2],))  # written under the same condition
                elif name in certain:
                    row.append(certain[name])
                else:
                    self._open.append((block, index, len(row), name))
                    row.append(possible.get(name, ()))
            for value, name in enumerate(flow.writes[:PARTS], index * PARTS):
                writers[name] = None if name in writers else value
                last = guarded.pop(name, None) if guarded else None
                if not guard:
                    certain[name] = (value,)
                elif last and last[1] == row[0] and are_opposite(last[0], guard):
                    certain[name] = (last[2], value)  # one or the other happens
                else:
                    held = certain if name in certain else possible
                    held[name] = (*held.get(name, ())[1 - _MAX_ORIGINS :], value)
                    guarded[name] = guard, row[0], value
            if flow.targets or not flow.falls_through:
                jumps += [(block, target) for target in flow.targets]
                block = _Block([block] if flow.falls_through else [])
                guarded = {}
        for source, target in jumps:
            if target in labelled:
                labelled[target].predecessors.append(source)

    def _incoming(self, block: _Block, name: str) -> Origins:
        if name not in block.incoming:
            found: set[int] = set()
            seen: set[_Block] = set()
            pending = list(block.predecessors)
            while pending and len(found) < _MAX_ORIGINS:
                other = pending.pop()
                if other in seen:
                    continue
                seen.add(other)
                if name in other.certain:
                    found.update(other.certain[name])
                    continue
                found.update(other.possible.get(name, ()))
                if name in other.incoming:
                    found.update(other.incoming[name])
                else:
                    pending += other.predecessors
            block.incoming[name] = tuple(sorted(found))
        return block.incoming[name]


def are_opposite(first: str | None, second: str | None) -> bool:
    """Whether two guards are one predicate and its negation."""
    return bool(first and second and first != second and first.lstrip("!") == second.lstrip("!"))


def _union(first: Origins, second: Origins) -> Origins:
    return tuple(sorted({*first, *second})) if first and second else first or second
