"""Instructions whose result comes from the other lanes of a warp, or the other threads of a block."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codediff.analysis.occupancy import WARP
from codediff.analysis.warps.sample import Mask, by_warp
from codediff.ir.ptx.arithmetic import Bits
from codediff.ir.ptx.statements import Statement

OPCODES = frozenset({"bar", "barrier", "vote", "shfl", "activemask"})


def results(statement: Statement, operands: Sequence[Bits], lanes: Mask, blocks: int) -> list[Bits]:
    """One for each register that it writes; none for an instruction that is not understood."""
    values, words = [np.broadcast_to(operand, lanes.shape) for operand in operands], statement.modifiers
    if statement.opcode == "shfl":
        return _shuffle(words, *(by_warp(value).astype(np.int64) for value in values[:3]))[
            : len(statement.writes)
        ]
    is_by_block = statement.opcode.startswith("bar")
    present = lanes.reshape(blocks, -1) if is_by_block else by_warp(lanes)
    holds = present & (values[-is_by_block].reshape(present.shape) != 0) if values else present
    if "popc" in words:
        result = holds.sum(axis=1)
    elif "and" in words or "all" in words:
        result = (holds == present).all(axis=1)
    elif "or" in words or "any" in words:
        result = holds.any(axis=1)
    elif "ballot" in words or statement.opcode == "activemask":
        result = holds @ (1 << np.arange(WARP))
    else:
        return []
    return [result.repeat(present.shape[1]).astype(np.uint64)]


def _shuffle(words: Sequence[str], own: Any, offset: Any, control: Any) -> list[Bits]:
    """The value, and whether its lane was in range. `control` holds a clamp and the mask of a segment."""
    lane, offset, segment = np.arange(WARP), offset & 31, control >> 8 & 31
    first = lane & segment
    last = first | control & 31 & ~segment
    choices = {
        "up": lane - offset,
        "down": lane + offset,
        "bfly": lane ^ offset,
        "idx": first | offset & ~segment,
    }
    source = next(choices[word] for word in words if word in choices)
    is_valid = source >= last if "up" in words else source <= last
    value = np.take_along_axis(own, np.where(is_valid, source, lane), axis=1)
    return [each.ravel().astype(np.uint64) for each in (value, is_valid)]
