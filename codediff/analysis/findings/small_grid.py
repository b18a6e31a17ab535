"""Too few blocks for the GPU, or a last wave of blocks that leaves it nearly empty."""

import math
from collections.abc import Iterator
from typing import Any

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, takes_other_blocks
from codediff.analysis.occupancy import WARP
from codediff.model.geometry import Launch

_FILLED = 0.75  # of the multiprocessors
_NEARLY_EMPTY = 0.1  # of a wave
_FEW_WAVES = 3


def find(execution: Execution) -> Iterator[Finding]:
    evidence = execution.evidence
    launch, gpu, filled = evidence.launch, evidence.gpu, evidence.occupancy()
    if not (launch and all(launch.grid) and gpu and filled and filled.blocks):
        return
    blocks, wave = math.prod(launch.grid), gpu.multiprocessors * filled.blocks
    noun = "program" if evidence.ttir else "block"
    grid = f"The grid has {blocks:,} {noun}{'' if blocks == 1 else 's'}"
    full, rest = divmod(blocks, wave)
    if blocks < _FILLED * gpu.multiprocessors:
        idle = 1 - blocks / gpu.multiprocessors
        block = _smaller_block(launch, gpu.multiprocessors) if takes_other_blocks(execution) else None
        fix: dict[str, Any] | None = {"edits": {"block_shape": block}} if block else None
        if evidence.ttir:
            advice = "Use smaller tiles, so that there are more programs."
        elif block:
            advice = f"Blocks of {block} spread the same threads over more of them."
        else:
            advice = "Split the work among more blocks."
        message = (
            f"{grid}, and {gpu.name} has {gpu.multiprocessors} multiprocessors: {idle:.0%} of them stay idle."
        )
        yield Finding("small_grid", f"{message} {advice}", execution.first_source, fix, idle / 2)
    elif 1 <= full <= _FEW_WAVES and 0 < rest <= _NEARLY_EMPTY * wave:
        yield Finding(
            "small_grid",
            f"{grid}, and {gpu.name} runs {wave:,} at once, so the last wave has only {rest:,} and leaves it "
            f"nearly empty. Fit the work into {full * wave:,} {noun}s, or split it among many more.",
            execution.first_source,
            weight=0.5 / (full + 1),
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
