"""Where each value that an instruction reads was made, in time about linear in the listing's length."""

import itertools
from collections.abc import Sequence

from codediff.dialects.base import Dialect
from codediff.dialects.control_flow import basic_blocks
from codediff.diff.registers import Incoming, Registers
from codediff.diff.value_graph import PARTS, Graph, Value
from codediff.model.code import Line


def build(lines: Sequence[Line], dialect: Dialect) -> Graph:
    flows = list(map(dialect.flow, lines))
    graph = Graph(flows, [[] for _ in flows])
    groups = [
        (name, list(own)) for name, own in itertools.groupby(range(len(lines)), lambda i: lines[i].function)
    ]
    _apply_conventions(graph, {name: indices for name, indices in groups if name})
    resolver = _Resolver(graph)
    for name, indices in groups:
        spans = basic_blocks(lines, indices, flows.__getitem__)
        graph.blocks |= spans
        resolver.add(Registers(graph, name, spans, lines, dialect.assigns_once))
    resolver.run()
    return graph


def _apply_conventions(graph: Graph, functions: dict[str, list[int]]) -> None:
    """A call within the listing writes whatever its callee may. Any other follows the calling convention."""
    flows = graph.flows
    graph.callees = {i: flow.calls for i, flow in enumerate(flows) if flow.calls in functions and flow.calls}
    called = set(graph.callees.values())
    written = {name: tuple(_written_by(name, functions, graph)) for name in called}
    for position, (name, indices) in enumerate(functions.items()):
        for index in indices:
            flow = flows[index]
            if index in graph.callees:
                flows[index] = flow._replace(writes=written[graph.callees[index]])
            elif flow.hands_over and not (flow.returns and position and name in called):
                flows[index] = flow._replace(reads=flow.reads + flow.hands_over)
                if flow.returns:
                    graph.exported.add(name)


def _written_by(name: str, functions: dict[str, list[int]], graph: Graph) -> dict[str, None]:
    written: dict[str, None] = {}
    reached = [name]
    for function in reached:
        for index in functions[function]:
            if (callee := graph.callees.get(index)) is None:
                if graph.flows[index].effect != "control":
                    written |= dict.fromkeys(graph.flows[index].writes)
            elif callee not in reached:
                reached.append(callee)
    return written


class _Resolver:
    """Follows each read back, and only those: into merges, and through calls to their arguments and results."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._functions: list[Registers] = []
        self._calls: dict[str | None, list[tuple[Registers, int]]] = {}
        self._returns: dict[str | None, list[tuple[Registers, int]]] = {}
        self._settled: set[object] = set()
        self._pending: list[tuple[Registers, Value]] = []

    def add(self, function: Registers) -> None:
        self._functions.append(function)
        for index in function.exchanges:
            if callee := self._graph.callees.get(index):
                self._calls.setdefault(callee, []).append((function, index))
            else:
                self._returns.setdefault(function.name, []).append((function, index))

    def run(self) -> None:
        graph = self._graph
        for function in self._functions:
            for row, position in function.open:
                row[position] = self._resolved(function, row[position])
        for value in (value for row in graph.values for value in row) if graph.callees else ():
            if isinstance(value, int):
                self._take(value)
        while self._pending:
            function, value = self._pending.pop()
            if isinstance(value, int):
                self._take(value)
            else:
                value.choices[:] = [self._resolved(function, choice) for choice in value.choices]

    def _resolved(self, function: Registers, value: Value) -> Value:
        while isinstance(value, Incoming):
            value = function.incoming(value.block, value.name)
        if value not in self._settled:
            self._settled.add(value)
            self._pending.append((function, value))
        return value

    def _take(self, value: int) -> None:
        """Reading a call's result makes its callee's returns pass that register; an argument, the calls."""
        graph = self._graph
        if value < 0:
            callee, name = graph.unwritten[-value - 1]
            sites = self._calls.get(callee, [])
        elif callee := graph.callees.get(value // PARTS):
            name, sites = graph.flows[value // PARTS].writes[value % PARTS], self._returns.get(callee, [])
        else:
            return
        if sites and name not in graph.passed.get(sites[0][1], ()):
            for function, index in sites:
                block, held = function.exchanges[index]
                passed = self._resolved(function, held[name] if name in held else Incoming(block, name))
                graph.passed.setdefault(index, {})[name] = passed
