"""Gives a loop a copy in which the indices that it carries are small, as a JIT compiler speculates on a type.

They are tested on the way into the copy and on each back edge. A thread that fails a test goes on with its next trip
in the loop as it was, so no result changes. What goes from the copy is decided by the ranges, as anywhere else.
"""

from collections.abc import Collection, Iterable, Iterator

from codediff.ir import intervals
from codediff.ir.llvm.analyses import loops, memory
from codediff.ir.llvm.analyses.loops import Loop, induction, is_short
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder, split_edge
from codediff.ir.llvm.core.graph import (
    INTEGER_CASTS,
    INTEGER_OPS,
    NO_UNROLLING,
    Block,
    Function,
    Node,
    const,
    reached,
)
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons, is_sign_test
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.ir.llvm.transforms.tail_duplication import duplicate

_LIMIT = 2**29  # a sum of three such numbers still fits 32 bits
_MOST_COPIES = 6
_MOST_TESTS = 8
_LARGEST_LOOP = 600  # instructions
_ARITHMETIC = INTEGER_OPS | INTEGER_CASTS | {"phi", "select"}

Windows = dict[Node, bool]  # the values to test, each with whether it must also be at least 0


@verified
def speculate(function: Function, on_signs: bool) -> None:
    """With `on_signs`, an index whose sign is tested must also be at least 0 in the copy."""
    copies: list[Block] = []  # their headers
    while len(copies) < _MOST_COPIES:
        plans = candidates(decide_comparisons(function), on_signs)
        if (plan := next((plan for plan in plans if plan[0].header not in copies), None)) is None:
            return
        copies.append(_version(function, *plan))
    decide_comparisons(function)


def candidates(ranges: Ranges, on_signs: bool) -> Iterator[tuple[Loop, Windows]]:
    """Outer loops come first, since what they test is known in the inner ones."""
    cold = {block for loop in ranges.flow.loops if loop.header.terminator.unroll for block in loop.blocks}
    for loop in sorted(ranges.flow.loops, key=lambda loop: (loop.depth, ranges.flow.rank[loop.header])):
        if loop.header not in cold and (windows := _windows(loop, ranges, on_signs)):
            yield loop, windows


def _windows(loop: Loop, ranges: Ranges, on_signs: bool) -> Windows:
    nodes = list(loops.instructions(loop))
    if len(nodes) > _LARGEST_LOOP or len(loop.entries) > 1 or is_short(loop):
        return {}
    # The threads of a warp may take different copies, so a loop in which they meet is left alone.
    if any(memory.is_collective(node) or memory.is_unknown(node) for node in nodes):
        return {}
    inside, counted = set(nodes), induction(loop)

    def inputs(users: Iterable[Node]) -> dict[Node, None]:
        return reached((arg for user in users for arg in user.args), _ARITHMETIC, inside)

    indices = inputs(node for node in nodes if node.op in ("offset", "sdiv", "srem"))
    signed = inputs(filter(is_sign_test, nodes)) if on_signs else {}
    facts = ranges.facts(loop.entries[0], loop.header)

    def is_doubted(node: Node) -> bool:
        if node.bits != 64:
            return False
        span = ranges.of(node) if node in inside else ranges.at(node, facts)
        return intervals.magnitude(span) > 2 * _LIMIT or (node in inside and node in signed and span[0] < 0)

    carried = [phi for phi in loop.header.phis if phi in indices and is_doubted(phi)]
    carried = [phi for phi in carried if not (counted and phi is counted.variable)]
    given = [node for node in indices if node not in inside and node.op != "const" and is_doubted(node)]
    if not carried or len(carried) + len(given) > _MOST_TESTS:
        return {}
    return {node: node in signed for node in (*carried, *given)}


def _version(function: Function, loop: Loop, windows: Windows) -> Block:
    """Returns the header of the copy."""
    slow, phis = loop.header, loop.header.phis
    choice = split_edge(function, loop.entries[0], slow)
    blocks, nodes = duplicate(function, loop.order)
    fast, first = blocks[slow], {phi: phi.incoming(choice) for phi in phis}
    _choose(function, choice, [(first.get(node, node), sign) for node, sign in windows.items()], fast, slow)
    for latch in loop.latches:
        way = split_edge(function, blocks[latch], fast)
        following = {phi: nodes[phi].incoming(way) for phi in phis}
        tested = [(following[node], sign) for node, sign in windows.items() if node in phis]
        _choose(function, way, tested, fast, _way_back(function, slow, following.values()))
    # A copy with one way out needs no BREAK on each trip. The slow header then repeats the last test, and leaves.
    for side, target in enumerate(slow.successors):
        if target not in loop.blocks and not any(node.has_effect for node in slow.nodes[:-1]):
            target.remove_predecessor(fast)
            fast.successors[side] = _way_back(function, slow, fast.phis)
    for inner in (inner for inner in loop.cfg.loops if inner.header in loop.blocks):
        inner.header.terminator.unroll = NO_UNROLLING  # the slow copy is not worth it
    mem2reg(function)
    simplify(function)
    return fast


def _way_back(function: Function, header: Block, values: Iterable[Node]) -> Block:
    """The integers are hidden, or NVVM would keep them in 64 bits as well on every trip."""
    builder = Builder(function, function.new_block())
    builder.place = header.terminator.place
    hidden = [builder.add("opaque", value.type, value) if value.bits == 64 else value for value in values]
    builder.add("br", "void", blocks=[header])
    header.add_predecessor(builder.block, hidden)
    return builder.block


def _choose(
    function: Function, block: Block, tested: Collection[tuple[Node, bool]], fast: Block, slow: Block
) -> None:
    builder = Builder(function, block)
    builder.place = slow.terminator.place
    tests = []
    for value, is_natural in tested:
        tests += [builder.icmp("ult" if is_natural else "slt", value, _LIMIT)]
        tests += [] if is_natural else [builder.icmp("sge", value, const("i64", -_LIMIT))]
    passes = builder.all_of(tests)
    block.nodes.pop()
    builder.branch(passes, fast, slow)
