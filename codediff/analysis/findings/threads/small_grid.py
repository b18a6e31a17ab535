"""Too few blocks for the GPU, or a last wave of blocks that leaves it nearly empty."""

import math
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.compiler.triton_tiles import smaller_tiles
from codediff.analysis.findings.remedies import in_blocks_of, in_language, other_blocks, takes_other_blocks
from codediff.analysis.findings.threads.idle_lanes import is_serial
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.model.geometry import Launch
from codediff.model.launch import dim3

_FILLED = 0.75  # of the multiprocessors
_NEARLY_EMPTY = 0.1  # of a wave
_FEW_WAVES = 3
_MORE_THREADS = (
    "Give each thread less to do, and launch more blocks: take the counter of its outermost loop from the grid, "
    "or let several threads share a sum and combine their parts."
)


def find(execution: Execution) -> Iterator[Finding]:
    evidence = execution.evidence
    launch, gpu, filled = evidence.launch, evidence.gpu, evidence.occupancy()
    if not (launch and all(launch.grid) and gpu and filled and filled.blocks) or is_serial(execution):
        return
    blocks, wave = math.prod(launch.grid), gpu.multiprocessors * filled.blocks
    noun = "program" if evidence.ttir else "block"
    grid = f"The grid has {blocks:,} {noun}{'' if blocks == 1 else 's'}"
    full, rest = divmod(blocks, wave)
    if blocks < _FILLED * gpu.multiprocessors:
        idle = 1 - blocks / gpu.multiprocessors
        block = _smaller_block(launch, gpu.multiprocessors) if takes_other_blocks(execution) else None
        message = (
            f"{grid}, and {gpu.name} has {gpu.multiprocessors} multiprocessors: {idle:.0%} of them stay idle."
        )
        if block:
            advice, by_hand = (
                f"Blocks of {block} spread the same threads over more of them.",
                other_blocks(execution, dim3(block, "block")),
            )
            spread = WhatIf.of(execution).launch(in_blocks_of(launch, dim3(block, "block")))
        else:
            advice = "Split the work among more of them."
            by_hand = in_language(execution, _MORE_THREADS, triton=smaller_tiles(execution))
            spread = WhatIf.of(execution).spread(launch.warps * WARP)
        fix = {"edits": {"block_shape": block}} if block else None
        yield Finding(
            "small_grid",
            f"{message} {advice}",
            execution.first_source,
            fix,
            by_hand=by_hand,
            gain=spread.gain,
        )
    elif 1 <= full <= _FEW_WAVES and 0 < rest <= _NEARLY_EMPTY * wave:
        yield Finding(
            "small_grid",
            f"{grid}, and {gpu.name} runs {wave:,} at once, so the last wave has only {rest:,} and leaves it "
            f"nearly empty. Fit the work into {full * wave:,} {noun}s, or split it among many more.",
            execution.first_source,
            weight=0.5 / (full + 1),
            by_hand=f"Launch {full * wave:,} {noun}s, and let each loop over the work with a stride of the whole grid.",
        )


def _smaller_block(launch: Launch, multiprocessors: int) -> int | tuple[int, ...] | None:
    """Halved, along z and y before x, until every multiprocessor has one or it is a single warp."""
    block, blocks = list(launch.block), math.prod(launch.grid)
    while blocks < multiprocessors and math.prod(block) >= 2 * WARP:
        axis = next((axis for axis in (2, 1, 0) if block[axis] % 2 == 0), None)
        if axis is None:
            break
        block[axis], blocks = block[axis] // 2, 2 * blocks
    if tuple(block) == launch.block:
        return None
    return tuple(block) if block[2] > 1 else tuple(block[:2]) if launch.extents[1] > 1 else block[0]
