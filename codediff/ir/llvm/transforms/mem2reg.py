"""Turns variables on the stack into SSA values, and back."""

from collections import defaultdict
from collections.abc import Iterable

from codediff.ir import ssa
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Block, Function, Node, literal
from codediff.ir.llvm.transforms.cleanup import drop_trivial_phis, eliminate_dead_code, sort_blocks

_Slot = tuple[Node, int, str]  # an alloca, a byte offset, and the type that is kept there


@verified
def mem2reg(function: Function) -> None:
    """A variable may hold another's address, so it takes several rounds."""
    flow = sort_blocks(function)
    while slots := _slots(function):
        _Promotion(flow, slots).run(function)
        drop_trivial_phis(function)
    eliminate_dead_code(function)


def reg2mem(function: Function, blocks: Iterable[Block]) -> None:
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
                    variables[value] = Builder(function, homes[value]).variable(value.type)
                    Builder(function, homes[value]).store(value, variables[value])
                reader = (
                    Builder(function, user.blocks[at]) if user.op == "phi" else Builder(function, block, user)
                )
                user.args[at] = reader.load(variables[value])


def _slots(function: Function) -> dict[Node, _Slot]:
    """The slot of each load and store, for the allocas that have no other use and no variable index."""
    places: dict[Node, tuple[Node, int]] = {}
    slots: dict[Node, _Slot] = {}
    kept: set[Node] = set()
    for node in function.nodes():
        if node.op == "alloca":
            places[node] = node, 0
        elif node.op == "offset" and node.args[0] in places and node.args[1].op == "const":
            alloca, at = places[node.args[0]]
            places[node] = alloca, at + node.args[1].value * node.scale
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
        size = types.scalar_size(type)
        if at < end or not size:
            return True
        end = at + size
    return False


class _Promotion:
    """Most of Numba's loads are unused, so it works backwards from what has an effect."""

    def __init__(self, flow: ControlFlow, slots: dict[Node, _Slot]) -> None:
        self._flow, self._slots = flow, slots
        self._stored: dict[_Slot, dict[Block, Node]] = defaultdict(dict)  # the last value in each block
        self._values: dict[Node, Node] = {}  # of loads
        self._first_loads: dict[Node, Block] = {}  # those with no store before them in their block
        self._variables: dict[_Slot, ssa.Variable[Block, Node]] = {}
        self._unfilled: dict[Node, tuple[_Slot, Block]] = {}
        for block in flow.order:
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
                node.args = [self._variable(slot).on_exit(way) for way in node.blocks]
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
                self._values[node] = self._variable(self._slots[node]).on_entry(self._first_loads[node])
            node = self._values[node]
        return node

    def _variable(self, slot: _Slot) -> ssa.Variable[Block, Node]:
        def new_phi(block: Block) -> Node:
            phi = Node("phi", slot[2], blocks=list(self._flow.predecessors[block]))
            self._unfilled[phi] = slot, block
            return phi

        if slot not in self._variables:
            undefined = literal(slot[2], "undef")
            self._variables[slot] = ssa.Variable(self._flow, self._stored[slot], new_phi, lambda: undefined)
        return self._variables[slot]
