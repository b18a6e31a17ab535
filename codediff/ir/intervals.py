"""Arithmetic on intervals of integers, for the range analyses of both IRs. Operations have LLVM's names."""

Interval = tuple[int, int]  # both ends included


def whole_range(bits: int, is_signed: bool = True) -> Interval:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def intersection(first: Interval, second: Interval) -> Interval:
    """Intervals that share nothing belong to code that never runs, and give the first."""
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low <= high else first


def magnitude(interval: Interval) -> int:
    return max(-interval[0], interval[1])


def fits(interval: Interval, bits: int = 32) -> bool:
    low, high = whole_range(bits)
    return low <= interval[0] and interval[1] <= high


def product(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def result(op: str, a: Interval, b: Interval, bits: int) -> Interval | None:
    """The interval of an operation's true result, which may need more than `bits`; None if it is not known."""
    is_natural = a[0] >= 0 and b[0] >= 0
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            return product(a, b)
        case "shl" if 0 <= b[0] <= b[1] < bits:
            return product(a, (2 ** b[0], 2 ** b[1]))
        case "ashr" | "lshr" if 0 <= b[0] <= b[1] < bits:
            a = whole_range(bits, False) if op == "lshr" and a[0] < 0 else a
            return hull(*((a[0] >> shift, a[1] >> shift) for shift in b))
        case "sdiv" | "udiv" if is_natural:
            return a[0] // max(b[1], 1), a[1] // max(b[0], 1)
        case "sdiv":
            most = magnitude(a) // max(b[0], -b[1], 1)
            return -most, most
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
    return None
