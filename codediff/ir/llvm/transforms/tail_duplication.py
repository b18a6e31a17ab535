"""Gives one edge its own copy of the blocks that it leads to."""

from collections.abc import Sequence

from codediff.ir.llvm.analyses.flow import Flow, Loop
from codediff.ir.llvm.core.graph import Block, Function, Node, clone_blocks, const
from codediff.ir.llvm.transforms.mem2reg import demote, promote
from codediff.ir.llvm.transforms.simplification import simplified, tidy

_SMALL_BLOCK = 24  # instructions
_ROUNDS = 4
_LARGEST_POWER = 64


def duplicate(function: Function, blocks: Sequence[Block]) -> tuple[dict[Block, Block], dict[Node, Node]]:
    """Copies that leave where the originals do. The caller leads an edge to them, and then calls `promote`."""
    demote(function, blocks)
    copies, nodes = clone_blocks(blocks)
    for block, copy in copies.items():
        for target in (target for target in block.end.blocks if target not in copies):
            for phi in target.phis:
                value = phi.args[phi.blocks.index(block)]
                phi.args.append(nodes.get(value, value))
                phi.blocks.append(copy)
    function.blocks += copies.values()
    return copies, nodes


def copy_loop(function: Function, loop: Loop) -> tuple[dict[Block, Block], dict[Node, Node]]:
    """As `duplicate`, with every entry led to the copy."""
    copies, nodes = duplicate(function, loop.blocks)
    for entry in loop.entries:
        entry.end.blocks = [copies.get(block, block) for block in entry.end.blocks]
        loop.header.drop_edge_from(entry)
    return copies, nodes


def expand_powers(function: Function) -> None:
    """Numba's `x ** 2` is a loop that halves the exponent. Peeled trip by trip, it becomes plain products."""
    while loops := [loop for loop in Flow(function).loops if _halves_a_constant(loop)]:
        for loop in loops:
            copies, _ = copy_loop(function, loop)
            for latch in loop.latches:
                copy, first = copies[latch], copies[loop.header]
                copy.end.blocks[copy.end.blocks.index(first)] = loop.header
                for phi, copied in zip(loop.header.phis, first.phis, strict=True):
                    phi.args.append(copied.args[copied.blocks.index(copy)])
                    phi.blocks.append(copy)
                first.drop_edge_from(copy)
        promote(function)
        tidy(function)


def _halves_a_constant(loop: Loop) -> bool:
    for phi in loop.header.phis:
        first, following = loop.step_of(phi) or (phi, phi)
        if first.op == "const" and 0 < first.number <= _LARGEST_POWER and following.op == "ashr":
            is_plain = all(node.op in ("phi", "br") or node.is_pure for node in loop.nodes())
            is_small = len(loop.blocks) <= 6 and sum(node.op == "phi" for node in loop.nodes()) <= 6
            return is_plain and is_small and following.args == [phi, const(phi.type, 1)]
    return False


def thread_jumps(function: Function) -> None:
    """Where the way into a block decides its branch, that way goes straight on."""
    for _ in range(_ROUNDS):
        flow, touched = Flow(function), set[Block]()
        plans = []
        for block, sources in flow.sources.items():
            is_header = any(flow.rank[source] >= flow.rank[block] for source in sources)
            if len(sources) < 2 or is_header or not block.end.args or len(block.nodes) > _SMALL_BLOCK:
                continue
            if any(node.has_effect for node in block.nodes[:-1]) or touched.intersection(sources):
                continue
            if way := next(((s, c) for s in sources if (c := _condition_from(flow, s, block))), None):
                plans.append((block, *way))
                touched.add(block)
        if not plans:
            return
        for block, source, condition in plans:
            copy = duplicate(function, [block])[0][block]
            copy.end.args = [condition]
            source.end.blocks[source.end.blocks.index(block)] = copy
            block.drop_edge_from(source)
            for phi in copy.phis:
                phi.args, phi.blocks = [phi.args[phi.blocks.index(source)]], [source]
        promote(function)
        tidy(function)


def _condition_from(flow: Flow, source: Block, block: Block) -> Node | None:
    known = {node: const("i1", truth) for node, truth in flow.conditions(source, block)}
    for node in block.nodes[:-1]:
        args = [known.get(arg, arg) for arg in node.args]
        value = args[node.blocks.index(source)] if node.op == "phi" else simplified(node, args)
        if value is not None:
            known[node] = value
    condition = known.get(block.end.args[0], block.end.args[0])
    return condition if condition.op == "const" else None
