"""What each register holds at each place in one function."""

import functools
from collections.abc import Iterator, Sequence

from codediff.diff.value_graph import PARTS, Graph, Merge, Value, are_opposite
from codediff.ir import ssa
from codediff.ir.ptx.flow import Block, link
from codediff.model.code import Line


class Incoming(Merge):
    """Stands for what a register holds at the start of a block, until that is looked up."""

    __slots__ = ("block", "name")

    def __init__(self, block: Block, name: str) -> None:
        self.block, self.name = block, name


class Registers:
    """What each block leaves in each register, and from that what it finds there."""

    def __init__(
        self,
        graph: Graph,
        name: str | None,
        spans: dict[Block, range],
        lines: Sequence[Line],
        assigns_once: bool,
    ) -> None:
        self.name, self._graph, self._spans, self._assigns_once = name, graph, spans, assigns_once
        # The reads that their own block does not answer with a number.
        self.open: list[tuple[list[Value], int]] = []
        # What has been written in its block by each call and return.
        self.exchanges: dict[int, tuple[Block, dict[str, Value]]] = {}
        self._left_in: dict[str, dict[Block, Value]] = {}
        self._labels = {name: index for block in spans for index, name in self._label_of(block, lines)}
        self._arguments: dict[str, int] = {}
        self._variables: dict[str, ssa.Variable[Block, Value]] = {}
        self._link_blocks(lines)
        self._cfg = link(next(iter(spans)))
        for block in spans:
            self._scan(block)

    def incoming(self, block: Block, name: str) -> Value:
        """A merge that this gives may still have `Incoming` among its choices."""
        left_in = self._left_in.get(name, {})
        if self._assigns_once and len(left_in) == 1 and isinstance(only := next(iter(left_in.values())), int):
            return only
        if name not in self._variables:
            merge, argument = functools.partial(self._merge, name), functools.partial(self._argument, name)
            self._variables[name] = ssa.Variable(self._cfg, left_in, merge, argument)
        return self._variables[name].on_entry(block)

    def _argument(self, name: str) -> Value:
        if name not in self._arguments:
            self._graph.unwritten.append((self.name, name))
            self._arguments[name] = -len(self._graph.unwritten)
        return self._arguments[name]

    def _merge(self, name: str, block: Block) -> Value:
        left_in, ways = self._left_in[name], sorted(block.predecessors, key=lambda way: way.number)
        choices = [left_in[way] if way in left_in else Incoming(way, name) for way in ways]
        return Merge(self._spans[block].start, choices)

    def _label_of(self, block: Block, lines: Sequence[Line]) -> Iterator[tuple[int, str]]:
        for index in self._spans[block][:1]:
            if lines[index].role == "label":
                yield from ((index, name) for name in self._graph.flows[index].writes[:1])

    def _link_blocks(self, lines: Sequence[Line]) -> None:
        """Give every block a way in. A jump to places unknown may reach any label, and any block that nothing else does."""
        blocks, flows = list(self._spans), self._graph.flows
        reached = _reached_from(blocks[0], set())
        blind = [block for block, span in self._spans.items() if span and flows[span[-1]].jumps_blindly]
        crossroads = Block(len(blocks)) if reached.intersection(blind) else blocks[0]
        blind = blind if crossroads.number else []
        for block in blind:
            block.successors.append(crossroads)
        for block in blocks:
            if block not in reached or (blind and any(self._label_of(block, lines))):
                crossroads.successors.append(block)
                _reached_from(block, reached)
        self._spans = {**self._spans, crossroads: range(0)} if blind else self._spans

    def _scan(self, block: Block) -> None:
        flows, values, labels = self._graph.flows, self._graph.values, self._labels
        held: dict[str, Value] = {}
        # A register's last guard, that guard's value, and its own.
        guarded: dict[str, tuple[str, Value, int]] = {}
        at_start: dict[str, Incoming] = {}  # one object for each, so that two reads of it compare equal

        def incoming(name: str) -> Incoming:
            return at_start.get(name) or at_start.setdefault(name, Incoming(block, name))

        for index in self._spans[block]:
            flow, row = flows[index], values[index]
            guard = flow.guard
            for name in flow.reads:
                if guard and row and name in guarded and guarded[name][:2] == (guard, row[0]):
                    value: Value = guarded[name][2]  # written under the same condition
                elif name in held:
                    value = held[name]
                else:
                    value = labels[name] * PARTS if name in labels else incoming(name)
                if not isinstance(value, int):
                    self.open.append((row, len(row)))
                row.append(value)
            if flow.returns or index in self._graph.callees:
                self.exchanges[index] = block, dict(held)
            for made, name in enumerate(flow.writes[:PARTS], index * PARTS):
                last = guarded.pop(name, None) if guarded else None
                if not guard:
                    held[name] = made
                elif last and last[1] == row[0] and are_opposite(last[0], guard):
                    held[name] = Merge(index, [last[2], made] if guard[0] == "!" else [made, last[2]], True)
                else:
                    held[name] = Merge(index, [made, held[name] if name in held else incoming(name)])
                    guarded[name] = guard, row[0], made
        for name, value in held.items():
            self._left_in.setdefault(name, {})[block] = value


def _reached_from(first: Block, reached: set[Block]) -> set[Block]:
    pending = [first]
    while pending:
        if (block := pending.pop()) not in reached:
            reached.add(block)
            pending += block.successors
    return reached
