"""Arithmetic on intervals of signed integers."""

from collections.abc import Mapping, Sequence

from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Interval, Node, whole_range

COMPUTED = INTEGER_OPS | INTEGER_CASTS | {"special", "trips"}
_THRESHOLDS = (0, 2**10, 2**16, 2**29 + 2**16, 2**30 + 2**16, 2**31 - 1, 2**42, 2**61)
_MOST_THREADS = {"x": 1024, "y": 1024, "z": 64}
_MOST_BLOCKS = {"x": 2**31 - 1, "y": 65535, "z": 65535}


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def common(first: Interval, second: Interval) -> Interval:
    """The first, if they share nothing: such code never runs."""
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low <= high else first


def magnitude(interval: Interval) -> int:
    return max(-interval[0], interval[1])


def fits(interval: Interval, bits: int = 32) -> bool:
    low, high = whole_range(bits)
    return low <= interval[0] and interval[1] <= high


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
    """Of the true result, which may be too large for the node's type."""
    if node.op == "special":
        return _special(node.name, limits)
    a = operands[0]
    if node.op in INTEGER_CASTS:
        return (0, 2 ** node.args[0].bits - 1) if node.op == "zext" and a[0] < 0 else a
    b = operands[1]
    is_natural = a[0] >= 0 and b[0] >= 0
    match node.op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            found = product(a, b)
            return common(found, _threads(node, limits) or found)
        case "shl" if 0 <= b[0] <= b[1] < node.bits:
            return product(a, (2 ** b[0], 2 ** b[1]))
        case "ashr" | "lshr" if 0 <= b[0] <= b[1] < node.bits:
            a = (0, 2**node.bits - 1) if node.op == "lshr" and a[0] < 0 else a
            return hull(*((a[0] >> shift, a[1] >> shift) for shift in b))
        case "sdiv" | "udiv" if is_natural:
            return a[0] // max(b[1], 1), a[1] // max(b[0], 1)
        case "sdiv":
            return -magnitude(a), magnitude(a)
        case "srem":
            most = max(magnitude(b) - 1, 0)
            return max(min(a[0], 0), -most), min(max(a[1], 0), most)
        case "urem" if b[0] >= 0:
            return 0, max(b[1] - 1, 0)
        case "and" if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "and" | "or" | "xor":
            size = 2 ** max((end if end >= 0 else ~end).bit_length() for end in (*a, *b))
            return 0 if is_natural else -size, size - 1
        case "trips" if fits(span := (b[0] - a[1], b[1] - a[0]), node.bits):
            return 0, magnitude(span)
    return None


def product(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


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
