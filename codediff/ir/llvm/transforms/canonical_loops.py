"""Finds Numba's `range` loops, and gives them the form that C++ has.

Numba works out a range's length first and counts that down, beside the value that the loop yields.
"""

from codediff.ir import intervals
from codediff.ir.llvm.analyses.branch_conditions import Facts
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.loops import recurrence
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Function, Node
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.transforms.simplification import simplify

_SPAN = ("sub", "stop", "start")
_REST = ("srem", _SPAN, "step")
_UNEVEN = ("sgt", ("select", ("sgt", _SPAN, 0), _REST, ("sub", 0, _REST)), 0)
_LENGTH = ("add", ("sdiv", _SPAN, "step"), ("select", _UNEVEN, 1, 0))
_IS_EMPTY = ("xor", ("sgt", _SPAN, 0), ("sgt", "step", 0))


@verified
def recognise_trip_counts(function: Function) -> None:
    """Each range's length becomes one `trips`. It must run before anything is folded."""
    flow, lengths = ControlFlow(function), {}
    for block in flow.order:
        for phi in (phi for phi in block.phis if len(phi.args) == 2):
            zero = int(phi.args[1].equals(0))
            found = match(phi.args[1 - zero], _LENGTH) if phi.args[zero].equals(0) else None
            tests = [flow.conditions(way, block)[-1:] for way in (phi.blocks[zero], phi.blocks[1 - zero])]
            if not found or not tests[0] or not match(test := tests[0][0][0], _IS_EMPTY, **found):
                continue
            if tests == [((test, True),), ((test, False),)]:
                builder = Builder(function, block)
                builder.move_to_start(block)
                lengths[phi] = builder.add("trips", phi.type, found["start"], found["stop"], found["step"])
    function.substitute(lengths)


@verified
def recognise_counted_loops(function: Function) -> None:
    """The test of each loop that counts a `trips` down becomes a `more`."""
    values = {}
    for loop in ControlFlow(function).loops:
        header, test = loop.header, loop.header.condition
        if test not in header.nodes or not test or not (found := match(test, ("sgt", "left", 0))):
            continue
        left = found["left"]
        steps = recurrence(loop, left) if left in header.phis else None
        if not steps or steps[0].op != "trips" or not match(steps[1], ("sub", "left", 1), left=left):
            continue
        if header.successors[0] not in loop.blocks or header.successors[1] in loop.blocks:
            continue
        start, stop, step = steps[0].args
        value = Node("phi", left.type)
        following = test.derive("add", left.type, value, step)
        for way in left.blocks:
            value.add_incoming(start if way in loop.entries else following, way)
        for phi in header.phis:
            own = recurrence(loop, phi)
            if own and own[0] is start and match(own[1], ("add", "phi", "step"), phi=phi, step=step):
                values[phi] = value
        header.nodes.insert(0, value)
        body = next(block for block in loop.blocks if steps[1] in block.nodes)
        body.nodes.insert(body.nodes.index(steps[1]), following)
        test.become("more", left, value, start, stop, step)
    function.substitute(values)


@verified
def canonicalise_loop_tests(function: Function) -> Ranges:
    """A `more` becomes a comparison with the range's end wherever nothing overflows. Returns fresh ranges."""
    while True:
        ranges = Ranges(function)
        tests = [(block.condition, block) for block in function.blocks if block.condition]
        settled = [
            (test, predicate)
            for test, block in tests
            if test.op == "more" and (predicate := _predicate(test, ranges, ranges.facts(block)))
        ]
        if not settled:
            return ranges
        for test, predicate in settled:
            test.become("icmp", test.args[1], test.args[3], predicate=predicate)
        simplify(function)


def _predicate(test: Node, ranges: Ranges, facts: Facts) -> str | None:
    start, stop, step = (ranges.at(arg, facts) for arg in test.args[2:])
    bits = test.args[0].bits
    if not intervals.fits((stop[0] - start[1], stop[1] - start[0]), bits):
        return None
    if step[0] > 0 and intervals.fits((0, stop[1] - 1 + step[1]), bits):
        return "slt"
    return "sgt" if step[1] < 0 and intervals.fits((stop[0] + 1 + step[0], 0), bits) else None
