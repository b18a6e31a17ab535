"""Which warps of a launch are followed, and what their special registers hold."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from codediff.analysis.occupancy import WARP
from codediff.ir.ptx.arithmetic import Bits
from codediff.model.geometry import Dim3

Mask = np.ndarray[Any, np.dtype[np.bool_]]
_MOST_WARPS = 64


@dataclass(frozen=True)
class Sample:
    """Arrays have 32 lanes for each warp, or one element for all."""

    specials: dict[str, Bits]
    exists: Mask  # false for the lanes past the end of a block

    @property
    def warps(self) -> int:
        return len(self.exists) // WARP


def sample_of(grid: Dim3 | None, block: Dim3) -> Sample:
    """Every warp of a small launch; else the first, and others at fixed random places in the grid."""
    sizes, threads = grid or (1, 1, 1), math.prod(block)
    each = -(-threads // WARP)
    count = min(_MOST_WARPS, math.prod(sizes) * each)
    if count == math.prod(sizes) * each:
        blocks = np.unravel_index(np.arange(count) // each, sizes, order="F")
    else:
        random = np.random.default_rng(0)
        blocks = tuple(np.append(0, random.integers(0, size, count - 1)) for size in sizes)
    thread = (np.arange(count)[:, None] % each * WARP + np.arange(WARP)).ravel()
    lane = thread % WARP
    values: dict[str, Any] = {"%laneid": lane, "%lanemask_eq": 1 << lane, "%lanemask_lt": (1 << lane) - 1}
    indices = np.unravel_index(thread % threads, block, order="F")
    for axis, name in enumerate("xyz"):
        values |= {f"%tid.{name}": indices[axis], f"%ctaid.{name}": blocks[axis].repeat(WARP)}
        values[f"%ntid.{name}"] = [block[axis]]
        if grid:
            values[f"%nctaid.{name}"] = [grid[axis]]
    return Sample({name: np.asarray(value, np.uint64) for name, value in values.items()}, thread < threads)


def by_warp(lanes: Any) -> Any:
    return lanes.reshape(-1, WARP)
