"""Writes the warp operations by which threads pass values to each other."""

import math

from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Node, const
from codediff.ir.llvm.transforms.launch_registers import AXES

WARP = 32
WHOLE_WARP = const("i32", -1)  # as a mask
INDEXED, DOWN, BUTTERFLY = "idx", "down", "bfly"  # how a shuffle finds the lane that it reads


def can_shuffle(type: str) -> bool:
    return type in ("float", "double") or 0 < types.bits(type) <= 64


def shuffle(builder: Builder, mask: Node, mode: str, value: Node, lane: Node, width: int = WARP) -> Node:
    """Another lane's value. Lanes are numbered within groups of `width`."""
    if not value.bits:
        moved = shuffle(builder, mask, mode, as_integer(builder, value), lane, width)
        return builder.add("bitcast", value.type, moved)
    if value.bits > 32:
        wide = builder.resized(value, "i64")
        halves = (builder.resized(half, "i32") for half in (wide, builder.binary("lshr", wide, 32)))
        low, high = (builder.add("zext", "i64", shuffle(builder, mask, mode, h, lane, width)) for h in halves)
        return builder.resized(builder.binary("or", low, builder.binary("shl", high, 32)), value.type)
    operands = mask, builder.resized(value, "i32"), lane, const("i32", (WARP - width) << 8 | WARP - 1)
    return builder.resized(builder.call("i32", f"llvm.nvvm.shfl.sync.{mode}.i32", *operands), value.type)


def ballot(builder: Builder, mask: Node, condition: Node) -> Node:
    """A bit for each lane whose condition is true."""
    return builder.call("i32", "llvm.nvvm.vote.ballot.sync", mask, condition)


def active_mask(builder: Builder) -> Node:
    """A bit for each lane that happens to run this together with the others."""
    return builder.add(
        "other", "i32", name="asm", text='call i32 asm sideeffect "activemask.b32 $0;", "=r"()'
    )


def as_integer(builder: Builder, value: Node) -> Node:
    """A number's bits."""
    return value if value.bits else builder.add("bitcast", f"i{8 * types.scalar_size(value.type)}", value)


def thread_rank(builder: Builder, block: tuple[int, int, int]) -> Node:
    """The thread's number in its block. Each 32 in this order are a warp."""
    rank = const("i32", 0)
    for at, axis in enumerate(AXES):
        if block[at] > 1:
            term = builder.binary("mul", builder.special(f"tid.{axis}"), math.prod(block[:at]))
            rank = builder.binary("add", rank, term)
    return rank
