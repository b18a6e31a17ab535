"""A launch whose threads all do the same, because the kernel never asks which of them it is."""

import math
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.remedies import in_language, launch_text, with_steps
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.loops import spread_over_the_grid
from codediff.ir.ptx.launch_shape import AXES, COORDINATES, specials
from codediff.model.geometry import Launch

SPREAD = "Let each thread take a part of the loop's iterations."


def find(execution: Execution) -> Iterator[Finding]:
    launch, statements = execution.evidence.launch, [s for f in execution.functions for s in f.instructions]
    read = {name for statement in statements for name in specials(statement)}
    # An atomic, a lane's number, a clock or a function that is not at hand could tell the threads apart.
    defined = {function.name for function in execution.functions}
    can_differ = read - COORDINATES or any(
        s.opcode in ("atom", "red", "elect") or (s.callee and getattr(s.callee, "name", "") not in defined)
        for s in statements
    )
    stores = any(access.store for access in execution.accesses)
    if not (launch and stores) or can_differ or execution.evidence.ttir:  # Triton shares out the work itself
        return
    unused = {
        f"{word}.{axis}": size
        for register, word, sizes in (("tid", "threadIdx", launch.block), ("ctaid", "blockIdx", launch.grid))
        for axis, size in zip(AXES, sizes, strict=True)
        if size > 1 and f"%{register}.{axis}" not in read
    }
    # The lanes of one warp repeat each other for nothing.
    if (copies := math.prod(unused.values())) <= (1 if any("block" in name for name in unused) else WARP):
        return
    noun = "blocks" if all("block" in name for name in unused) else "threads"
    yield Finding(
        "redundant_work",
        f"The kernel never reads {' or '.join(unused)}, so {copies:,} {noun} do the same work on the same addresses. "
        "Give each a part of it.",
        execution.first_source,
        by_hand=_by_hand(execution, launch, unused, bool(read)),
        gain=WhatIf.of(execution).spread(math.prod(launch.extents) / copies).gain,
    )


def grid_stride_loop(execution: Execution) -> str:
    return in_language(
        execution,
        "start it at the thread's index in the grid, and step by the number of threads.",
        numba="write `for k in range(cuda.grid(1), n, cuda.gridsize(1)):` for `for k in range(n):`.",
        cpp="write `for (int k = blockIdx.x * blockDim.x + threadIdx.x; k < n; k += gridDim.x * blockDim.x)`.",
    )


def _by_hand(execution: Execution, launch: Launch, unused: dict[str, int], has_an_index: bool) -> str:
    plain = (
        f"If the iterations of its outermost loop do not depend on each other, {grid_stride_loop(execution)}"
    )
    if not has_an_index:
        return with_steps(SPREAD, spread_over_the_grid(execution), plain)
    (gx, gy, gz), (bx, by, bz) = (
        [1 if f"{word}.{axis}" in unused else size for axis, size in zip(AXES, sizes, strict=True)]
        for word, sizes in (("blockIdx", launch.grid), ("threadIdx", launch.block))
    )
    fewer = launch_text(execution, Launch((gx, gy, gz), (bx, by, bz)))
    return f"If they were meant to cover other data, add the missing index to the kernel's own. If not, leave them out. {fewer}"
