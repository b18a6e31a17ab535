"""Atomics that take turns, because they meet in one address or in a few bytes of L2."""

import math
from collections import defaultdict
from collections.abc import Iterator

from codediff.analysis.accesses import Access, merged
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import (
    MOST_OF_A_KIND,
    Finding,
    described,
    in_language,
    sharing_edit,
    with_steps,
)
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.atomics import private_sums
from codediff.analysis.warps.requests import SLICE

_GAIN = 2  # so that a kernel which combines them already is left alone
_BLOCKS = 4  # for each multiprocessor, that fill it well enough and each add their results once
_ONCE = 0.9  # the share of a block's updates that go to different addresses
_HOT = 0.005  # of the updates on one slice of L2, from which they wait longer than L2 needs for all
_WARP_SUM_IN_NUMBA = (
    "Outside any `if`, write `for step in (16, 8, 4, 2, 1): part += cuda.shfl_down_sync(-1, part, step)`, and make the "
    "atomic only `if cuda.laneid == 0`. "
)
_WARP_SUM_IN_CPP = (
    "Outside any `if`, write `for (int step = 16; step; step /= 2) part += __shfl_down_sync(~0u, part, step);`, and make "
    "the atomic only `if (threadIdx.x % 32 == 0)`. "
)
_ROUNDING = "Sums of floats then round in another order."


def find(execution: Execution) -> Iterator[Finding]:
    evidence, run = execution.evidence, execution.run
    launch, gpu = evidence.launch, evidence.gpu
    by_array = defaultdict(list)
    for access in execution.accesses:
        if (
            access.collisions
            and access._site
            and (access.collisions >= 2 or _hottest(execution, access) >= _HOT)
        ):
            by_array[access.space, access.array].append(access)
    if not (launch and gpu):
        return
    blocks, findings = min(math.prod(launch.grid), _BLOCKS * gpu.multiprocessors), []
    for accesses in by_array.values():
        worst = max(merged(accesses), key=lambda access: (access.requests or 0) * (access.collisions or 0))
        sites = {access._site: run.traffic[access._site] for access in accesses if access._site}
        updates = launch.warps * sum(traffic.lanes for traffic in sites.values())
        if worst.space == "shared":
            combined = {
                site: now._replace(cost=now.requests, collisions=now.requests) for site, now in sites.items()
            }
        else:  # each block updates each address once
            addresses = (
                launch.warps
                * sum(now.new_bytes / (site.size or 1) for site, now in sites.items())
                / math.prod(launch.grid)
            )
            kept = min(1, blocks * addresses / updates)
            combined = {
                site: now._replace(
                    cost=kept * now.cost, collisions=kept * now.collisions, turns=kept * now.turns
                )
                for site, now in sites.items()
            }
            if evidence.shared and addresses * math.prod(launch.grid) > _ONCE * updates:
                continue  # the block has combined them already
        mended = WhatIf.of(execution).traffic(combined)
        if mended.gains(_GAIN):
            message, by_hand = _message(execution, worst, updates), _by_hand(execution, worst, blocks)
            edit = "combine_atomics" if _has_one_address(worst) else "private_atomics"
            fix = sharing_edit(execution, edit) if worst.space == "global" else None
            findings.append(
                Finding("atomic_contention", message, worst.source, fix, by_hand=by_hand, gain=mended.gain)
            )
    yield from sorted(findings, key=lambda finding: -(finding.gain or 1))[:MOST_OF_A_KIND]


def _hottest(execution: Execution, access: Access) -> float:
    return execution.run.hottest.get(access._lanes.region, 0) if access._lanes else 0


def _has_one_address(access: Access) -> bool:
    return len(set(access._lanes.offsets if access._lanes else ()) - {None}) == 1


def _message(execution: Execution, access: Access, updates: float) -> str:
    lanes = f"{access.collisions:.3g} threads of a warp meet at one address"
    if access.space == "shared":
        return f"In this {described(access)}, {lanes}, and take turns. Combine their values first, or keep several copies."
    hottest = _hottest(execution, access)
    meeting = f"{lanes}, and " if (access.collisions or 0) >= 2 else ""
    remedy = (
        "Sum within each thread and warp first."
        if _has_one_address(access)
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
            f"Combine a program's values with `tl.sum` or `tl.histogram`, and update {name} once. {_ROUNDING}"
        )
    if access.space == "shared":
        return f"Keep a running result in a variable while the index stays the same, or give each warp a copy of {name}."
    if _has_one_address(access):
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
        f"Launch about {blocks:,} blocks, whose threads loop over the data with a stride of the whole grid."
    )
    steps = private_sums(execution, access.source, blocks)
    return with_steps(f"{lead} {_ROUNDING}", steps, f"{lead} {code}{more_work} {_ROUNDING}")
