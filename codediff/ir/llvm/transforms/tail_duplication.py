"""Gives one edge its own copy of the blocks that it leads to."""

from collections.abc import Sequence

from codediff.ir.llvm.analyses import loops
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.loops import Loop, recurrence
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import redirect
from codediff.ir.llvm.core.graph import Block, Function, Node, clone_blocks, const
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.transforms.mem2reg import mem2reg, reg2mem
from codediff.ir.llvm.transforms.simplification import simplified, simplify

_SMALL_BLOCK = 24  # instructions
_ROUNDS = 4
_LARGEST_POWER = 64


def duplicate(function: Function, blocks: Sequence[Block]) -> tuple[dict[Block, Block], dict[Node, Node]]:
    """Copies that leave where the originals do. The caller leads an edge to them, and then calls `mem2reg`."""
    reg2mem(function, blocks)
    copies, nodes = clone_blocks(blocks)
    for block, copy in copies.items():
        for target in (target for target in block.successors if target not in copies):
            values = (phi.incoming(block) for phi in target.phis)
            target.add_predecessor(copy, [nodes.get(value, value) for value in values])
    function.blocks += copies.values()
    return copies, nodes


def peel(function: Function, loop: Loop) -> None:
    """Gives the loop's first trip a copy of its own. The caller then calls `mem2reg`."""
    copies = duplicate(function, loop.order)[0]
    for entry in loop.entries:
        redirect(entry, loop.header, copies[loop.header])
    for latch in loop.latches:
        redirect(copies[latch], copies[loop.header], loop.header)


@verified
def expand_powers(function: Function) -> None:
    """Numba's `x ** 2` is a loop that halves the exponent. Peeled trip by trip, it becomes plain products."""
    while powers := list(filter(_halves_a_constant, ControlFlow(function).loops)):
        for loop in powers:
            peel(function, loop)
        mem2reg(function)
        simplify(function)


def _halves_a_constant(loop: Loop) -> bool:
    for phi in loop.header.phis:
        first, following = recurrence(loop, phi) or (phi, phi)
        if first.op == "const" and 0 < first.value <= _LARGEST_POWER and following.op == "ashr":
            is_plain = all(node.op in ("phi", "br") or node.is_pure for node in loops.instructions(loop))
            is_small = (
                len(loop.blocks) <= 6 and sum(node.op == "phi" for node in loops.instructions(loop)) <= 6
            )
            return is_plain and is_small and bool(match(following, ("ashr", "exponent", 1), exponent=phi))
    return False


@verified
def thread_jumps(function: Function) -> None:
    """Where the way into a block decides its branch, that way goes straight on."""
    for _ in range(_ROUNDS):
        flow, touched = ControlFlow(function), set[Block]()
        plans = []
        for block, predecessors in flow.predecessors.items():
            is_header = any(flow.rank[source] >= flow.rank[block] for source in predecessors)
            if len(predecessors) < 2 or is_header or not block.condition or len(block.nodes) > _SMALL_BLOCK:
                continue
            if any(node.has_effect for node in block.nodes[:-1]) or touched.intersection(predecessors):
                continue
            if way := next(((s, c) for s in predecessors if (c := _condition_from(flow, s, block))), None):
                plans.append((block, *way))
                touched.add(block)
        if not plans:
            return
        for block, source, condition in plans:
            copy = duplicate(function, [block])[0][block]
            copy.terminator.args = [condition]
            redirect(source, block, copy)
            for other in (
                other for phi in copy.phis[:1] for other in list(phi.blocks) if other is not source
            ):
                copy.remove_predecessor(other)
        mem2reg(function)
        simplify(function)


def _condition_from(flow: ControlFlow, source: Block, block: Block) -> Node | None:
    known = {node: const("i1", truth) for node, truth in flow.conditions(source, block)}
    for node in block.nodes[:-1]:
        args = [known.get(arg, arg) for arg in node.args]
        value = args[node.blocks.index(source)] if node.op == "phi" else simplified(node, args)
        if value is not None:
            known[node] = value
    condition = known.get(block.terminator.args[0], block.terminator.args[0])
    return condition if condition.op == "const" else None
