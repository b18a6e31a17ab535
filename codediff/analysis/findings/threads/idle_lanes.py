"""Warps with few threads in them, or with few that have anything to do."""

import math
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.analysis.findings.remedies import (
    in_blocks_of,
    in_language,
    other_blocks,
    takes_other_blocks,
    with_steps,
)
from codediff.analysis.findings.threads.redundant_work import SPREAD, grid_stride_loop
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.loops import spread_over_the_grid
from codediff.model.code import Source
from codediff.model.geometry import Launch

PACKED = 0.67  # of the warps that run a line; if so few could hold its lanes, it diverges
_BLOCK = 128  # threads
_FEW_LANES = 4
_MOST_OF_THE_RUN = 0.5
_FAR_LONGER = 16
_LONG = 1000  # instructions, from which a thread's work is worth sharing
_GAIN = 1.5
_AS_A_UFUNC = (
    "A gufunc gives one thread each row, that is, all of its core dimensions. If the elements do not depend on each "
    'other, write the loop\'s body as a function of scalars under `@vectorize([...], target="cuda")`. Otherwise pass '
    "many short rows, as in `x.reshape(-1, 16)`."
)


def find(execution: Execution) -> Iterator[Finding]:
    launch = execution.evidence.launch
    if not (launch and execution.is_launched) or execution.evidence.ttir:
        return
    if launch.threads <= WARP // 2 and math.prod(launch.grid) > 1:
        yield _small_blocks(execution, launch)
    elif _lone_work(execution) and (spread := _shared_out(execution, launch)).gains(_GAIN):
        yield _lone_threads(execution, spread)


def is_serial(execution: Execution) -> bool:
    """Nearly all its work is one warp's, so no other blocks would help."""
    launch, run = execution.evidence.launch, execution.run
    return bool(launch and _lone_work(execution) and run.grid_skew >= _MOST_OF_THE_RUN * launch.warps)


def _lone_lines(execution: Execution) -> dict[Source | None, float]:
    """The instructions that few lanes run, by line. If other warps of the block have a few too, that is divergence."""
    runs = execution.executed(lambda instruction: True)
    return {
        source: runs[source]
        for source, lanes in execution.active_lanes.items()
        if runs[source] and lanes <= _FEW_LANES / WARP and execution.packing[source] > PACKED
    }


def _lone_work(execution: Execution) -> bool:
    """Few lanes run most of the kernel, or most of a warp that runs far longer than the others."""
    launch, skew = execution.evidence.launch, execution.run.grid_skew
    everything, lone = sum(execution.weights), sum(_lone_lines(execution).values())
    if launch and skew >= _FAR_LONGER:  # the average warp has only a small share of that one's work
        lone = lone * launch.warps / skew
    return everything * skew >= _LONG and lone >= _MOST_OF_THE_RUN * everything


def _shared_out(execution: Execution, launch: Launch) -> WhatIf:
    return WhatIf.of(execution).spread(launch.warps * WARP * (execution.mean_active_lanes or 1))


def _small_blocks(execution: Execution, launch: Launch) -> Finding:
    message = (
        f"A block has {launch.threads} thread{'s' if launch.threads > 1 else ''}, and takes a whole warp: "
        f"{WARP - launch.threads} of its {WARP} lanes are always idle."
    )
    if not takes_other_blocks(execution):
        index = in_language(
            execution,
            "its index in the whole grid",
            numba="`cuda.grid(1)`",
            cpp="`blockIdx.x * blockDim.x + threadIdx.x`",
        )
        by_hand = f"Let each thread find its work by {index}, test that against the end, and launch blocks of {_BLOCK} threads."
        gain = _shared_out(execution, launch).gain
        return Finding(
            "idle_lanes", f"{message} Use larger blocks.", execution.first_source, by_hand=by_hand, gain=gain
        )
    across = min(_BLOCK, 1 << (launch.extents[0] - 1).bit_length())
    block = across, min(_BLOCK // across, launch.extents[1]), 1
    other, shape = in_blocks_of(launch, block), block[:2] if launch.extents[1] > 1 else across
    return Finding(
        "idle_lanes",
        f"{message} Blocks of {shape} fill them.",
        execution.first_source,
        {"edits": {"block_shape": shape}},
        by_hand=other_blocks(execution, block),
        gain=WhatIf.of(execution).launch(other, execution.follow(other.grid, block)).gain,
    )


def _lone_threads(execution: Execution, spread: WhatIf) -> Finding:
    source = busiest(_lone_lines(execution))[0]
    count = round(WARP * execution.active_lanes[source])
    who = f"{count} threads do" if count > 1 else "One thread does"
    if is_serial(execution):
        evidence = f"{who} nearly all the work, and the rest of the GPU is idle."
        plain = f"Let every thread run the loop, and if its iterations do not depend on each other, {grid_stride_loop(execution)}"
    else:
        evidence = f"{who} this work for a whole warp, whose other lanes wait."
        stride = in_language(
            execution,
            "start it at the thread's index in the block, and step by the block's size",
            numba="write `range(cuda.threadIdx.x, n, cuda.blockDim.x)` for `range(n)`",
            cpp="write `for (int k = threadIdx.x; k < n; k += blockDim.x)`",
        )
        plain = f"Let all threads of the block run the loop: {stride}. Combine any sum in shared memory afterwards."
    by_hand = (
        _AS_A_UFUNC if execution.is_ufunc else with_steps(SPREAD, spread_over_the_grid(execution), plain)
    )
    remedy = (
        "Use @vectorize, or give the gufunc a loop dimension."
        if execution.is_ufunc
        else "Share it among more threads."
    )
    return Finding("idle_lanes", f"{evidence} {remedy}", source, by_hand=by_hand, gain=spread.gain)
