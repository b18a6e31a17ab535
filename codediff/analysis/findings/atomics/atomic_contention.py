"""Atomics that take turns, because they meet in one address or in a few bytes of L2."""

import math
from collections import defaultdict
from collections.abc import Iterator

from codediff.analysis.accesses import Access, merged
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding, described
from codediff.analysis.findings.remedies import ROUNDING, in_language, sharing_edit, with_steps
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.atomics import private_sums
from codediff.analysis.warps.requests import SLICE
from codediff.model.geometry import Launch

_GAIN = 2  # so that a kernel which combines them already is left alone
_BLOCKS = 4  # for each multiprocessor, that fill it well enough and each add their results once
_ONCE = 0.9  # the share of a block's updates that go to different addresses
_HOT = 0.005  # of the updates on one slice of L2, from which they wait longer than L2 needs for all
_CROWDED = 0.1  # likewise, from which there must also be fewer blocks
_WARP_SUM_IN_NUMBA = (
    "Outside any `if`, write `for step in (16, 8, 4, 2, 1): part += cuda.shfl_down_sync(-1, part, step)`, and make the "
    "atomic only `if cuda.laneid == 0`. "
)
_WARP_SUM_IN_CPP = (
    "Outside any `if`, write `for (int step = 16; step; step /= 2) part += __shfl_down_sync(~0u, part, step);`, and make "
    "the atomic only `if (threadIdx.x % 32 == 0)`. "
)


def find(execution: Execution) -> Iterator[Finding]:
    launch, gpu, by_array = execution.evidence.launch, execution.evidence.gpu, defaultdict(list)
    for access in execution.accesses:
        if access.collisions and (access.collisions >= 2 or _hottest(execution, access) >= _HOT):
            by_array[access.space, access.array].append(access)
    if launch and gpu:
        blocks = min(math.prod(launch.grid), _BLOCKS * gpu.multiprocessors)
        found = filter(
            None, (_finding(execution, accesses, launch, blocks) for accesses in by_array.values())
        )
        yield from sorted(found, key=lambda finding: -(finding.gain or 1))[:MOST_OF_A_KIND]


def _finding(execution: Execution, accesses: list[Access], launch: Launch, blocks: int) -> Finding | None:
    """The remedy leaves so many blocks, each of which updates each of its addresses once."""
    worst = max(merged(accesses), key=lambda access: (access.requests or 0) * (access.collisions or 0))
    sites = {access._site: execution.run.traffic[access._site] for access in accesses if access._site}
    updates = sum(traffic.lanes for traffic in sites.values())
    if worst.space == "shared":
        kept, fix = 1 / (worst.collisions or 1), None
    else:
        first_updates = sum(traffic.new_bytes / (site.size or 1) for site, traffic in sites.items()) / updates
        if execution.evidence.shared and first_updates > _ONCE:
            return None  # the block has combined them already
        kept = first_updates * blocks / math.prod(launch.grid)
        fix = sharing_edit(
            execution, "combine_atomics" if _has_one_address(execution, worst) else "private_atomics"
        )
    mended = WhatIf.of(execution).traffic({site: traffic.scaled(kept) for site, traffic in sites.items()})
    if not mended.gains(_GAIN):
        return None
    message, by_hand = _message(execution, worst, launch.warps * updates), _by_hand(execution, worst, blocks)
    if fix and isinstance(fix["edits"], dict):
        message += f" {ROUNDING} So give `rtol=` to a timing of the fix."
    return Finding("atomic_contention", message, worst.source, fix, by_hand=by_hand, gain=mended.gain)


def _hottest(execution: Execution, access: Access) -> float:
    return execution.run.hottest.get(access._lanes.region, 0) if access._lanes else 0


def _has_one_address(execution: Execution, access: Access) -> bool:
    """Whether each warp's lanes share one address, whatever the data."""
    is_one_row = (execution.evidence.block or (1,))[0] % WARP == 0
    return access._site is not None and access._site.indexed_by <= (
        {"%tid.y", "%tid.z"} if is_one_row else set()
    )


def _message(execution: Execution, access: Access, updates: float) -> str:
    lanes = f"{access.collisions:.3g} threads of a warp meet at one address"
    if access.space == "shared":
        return f"In this {described(access)}, {lanes}, and take turns. Combine their values first, or keep several copies."
    hottest = _hottest(execution, access)
    meeting = f"{lanes}, and " if (access.collisions or 0) >= 2 else ""
    remedy = (
        "Sum within each thread and warp first."
        if _has_one_address(execution, access)
        else "Give each block a copy in shared memory."
    )
    return (
        f"This {described(access)} is made {float(f'{updates:.3g}'):,.0f} times: {meeting}{hottest:.0%} of all go to the same "
        f"{SLICE} bytes, where they take turns. {remedy}"
    )


def _by_hand(execution: Execution, access: Access, blocks: int) -> str:
    name = f"`{access.array}`" if access.array else "the array"
    if execution.language == "triton":
        return (
            f"Combine a program's values with `tl.sum` or `tl.histogram`, and update {name} once. {ROUNDING}"
        )
    if access.space == "shared":
        return f"Keep a running result in a variable while the index stays the same, or give each warp a copy of {name}."
    if access._site and "add" not in access._site.statement.modifiers:
        return (
            f"Combine the values within each thread or block first, and update {name} once with the result. For a "
            "maximum or a minimum, first test with a plain read whether the value would change it at all."
        )
    if _has_one_address(execution, access):
        lead = f"Let each thread sum its own terms, add those up within the warp, and update {name} once for each warp."
        code = in_language(execution, "", numba=_WARP_SUM_IN_NUMBA, cpp=_WARP_SUM_IN_CPP)
    else:
        lead = f"Let each block update a copy of {name} in shared memory, and add that to {name} at its end."
        code = in_language(
            execution,
            "",
            numba="Declare it with `cuda.shared.array`, clear it, and call `cuda.syncthreads()` before and after the updates. ",
            cpp="Declare it `__shared__`, clear it, and call `__syncthreads()` before and after the updates. ",
        )
    more_work = (
        f"Launch about {blocks:,} blocks, whose threads loop over the data with a stride of the whole grid. "
    )
    more_work = more_work if _hottest(execution, access) >= _CROWDED else ""
    steps = private_sums(execution, access.source, blocks, _has_one_address(execution, access))
    return with_steps(f"{lead} {ROUNDING}", steps, f"{lead} {code}{more_work}{ROUNDING}")
