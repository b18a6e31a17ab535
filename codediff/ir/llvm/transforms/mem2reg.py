"""Turns variables on the stack into SSA values, and back."""

from collections import defaultdict
from collections.abc import Iterable

from codediff.ir.llvm.analyses.flow import Flow
from codediff.ir.llvm.core.graph import Block, Function, Node, literal, reached, resolved

_Slot = tuple[Node, int, str]  # an alloca, a byte offset, and the type that is kept there
_SIZES = {"half": 2, "float": 4, "double": 8}


def promote(function: Function) -> None:
    """A variable may hold another's address, so it takes several rounds."""
    flow = Flow(function)
    while slots := _slots(function):
        _Promotion(flow, slots).run(function)
        drop_trivial_phis(function)
    drop_unused(function)


def demote(function: Function, blocks: Iterable[Block]) -> None:
    """What others read of these blocks' values goes through the stack, so that the blocks can be cloned."""
    inside = dict.fromkeys(blocks)
    homes = {node: block for block in inside for node in block.nodes}
    variables: dict[Node, Node] = {}
    for block in (block for block in function.blocks if block not in inside):
        for user in list(block.nodes):
            for at, value in enumerate(user.args):
                if value not in homes or (user.op == "phi" and user.blocks[at] in inside):
                    continue
                if value not in variables:
                    variables[value] = Node("alloca", f"{value.type}*", text=value.type)
                    homes[value].insert(Node("store", "void", [value, variables[value]]))
                user.args[at] = load = Node("load", value.type, [variables[value]])
                if user.op == "phi":
                    user.blocks[at].insert(load)
                else:
                    block.nodes.insert(block.nodes.index(user), load)
    function.blocks[0].nodes[:0] = variables.values()


def drop_unused(function: Function) -> None:
    live = reached(node for node in function.nodes() if node.has_effect)
    for block in function.blocks:
        block.nodes = [node for node in block.nodes if node in live]


def drop_trivial_phis(function: Function) -> None:
    same: dict[Node, Node] = {}
    phis, known = [node for node in function.nodes() if node.op == "phi"], -1
    while known < len(same):
        known = len(same)
        for phi in (phi for phi in phis if phi not in same):
            if len(values := {resolved(arg, same) for arg in phi.args} - {phi}) == 1:
                same[phi] = values.pop()
    function.substitute(same)


def _slots(function: Function) -> dict[Node, _Slot]:
    """By load or store; only of the allocas whose every use is one, at a fixed place."""
    places: dict[Node, tuple[Node, int]] = {}
    slots: dict[Node, _Slot] = {}
    kept: set[Node] = set()
    for node in function.nodes():
        if node.op == "alloca":
            places[node] = node, 0
        elif node.op == "offset" and node.args[0] in places and node.args[1].op == "const":
            alloca, at = places[node.args[0]]
            places[node] = alloca, at + node.args[1].number * node.number
    for node in function.nodes():
        operands = () if node in places else node.args
        if node.op in ("load", "store") and node.args[-1] in places:
            slots[node] = *places[node.args[-1]], (node.args[0] if node.op == "store" else node).type
            operands = node.args[:-1]
        kept.update(places[arg][0] for arg in operands if arg in places)
    layouts = defaultdict(set)
    for alloca, at, type in slots.values():
        layouts[alloca].add((at, type))
    kept.update(alloca for alloca, layout in layouts.items() if _overlaps(layout))
    return {node: slot for node, slot in slots.items() if slot[0] not in kept}


def _overlaps(layout: set[tuple[int, str]]) -> bool:
    end = 0
    for at, type in sorted(layout):
        size = 8 if type.endswith("*") else _SIZES.get(type) or (Node("", type).bits + 7) // 8
        if at < end or not size:
            return True
        end = at + size
    return False


class _Promotion:
    """Most of Numba's loads are unused, so it works backwards from what has an effect."""

    def __init__(self, flow: Flow, slots: dict[Node, _Slot]) -> None:
        self._flow, self._slots = flow, slots
        self._stored: dict[_Slot, dict[Block, Node]] = defaultdict(dict)  # the last value in each block
        self._values: dict[Node, Node] = {}  # of loads
        self._first_loads: dict[Node, Block] = {}  # those with no store before them in their block
        self._joins: dict[_Slot, dict[Block, Node | None]] = {}
        self._unfilled: dict[Node, tuple[_Slot, Block]] = {}
        for block in flow.blocks:
            for node in filter(slots.__contains__, block.nodes):
                stored = self._stored[slots[node]]
                if node.op == "store":
                    stored[block] = node.args[0]
                elif block in stored:
                    self._values[node] = stored[block]
                else:
                    self._first_loads[node] = block

    def run(self, function: Function) -> None:
        waiting = [node for node in function.nodes() if node.has_effect and node not in self._slots]
        live = set(waiting)
        while waiting:
            node = waiting.pop()
            if node in self._unfilled:
                slot, block = self._unfilled.pop(node)
                node.args = [self._stored[slot].get(way) or self._on_entry(slot, way) for way in node.blocks]
                block.nodes.insert(0, node)
            node.args = [self._value(arg) for arg in node.args]
            for arg in node.args:
                if arg not in live:
                    live.add(arg)
                    waiting.append(arg)
        for block in function.blocks:
            block.nodes = [node for node in block.nodes if node in live]

    def _value(self, node: Node) -> Node:
        while node in self._slots:
            if node not in self._values:
                self._values[node] = self._on_entry(self._slots[node], self._first_loads[node])
            node = self._values[node]
        return node

    def _on_entry(self, slot: _Slot, block: Block) -> Node:
        joins, stored = self._joins_of(slot), self._stored[slot]
        while block not in joins:
            if block is self._flow.blocks[0]:
                return literal(slot[2], "undef")
            block = self._flow.dominator[block]
            if block in stored:
                return stored[block]
        if (phi := joins[block]) is None:
            phi = joins[block] = Node("phi", slot[2], blocks=list(self._flow.sources[block]))
            self._unfilled[phi] = slot, block
        return phi

    def _joins_of(self, slot: _Slot) -> dict[Block, Node | None]:
        if slot not in self._joins:
            joins, waiting = self._joins.setdefault(slot, {}), list(self._stored[slot])
            while waiting:
                for block in self._flow.frontier[waiting.pop()]:
                    if block not in joins:
                        joins[block] = None
                        waiting.append(block)
        return self._joins[slot]
