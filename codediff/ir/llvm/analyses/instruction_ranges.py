"""The interval of one instruction's result, from those of its operands and the limits of the launch."""

from collections.abc import Mapping, Sequence

from codediff.ir import intervals
from codediff.ir.intervals import Interval, whole_range
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Node

COMPUTED = INTEGER_OPS | INTEGER_CASTS | {"special", "trips"}
_THRESHOLDS = (0, 2**10, 2**16, 2**29 + 2**16, 2**30 + 2**16, 2**31 - 1, 2**42, 2**61)
_MOST_THREADS = {"x": 1024, "y": 1024, "z": 64}
_MOST_BLOCKS = {"x": 2**31 - 1, "y": 65535, "z": 65535}


def widened(old: Interval, new: Interval, bits: int) -> Interval:
    """Each end that moved goes on to a threshold, so that a loop is settled in a few passes."""
    (low, high), (least, most) = new, whole_range(bits)
    if low < old[0]:
        low = max(least, next((-mark for mark in (0, 1, *_THRESHOLDS) if -mark <= low), least))
    if high > old[1]:
        high = min(most, next((mark for mark in _THRESHOLDS if mark >= high), most))
    return low, high


def computed(
    node: Node, operands: Sequence[Interval], limits: Mapping[int | str, Interval]
) -> Interval | None:
    """The interval of the true result, which may be too large for the node's type."""
    if node.op == "special":
        return _special(node.name, limits)
    a = operands[0]
    if node.op in INTEGER_CASTS:
        return (0, 2 ** node.args[0].bits - 1) if node.op == "zext" and a[0] < 0 else a
    b = operands[1]
    if node.op == "trips":
        span = b[0] - a[1], b[1] - a[0]
        return (0, intervals.magnitude(span)) if intervals.fits(span, node.bits) else None
    found = intervals.result(node.op, a, b, node.bits)
    return (
        intervals.intersection(found, _threads(node, limits) or found)
        if found and node.op == "mul"
        else found
    )


def _special(name: str, limits: Mapping[int | str, Interval]) -> Interval:
    register, _, axis = name.partition(".")
    if not axis:
        return (32, 32) if register == "warpsize" else (0, 31)
    most = _MOST_THREADS[axis] if register.endswith("tid") else _MOST_BLOCKS[axis]
    most = min(most, limits[axis][1]) if axis in limits else most
    return (1, most) if register.startswith("n") else (0, most - 1)


def _threads(node: Node, limits: Mapping[int | str, Interval]) -> Interval | None:
    """A block's size times a number of blocks is within the grid."""
    factors = (arg.args[0] if arg.op in ("sext", "zext") else arg for arg in node.args)
    names = {factor.name for factor in factors if factor.op == "special"}
    for axis in limits.keys() & _MOST_THREADS.keys():
        if names in ({f"ntid.{axis}", f"ctaid.{axis}"}, {f"ntid.{axis}", f"nctaid.{axis}"}):
            return 0, limits[axis][1]
    return None
