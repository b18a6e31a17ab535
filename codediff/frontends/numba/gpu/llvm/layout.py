"""Where the scalars of an llvmlite type lie in memory."""

from typing import Any

from llvmlite import ir


def is_aggregate(type: Any) -> bool:
    return isinstance(type, ir.BaseStructType | ir.ArrayType)


def members(type: Any) -> list[tuple[int, Any]]:
    """Each one's byte offset and type."""
    found, at = [], 0
    for member in type.elements:
        at += 0 if getattr(type, "packed", False) else -at % alignment(member)
        found.append((at, member))
        at += size(member)
    return found


def size(type: Any) -> int:
    if isinstance(type, ir.ArrayType | ir.VectorType):
        return int(type.count * size(type.element))
    if is_aggregate(type):
        end = max((at + size(member) for at, member in members(type)), default=0)
        return end + -end % alignment(type)
    if isinstance(type, ir.IntType):
        return 1 << ((int(type.width) - 1) // 8).bit_length()
    return {ir.HalfType: 2, ir.FloatType: 4}.get(type.__class__, 8)


def alignment(type: Any) -> int:
    if isinstance(type, ir.ArrayType):
        return alignment(type.element)
    if is_aggregate(type):
        return 1 if type.packed else max(map(alignment, type.elements), default=1)
    return size(type)
