"""Bounds on sizes, integer arguments and the grid that hold for a call, and the guards that make sure of them."""

from collections.abc import Iterator, Sequence

from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir import intervals
from codediff.ir.intervals import whole_range
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Function, Node, reached
from codediff.model.errors import Refused
from codediff.model.geometry import Launch
from codediff.model.guards import ExtentsAtMost, Guard, Within

Limits = tuple[tuple[int | str, int, int], ...]  # (parameter or axis, least, most)
_AXES = ("x", "y", "z")
_USUAL = 2**29  # a sum of three such numbers still fits 32 bits
_LARGE = 2**40
_TIGHTER = (2**20, 2**14)  # for an index that is a product of three or four numbers
_HEADROOM = 4  # a tighter bound is at least so many times the call's own value
_ARITHMETIC = INTEGER_OPS | INTEGER_CASTS | {"phi", "select", "trips", "icmp"}


def tiers_for(draft: Draft, values: dict[int, int], launch: Launch | None) -> tuple[Limits, ...]:
    """The limits that are worth trying, from the loosest to the tightest."""
    extents = launch.extents if launch else (1, 1, 1)
    known: dict[int | str, int] = {**values, **dict(zip(_AXES, extents, strict=True))}  # type: ignore[dict-item]
    bounds = (_USUAL, *_TIGHTER) if values else (_USUAL,)
    return tuple(dict.fromkeys(tuple(_bounded(draft, known, bound)) for bound in bounds))


def integer_parameter(function: Function, at: int) -> Node:
    if not 0 <= at < len(function.params) or not function.params[at].bits:
        raise Refused(f"This kernel's parameter {at} is no integer.", "Tune it afresh.")
    return function.params[at]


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
