"""The size of an edited draft's PTX, without the compile where unrolling will make it far too large.

NVVM's time grows faster than an unrolled loop does. But the PTX grows in step with the factor, so two quick
compiles with small factors foretell a slow one.
"""

import functools

from codediff.frontends.numba.nvvm.draft import Draft
from codediff.frontends.numba.nvvm.edited import edited
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core.graph import Function
from codediff.support import process

_SMALL_FACTORS = 4, 8
_MOST_STATEMENTS_AN_INSTRUCTION = 6  # as where a loop is mostly calls of sin and cos
_MARGIN = 1.2  # for the forecast's error


def ptx_size(draft: Draft, limit: float) -> int:
    """Its PTX's statements. A figure above `limit` may be a forecast."""
    is_far_unrolled = any(block.terminator.unroll > _SMALL_FACTORS[-1] for block in draft.function.blocks)
    if is_far_unrolled and _unrolled_size(draft.function) * _MOST_STATEMENTS_AN_INSTRUCTION > limit:
        forecast = draft.once("forecast size", lambda: _forecast(draft))
        if forecast > _MARGIN * limit:
            return forecast
    return _statements(draft)


def _forecast(draft: Draft) -> int:
    smaller = [_unrolled_at_most(draft, factor) for factor in _SMALL_FACTORS]
    low, high = process.in_parallel(*(functools.partial(_statements, each) for each in smaller))
    first, second, whole = (_unrolled_size(each.function) for each in (*smaller, draft))
    return int(high + (high - low) * (whole - second) / max(second - first, 1))


def _unrolled_at_most(draft: Draft, factor: int) -> Draft:
    smaller = draft.fork()
    for block in smaller.function.blocks:
        block.terminator.unroll = min(block.terminator.unroll, factor)
    return smaller


def _unrolled_size(function: Function) -> int:
    """Its instructions, each as often as its loops' factors copy it."""
    sizes = {block: len(block.nodes) for block in function.blocks}
    for loop in ControlFlow(function).loops:
        for block in loop.blocks:
            sizes[block] *= max(loop.header.terminator.unroll, 1)
    return sum(sizes.values())


def _statements(draft: Draft) -> int:
    return edited(draft).ptx(False).count(";")
