"""Finds Numba's `range` loops, and gives them the form that C++ has.

Numba works out a range's length first and counts that down, beside the value that the loop yields.
"""

from typing import Any

from codediff.ir.llvm.analyses import intervals
from codediff.ir.llvm.analyses.branch_conditions import Facts
from codediff.ir.llvm.analyses.flow import Flow, Loop
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.core.graph import Function, Node
from codediff.ir.llvm.transforms.simplification import tidy

MOST_UNROLLED = 4000  # instructions of one loop
_SHORT = 32  # trips
# A pattern is a number, a name for any value, or an operation (or a predicate) with its operands.
_SPAN = ("sub", "stop", "start")
_REST = ("srem", _SPAN, "step")
_UNEVEN = ("sgt", ("select", ("sgt", _SPAN, 0), _REST, ("sub", 0, _REST)), 0)
_LENGTH = ("add", ("sdiv", _SPAN, "step"), ("select", _UNEVEN, 1, 0))
_IS_EMPTY = ("xor", ("sgt", _SPAN, 0), ("sgt", "step", 0))


def name_lengths(function: Function) -> None:
    """Each range's length becomes one `trips`. It must run before anything is folded."""
    flow, lengths = Flow(function), {}
    for block in flow.blocks:
        for phi in (phi for phi in block.phis if len(phi.args) == 2):
            found: dict[str, Node] = {}
            zero = int(phi.args[1].equals(0))
            tests = [flow.conditions(way, block)[-1:] for way in (phi.blocks[zero], phi.blocks[1 - zero])]
            if (
                phi.args[zero].equals(0)
                and _matches(phi.args[1 - zero], _LENGTH, found)
                and tests[0]
                and _matches(tests[0][0][0], _IS_EMPTY, found)
                and tests == [((tests[0][0][0], True),), ((tests[0][0][0], False),)]
            ):
                lengths[phi] = phi.derive("trips", phi.type, found["start"], found["stop"], found["step"])
                lengths[phi].place = block.end.place
                block.nodes.insert(len(block.phis), lengths[phi])
    function.substitute(lengths)


def mark_loops(function: Function) -> None:
    """The test of each loop that counts a `trips` down becomes a `more`."""
    values = {}
    for loop in Flow(function).loops:
        header, found = loop.header, dict[str, Node]()
        if not header.end.args or not _matches(test := header.end.args[0], ("sgt", "left", 0), found):
            continue
        left = found["left"]
        steps = loop.step_of(left) if left in header.phis and test in header.nodes else None
        if not steps or steps[0].op != "trips" or not _matches(steps[1], ("sub", "left", 1), found):
            continue
        if header.end.blocks[0] not in loop.blocks or header.end.blocks[1] in loop.blocks:
            continue
        start, stop, step = steps[0].args
        value = Node("phi", left.type, blocks=list(left.blocks))
        following = test.derive("add", left.type, value, step)
        value.args = [start if way in loop.entries else following for way in value.blocks]
        for phi in header.phis:
            own = loop.step_of(phi)
            if own and own[0] is start and own[1].op == "add" and set(own[1].args) == {phi, step}:
                values[phi] = value
        header.nodes.insert(0, value)
        body = next(block for block in loop.blocks if steps[1] in block.nodes)
        body.nodes.insert(body.nodes.index(steps[1]), following)
        test.become("more", left, value, start, stop, step)
    function.substitute(values)


def settle_loops(function: Function) -> Ranges:
    """A `more` becomes a comparison with the range's end wherever nothing overflows. Returns fresh ranges."""
    while True:
        ranges = Ranges(function)
        tests = [(block.end.args[0], block) for block in function.blocks if block.end.args]
        settled = [
            (test, predicate)
            for test, block in tests
            if test.op == "more" and (predicate := _predicate(test, ranges, ranges.facts(block)))
        ]
        if not settled:
            return ranges
        for test, predicate in settled:
            test.become("icmp", test.args[1], test.args[3], name=predicate)
        tidy(function)


def counter(loop: Loop) -> tuple[Node, Node, Node, Node] | None:
    """The value, start, stop and step of a counted loop."""
    test = loop.header.end.args[0] if loop.header.end.args else None
    if test and test.op == "more":
        _, value, start, stop, step = test.args
        return value, start, stop, step
    if test and test.op == "icmp" and test.name in ("slt", "sgt") and test.args[0] in loop.header.phis:
        value, stop = test.args
        steps = loop.step_of(value)
        if steps and steps[1].op == "add" and steps[1].args[0] is value:
            return value, steps[0], stop, steps[1].args[1]
    return None


def is_short(loop: Loop) -> bool:
    """Its length is a small constant, so it can be unrolled whole."""
    numbers = [end.number for end in (counter(loop) or ())[1:] if end.op == "const"]
    if len(numbers) < 3 or not numbers[2]:
        return False
    trips = len(range(*numbers)[: _SHORT + 1])
    return trips <= _SHORT and trips * loop.size <= MOST_UNROLLED


def _predicate(test: Node, ranges: Ranges, facts: Facts) -> str | None:
    start, stop, step = (ranges.at(arg, facts) for arg in test.args[2:])
    bits = test.args[0].bits
    if not intervals.fits((stop[0] - start[1], stop[1] - start[0]), bits):
        return None
    if step[0] > 0 and intervals.fits((0, stop[1] - 1 + step[1]), bits):
        return "slt"
    return "sgt" if step[1] < 0 and intervals.fits((stop[0] + 1 + step[0], 0), bits) else None


def _matches(node: Node, pattern: Any, found: dict[str, Node]) -> bool:
    if isinstance(pattern, int):
        return node.equals(pattern)
    if isinstance(pattern, str):
        return found.setdefault(pattern, node) is node
    op, *parts = pattern
    is_same = (node.name if node.op == "icmp" else node.op) == op
    return is_same and all(_matches(arg, part, found) for arg, part in zip(node.args, parts, strict=True))
