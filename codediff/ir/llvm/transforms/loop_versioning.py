"""Gives a loop a second copy, which runs where a test before it shows that its indices are not negative.

The tests are only guesses at what helps. What goes from the copy is decided by the ranges, as anywhere else.
"""

from collections.abc import Mapping

from codediff.ir.llvm.analyses import memory
from codediff.ir.llvm.analyses.affine import Sum, plus
from codediff.ir.llvm.analyses.flow import Loop
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.core.graph import Block, Function, Node, const
from codediff.ir.llvm.transforms.canonical_loops import counter, is_short
from codediff.ir.llvm.transforms.mem2reg import promote
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons, is_sign_test
from codediff.ir.llvm.transforms.simplification import rename_source, tidy
from codediff.ir.llvm.transforms.tail_duplication import copy_loop

_MOST_COPIES = 4
_MOST_TESTS = 8
_LARGEST_LOOP = 600  # instructions
_INSTRUCTIONS_A_TEST = 25  # in a longer loop, a second copy costs more in registers than it saves
_MOST_INDEX = 2**29
_SMALL = 64


def version_loops(function: Function) -> None:
    for _ in range(_MOST_COPIES):
        ranges = decide_comparisons(function)
        cold = {block for loop in ranges.flow.loops if loop.header.end.number for block in loop.blocks}
        plans = ((loop, _tests(loop, ranges)) for loop in ranges.flow.loops if loop.header not in cold)
        if (plan := next((plan for plan in plans if plan[1]), None)) is None:
            return
        _version(function, ranges, *plan)
    decide_comparisons(function)


def _tests(loop: Loop, ranges: Ranges) -> list[Sum]:
    nodes = list(loop.nodes())
    # The threads of a warp may take different copies, so a loop in which they meet is left alone.
    if len(nodes) > _LARGEST_LOOP or len(loop.entries) > 1 or is_short(loop):
        return []
    if any(memory.is_collective(node) or memory.is_unknown(node) for node in nodes):
        return []
    inside = set(nodes)
    counters = {ends[0]: ends for ends in map(counter, ranges.flow.loops) if ends and ends[0] in inside}
    wanted: list[Sum | None] = []
    for node in nodes:
        if is_sign_test(node):
            wanted.append(_least(ranges.sum_of(node.args[0]), inside, counters, ranges))
        elif node.op == "more" and not inside.intersection(node.args[2:]):
            for end in node.args[2:4]:
                wanted += ranges.sum_of(end), plus({None: _MOST_INDEX}, ranges.sum_of(end), -1)
    facts = ranges.facts(loop.entries[0], loop.header)
    tests = {frozenset(test.items()): test for test in wanted if test and test.keys() != {None}}
    found = [test for test in tests.values() if not ranges.is_natural(test, facts)]
    found = [t for t in found if not ranges.is_natural(plus({None: -1}, t, -1), facts)]
    if len(nodes) > _INSTRUCTIONS_A_TEST * sum(map(bool, wanted)):
        return []
    strongest = [t for t in found if not any(o is not t and _implies(o, t) for o in found)]
    return strongest if len(strongest) <= _MOST_TESTS else []


def _implies(first: Sum, second: Sum) -> bool:
    gap = plus(second, first, -1)
    return gap.keys() == {None} and gap[None] > 0


def _least(
    total: Sum, inside: set[Node], counters: Mapping[Node, tuple[Node, ...]], ranges: Ranges
) -> Sum | None:
    """A sum of values from outside the loop, which this one is never below."""
    while varying := [node for node in total if node in inside]:
        node = varying[0]
        assert node is not None
        factor, (low, high) = total[node], ranges.of(node)
        if node in counters and ranges.of(counters[node][3])[0] > 0:
            _, start, stop, _ = counters[node]
            end = ranges.sum_of(start) if factor > 0 else plus(ranges.sum_of(stop), {None: -1}, 1)
        elif (low if factor > 0 else -high) >= -_SMALL:
            end = {None: low if factor > 0 else high}
        else:
            return None
        total = plus(plus(total, {node: factor}, -1), end, factor)
    return total


def _version(function: Function, ranges: Ranges, loop: Loop, tests: list[Sum]) -> None:
    entry, source, choice = loop.entries[0], loop.header.end, Block()
    passes = const("i1", True)
    for test in tests:
        passes = _add(choice, source, "and", passes, _as_comparison(choice, source, test))
    choice.nodes.append(Node("br", "void", [passes], blocks=[loop.header, loop.header], place=source.place))
    entry.end.blocks[entry.end.blocks.index(loop.header)] = choice
    rename_source(loop.header, {entry: choice})
    function.blocks.append(choice)
    firsts = [phi.args[phi.blocks.index(choice)] for phi in loop.header.phis]
    copy_loop(function, Loop(loop.header, loop.blocks, loop.latches, (choice,)))
    choice.end.blocks[1] = loop.header
    for phi, first in zip(loop.header.phis, firsts, strict=True):
        phi.args.append(first)
        phi.blocks.append(choice)
    for inner in (inner for inner in ranges.flow.loops if inner.header in loop.blocks):
        inner.header.end.number = 1  # the slow copy is not worth unrolling
    promote(function)
    tidy(function)


def _as_comparison(block: Block, source: Node, test: Sum) -> Node:
    """What is taken away stands on the left, so that a single value is compared as it is."""
    sides = [const("i64", 0), const("i64", 0)]
    for node, factor in test.items():
        value = (
            const("i64", 1)
            if node is None
            else node
            if node.bits == 64
            else _add(block, source, "sext", node)
        )
        term = _add(block, source, "mul", value, const("i64", abs(factor)))
        sides[factor > 0] = _add(block, source, "add", sides[factor > 0], term)
    block.nodes.append(source.derive("icmp", "i1", *sides, name="sle"))
    return block.nodes[-1]


def _add(block: Block, source: Node, op: str, *args: Node) -> Node:
    block.nodes.append(source.derive(op, "i1" if op == "and" else "i64", *args))
    return block.nodes[-1]
