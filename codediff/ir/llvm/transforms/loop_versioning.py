"""Gives a loop a second copy, which runs where a test before it shows that its indices are not negative.

The tests are only guesses at what helps. What goes from the copy is decided by the ranges, as anywhere else.
"""

from collections.abc import Mapping

from codediff.ir.affine import Affine
from codediff.ir.llvm.analyses import loops, memory
from codediff.ir.llvm.analyses.loops import Induction, Loop, induction, is_short
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder, split_edge
from codediff.ir.llvm.core.graph import NO_UNROLLING, Function, Node, const
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons, is_sign_test
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.ir.llvm.transforms.tail_duplication import duplicate

_MOST_COPIES = 4
_MOST_TESTS = 8
_LARGEST_LOOP = 600  # instructions
_INSTRUCTIONS_A_TEST = 25  # in a longer loop, a second copy costs more in registers than it saves
_MOST_INDEX = 2**29
_SMALL = 64


@verified
def version_loops(function: Function) -> None:
    for _ in range(_MOST_COPIES):
        ranges = decide_comparisons(function)
        cold = {block for loop in ranges.flow.loops if loop.header.terminator.unroll for block in loop.blocks}
        plans = ((loop, _tests(loop, ranges)) for loop in ranges.flow.loops if loop.header not in cold)
        if (plan := next((plan for plan in plans if plan[1]), None)) is None:
            return
        _version(function, ranges, *plan)
    decide_comparisons(function)


def _tests(loop: Loop, ranges: Ranges) -> list[Affine[Node]]:
    nodes = list(loops.instructions(loop))
    # The threads of a warp may take different copies, so a loop in which they meet is left alone.
    if len(nodes) > _LARGEST_LOOP or len(loop.entries) > 1 or is_short(loop):
        return []
    if any(memory.is_collective(node) or memory.is_unknown(node) for node in nodes):
        return []
    inside = set(nodes)
    counters = {
        each.variable: each for each in map(induction, ranges.flow.loops) if each and each.variable in inside
    }
    wanted: list[Affine[Node] | None] = []
    for node in nodes:
        if is_sign_test(node):
            wanted.append(_least(ranges.affine(node.args[0]), inside, counters, ranges))
        elif node.op == "more" and not inside.intersection(node.args[2:]):
            for end in node.args[2:4]:
                wanted += ranges.affine(end), ranges.affine(end) * -1 + _MOST_INDEX
    facts = ranges.facts(loop.entries[0], loop.header)
    tests = dict.fromkeys(test for test in wanted if test and test.terms)
    found = [test for test in tests if not ranges.is_natural(test, facts)]
    found = [t for t in found if not ranges.is_natural(t * -1 - 1, facts)]
    if len(nodes) > _INSTRUCTIONS_A_TEST * sum(test not in (None, Affine()) for test in wanted):
        return []
    strongest = [t for t in found if not any(o is not t and _implies(o, t) for o in found)]
    return strongest if len(strongest) <= _MOST_TESTS else []


def _implies(first: Affine[Node], second: Affine[Node]) -> bool:
    return first.terms == second.terms and second.constant > first.constant


def _least(
    total: Affine[Node], inside: set[Node], counters: Mapping[Node, Induction], ranges: Ranges
) -> Affine[Node] | None:
    """An affine form of values from outside the loop, which this one is never below."""
    while varying := [node for node in total.terms if node in inside]:
        node = varying[0]
        factor, (low, high) = total.terms[node], ranges.of(node)
        if node in counters and ranges.of(counters[node].step)[0] > 0:
            _, start, stop, _ = counters[node]
            end = ranges.affine(start) if factor > 0 else ranges.affine(stop) - 1
        elif (low if factor > 0 else -high) >= -_SMALL:
            end = Affine(constant=low if factor > 0 else high)
        else:
            return None
        total = total.plus(end - Affine({node: 1}), factor)
    return total


def _version(function: Function, ranges: Ranges, loop: Loop, tests: list[Affine[Node]]) -> None:
    choice = split_edge(function, loop.entries[0], loop.header)
    builder = Builder(function, choice)
    builder.place = loop.header.terminator.place
    passes = builder.all_of(_as_comparison(builder, test) for test in tests)
    fast = duplicate(function, loop.order)[0][loop.header]
    choice.nodes.pop()
    builder.branch(passes, fast, loop.header)
    for inner in (inner for inner in ranges.flow.loops if inner.header in loop.blocks):
        inner.header.terminator.unroll = NO_UNROLLING  # the slow copy is not worth it
    mem2reg(function)
    simplify(function)


def _as_comparison(builder: Builder, test: Affine[Node]) -> Node:
    """`test >= 0`. What is taken away stands on the left, so that a single value is compared as it is."""
    sides = [const("i64", 0), const("i64", 0)]
    for node, factor in (*test.terms.items(), (const("i64", 1), test.constant)):
        term = builder.binary("mul", builder.resized(node, "i64"), abs(factor))
        sides[factor > 0] = builder.binary("add", sides[factor > 0], term)
    return builder.icmp("sle", *sides)
