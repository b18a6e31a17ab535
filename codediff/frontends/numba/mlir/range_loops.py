"""Gives numba-cuda-mlir's `range` loops the form that numba-cuda's have, which the edits know.

It works out a range's length with a formula of its own, and steps the loop's variables by a `select` on the test.
"""

from collections.abc import Iterator

from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.loops import Loop, recurrence
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Function, Node, const
from codediff.ir.llvm.core.patterns import Pattern, match
from codediff.ir.llvm.core.printing import TRUE_LENGTH

_Range = tuple[Node, Node, Node]  # start, stop and step


def _rounded_up(quotient: Pattern) -> Pattern:
    return "select", "has_items", ("add", quotient, 1), 0


_LAST = ("sub", ("select", "has_items", "span", 1), 1)
_LENGTHS = (_rounded_up(("udiv", _LAST, "size")), _rounded_up(_LAST), ("select", "has_items", "span", 0))
_RISES = ("sgt", "step", 0)
_SIZE = ("select", _RISES, "step", ("sub", 0, "step"))
_ANY_STEP = {
    "has_items": ("and", ("select", _RISES, "upward", "downward"), ("ne", "step", 0)),
    "span": ("select", _RISES, "span_up", "span_down"),
    "size": ("select", ("ne", _SIZE, 0), _SIZE, 1),
}


@verified
def recognise_ranges(function: Function) -> None:
    for loop in ControlFlow(function).loops:
        header, test = loop.header, loop.header.condition
        found = match(test, ("ne", "left", 0)) if test and header.successors[0] in loop.blocks else None
        if not test or not found or found["left"] not in header.phis or len(loop.entries) != 1:
            continue
        if header.successors[1] in loop.blocks:
            continue
        for phi in header.phis:  # the test is true on every way back
            phi.args = [
                arg.args[1] if arg.op == "select" and arg.args[0] is test else arg for arg in phi.args
            ]
        left, (entry,) = found["left"], loop.entries
        steps = recurrence(loop, left)
        if (
            left.bits == 64
            and steps
            and match(steps[1], ("sub", "left", 1), left=left)
            and (ends := _range(loop, steps[0]))
        ):
            length = Builder(function, entry).add("trips", "i64", *ends, flags=(TRUE_LENGTH,))
            left.args[left.blocks.index(entry)], test.predicate = length, "sgt"
            _widen_counters(function, loop, ends)


def _counters(loop: Loop) -> Iterator[tuple[Node, Node, Node]]:
    """Each variable that rises or falls by a fixed step, with its first value and that step."""
    for phi in loop.header.phis:
        if (steps := recurrence(loop, phi)) and (found := match(steps[1], ("add", "phi", "step"), phi=phi)):
            yield phi, steps[0], found["step"]


def _range(loop: Loop, length: Node) -> _Range | None:
    """A range of that length: the one that the loop's own variable goes through, if it has one."""
    if length.op == "const" and 0 <= length.value < 2**31:
        for _, start, step in _counters(loop):
            if (
                start.op == step.op == "const"
                and step.value
                and max(abs(start.value), abs(step.value)) < 2**31
            ):
                return (
                    const("i64", start.value),
                    const("i64", start.value + length.value * step.value),
                    const("i64", step.value),
                )
        return const("i64", 0), length, const("i64", 1)
    found = next(filter(None, (match(length, pattern) for pattern in _LENGTHS)), None)
    if found is None:
        return None
    size = found.get("size", const("i64", 1))
    if size.op == "const" and size.value > 0 and (ends := _ordered(found["has_items"], found["span"])):
        falls = any(
            step.equals(-size.value) and _is_widened(first, ends[1]) for _, first, step in _counters(loop)
        )
        return (ends[1], ends[0], const("i64", -size.value)) if falls else (*ends, size)
    for name, pattern in _ANY_STEP.items():
        if name not in found or (found := match(found[name], pattern, **found)) is None:
            return None
    up, down = _ordered(found["upward"], found["span_up"]), _ordered(found["downward"], found["span_down"])
    return (*up, found["step"]) if up and down == up[::-1] else None


def _ordered(test: Node, span: Node) -> tuple[Node, Node] | None:
    """The two values, if the test is `low < high` and the span is `high - low`."""
    if test.predicate not in ("slt", "sgt"):
        return None
    low, high = test.args if test.predicate == "slt" else test.args[::-1]
    is_span = match(span, ("sub", "high", "low"), high=high, low=low) or (low.equals(0) and span is high)
    return (low, high) if is_span else None


def _is_widened(narrow: Node, wide: Node) -> bool:
    return (
        narrow is wide
        or (wide.op == "sext" and wide.args[0] is narrow)
        or (narrow.op == "const" and wide.equals(narrow.value))
    )


def _widen_counters(function: Function, loop: Loop, ends: _Range) -> None:
    """A range of 32-bit numbers has a variable of 32 bits, which becomes the low half of one of 64."""
    start, _, step = ends
    for phi, first, own_step in list(_counters(loop)):
        if phi.bits < 64 and _is_widened(first, start) and _is_widened(own_step, step):
            loop.header.nodes.insert(0, wide := phi.derive("phi", "i64"))
            builder = Builder(function, loop.header)
            builder.move_to_start(loop.header)
            following = builder.binary("add", wide, step)
            for way in phi.blocks:
                wide.add_incoming(start if way in loop.entries else following, way)
            function.substitute({phi: builder.resized(wide, phi.type)})
