"""The bounds on sizes, integer arguments and the grid under which signs and widths are worked out.

They are the value of `signs` and of `int32`: a tuple of (parameter or axis, least, most).
"""

from collections.abc import Iterator, Sequence

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.llvm_edit import Values, integer_parameter
from codediff.frontends.numba.gpu.llvm.draft import Draft
from codediff.ir import intervals
from codediff.ir.intervals import whole_range
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Function, reached
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons, is_sign_test
from codediff.model.guards import ExtentsAtMost, Guard, Within

Limits = tuple[tuple[int | str, int, int], ...]
_AXES = ("x", "y", "z")
_USUAL = 2**29  # a sum of three such numbers still fits 32 bits
_LARGE = 2**40
_TIGHTER = (2**20, 2**14)  # for an index that is a product of three or four numbers
_HEADROOM = 4  # a tighter bound is at least so many times the call's own value
_ARITHMETIC = INTEGER_OPS | INTEGER_CASTS | {"phi", "select", "trips", "icmp"}
_MOST_ARGUMENTS_TRIED = 8


def limits_for(draft: Draft, values: Values, subject: Subject) -> Limits:
    """The loosest that hold for the call and leave no more to test than tighter ones would."""
    extents = subject.launch.extents if subject.launch else (1, 1, 1)
    known: dict[int | str, int] = {**values, **dict(zip(_AXES, extents, strict=True))}  # type: ignore[dict-item]

    def choose() -> Limits:
        function, best = counted(draft).function, tiers[0]
        doubts = _doubts(function, best)
        for limits in tiers[1:] if doubts[0] else ():
            if (fewer := _doubts(function, limits))[0] < doubts[0]:
                best, doubts = limits, fewer
        for argument in [key for key, _, _ in best if key in draft.integers][:_MOST_ARGUMENTS_TRIED]:
            without = tuple(limit for limit in best if limit[0] != argument)
            best = without if _doubts(function, without) == doubts else best
        return best

    bounds = (_USUAL, *_TIGHTER) if values else (_USUAL,)
    tiers = tuple(dict.fromkeys(tuple(_bounded(draft, known, bound)) for bound in bounds))
    return draft.once(tiers, choose)


def assume(function: Function, limits: Limits) -> Sequence[Guard]:
    """Returns the guards that make it true."""
    guards: list[Guard] = []
    for key, least, most in limits:
        if isinstance(key, int):
            guards.append(Within(integer_parameter(function, key).position, least, most))
        function.limits[key] = intervals.intersection((least, most), function.limits.get(key, (least, most)))
    extents = {key: most for key, _, most in limits if key in _AXES}
    if extents:
        x, y, z = (extents.get(axis, 2 * _LARGE) for axis in _AXES)
        guards.append(ExtentsAtMost((x, y, z)))
    return guards


def _bounded(draft: Draft, known: dict[int | str, int], bound: int) -> Iterator[tuple[int | str, int, int]]:
    sizes = {at for array in draft.arrays for at in (*array.sizes, *array.strides)}
    for key in draft.once("index inputs", lambda: _index_inputs(draft.function)):
        if not (key in _AXES or key in sizes or (key in draft.integers and key in known)):
            continue
        value = known.get(key, 0)
        most = bound if abs(value) * _HEADROOM <= bound else _USUAL if abs(value) <= _USUAL else _LARGE
        if isinstance(key, int):
            most = min(most, whole_range(draft.function.params[key].bits)[1])
        if abs(value) <= most:
            yield key, 0 if value >= 0 else -most, most


def _index_inputs(function: Function) -> list[int | str]:
    """The parameters and axes that indices, ranges and divisions depend on, or are compared with."""
    ends = ("offset", "trips", "sdiv", "srem")
    inputs = reached((arg for node in function.nodes() if node.op in ends for arg in node.args), _ARITHMETIC)
    tests = [node for node in function.nodes() if node.op == "icmp"]
    for test in tests:
        compared = reached([test], _ARITHMETIC)
        if any(node in inputs and node.op != "const" for node in compared):
            inputs |= compared
    positions = {node.position for node in inputs if node.op == "param" and node.bits > 1}
    axes = {node.name[-1] for node in inputs if node.op == "special" and "ctaid" in node.name}
    return [*sorted(positions), *sorted(axes)]


def _doubts(function: Function, limits: Limits) -> tuple[int, int]:
    """How many signs are still tested, and how many values may need 64 bits."""
    function = function.copy()
    assume(function, limits)
    ranges = decide_comparisons(function)
    nodes = list(function.nodes())
    tests = sum(is_sign_test(node) or node.op == "more" for node in nodes)
    wide = {node for node in nodes if node.bits == 64} | {
        a for n in nodes if n.op == "icmp" for a in n.args if a.bits == 64
    }
    return tests, sum(not intervals.fits(ranges.of(node)) for node in wide)
