"""Which warps of a launch are followed, and what their special registers hold."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from codediff.analysis.occupancy import WARP
from codediff.ir.ptx.arithmetic import Bits
from codediff.model.geometry import Dim3

Mask = np.ndarray[Any, np.dtype[np.bool_]]
_WARPS = 96  # that are followed, unless the fewest blocks have more
_FEWEST_BLOCKS = 4


@dataclass(frozen=True)
class Sample:
    """Arrays have 32 lanes for each warp, or one element for all."""

    specials: dict[str, Bits]
    exists: Mask  # false for the lanes past the end of a block
    blocks: Any  # the number of each warp's block in the sample
    shares: Any  # of the launch's warps, that each warp stands for


def sample_of(grid: Dim3 | None, block: Dim3) -> Sample:
    """Whole blocks, since their warps share a cache. The first often has work of its own, so it stands for itself."""
    sizes, threads = grid or (1, 1, 1), math.prod(block)
    each, total = -(-threads // WARP), math.prod(sizes)
    count = min(total, max(_FEWEST_BLOCKS, _WARPS // each))
    if count == total:
        places, shares = np.unravel_index(np.arange(count), sizes, order="F"), np.full(count, 1 / total)
    else:  # a Latin hypercube: each axis is covered evenly
        random, others = np.random.default_rng(0), count - 1
        spread = [(random.permutation(others) + random.random(others)) / others for _ in sizes]
        places = tuple(np.append(0, at * size).astype(int) for at, size in zip(spread, sizes, strict=True))
        longest = places[int(np.argmax(sizes))]
        longest[1:] += ~np.any(places, axis=0)[1:]  # the first block is there already
        shares = np.append(1 / total, np.full(others, (1 - 1 / total) / others))
    thread = np.tile(np.arange(each * WARP), count)
    lane = thread % WARP
    values: dict[str, Any] = {"%laneid": lane, "%lanemask_eq": 1 << lane, "%lanemask_lt": (1 << lane) - 1}
    indices = np.unravel_index(thread % threads, block, order="F")
    for axis, name in enumerate("xyz"):
        values |= {f"%tid.{name}": indices[axis], f"%ctaid.{name}": places[axis].repeat(each * WARP)}
        values[f"%ntid.{name}"] = [block[axis]]
        if grid:
            values[f"%nctaid.{name}"] = [grid[axis]]
    specials = {name: np.asarray(value, np.uint64) for name, value in values.items()}
    return Sample(specials, thread < threads, np.arange(count).repeat(each), shares.repeat(each) / each)


def by_warp(lanes: Any) -> Any:
    return lanes.reshape(-1, WARP)
