"""Global accesses whose lanes are spread over more sectors than their data needs."""

from collections.abc import Iterator

from codediff.analysis.accesses import Access, merged, total
from codediff.analysis.costs import costs_of
from codediff.analysis.execution import Execution
from codediff.analysis.findings import narrow_access
from codediff.analysis.findings.base import Finding, described, lane_step, takes_other_blocks, wasteful
from codediff.analysis.occupancy import MAX_BLOCK_Z, WARP
from codediff.analysis.warps.traffic import SECTOR
from codediff.model.geometry import Dim3, Launch

_WORTH_IT = 0.7  # of the kernel's sectors, that another block must bring them under


def find(execution: Execution) -> Iterator[Finding]:
    narrow = {finding.source for finding in narrow_access.find(execution)}  # that is their true cause
    found = [
        (access, waste)
        for access, waste in wasteful(execution.accesses, "global")
        if access.source not in narrow and not _is_half_of_a_pair(execution, access)
    ]
    block, then = _best_block(execution) if found else (None, [])
    for access, waste in found:
        same = (
            a for a in then if (a.source, a.array, a.store) == (access.source, access.array, access.store)
        )
        after = next((a.ratio for a in same if a.ratio and a.ratio < (access.ratio or 0)), None)
        shape = block and after and (block if block[2] > 1 else block[:2])
        if shape and block and after:
            axis = "z" if block[2] > 1 else "y"
            remedy = f"Blocks of {shape} bring the factor to {after:.2g}."
            if block[0] <= 2 and not wasteful(then, "global"):
                remedy += f" So does swapping the indices, so that the one from {axis} comes from x"
                remedy += (
                    ": j, i = cuda.grid(2)."
                    if "numba" in execution.evidence.frontend and axis == "y"
                    else "."
                )
        else:
            remedy = _remedy(execution, access)
        yield Finding(
            "uncoalesced",
            f"A warp's {described(access)} touches {access.cost:.3g} sectors where {access.ideal:.3g} would do, "
            f"{access.ratio:.3g} times the ideal: {_cause(access)}. {remedy}",
            access.source,
            {"edits": {"block_shape": shape}} if shape else None,
            costs_of(execution).share(waste),
            access._lanes,
        )


def _is_half_of_a_pair(execution: Execution, access: Access) -> bool:
    """The two parts of a complex number are taken one by one, and together use every byte."""
    if not access._lanes or lane_step(access._lanes) != 2 * (size := access._lanes.size):
        return False
    alike = (
        a._lanes
        for a in execution.accesses
        if (a.array, a.store) == (access.array, access.store) and a._lanes
    )
    return len({offset // size % 2 for lanes in alike for offset in lanes.offsets if offset is not None}) == 2


def _cause(access: Access) -> str:
    step = lane_step(access._lanes)
    return (
        f"neighbouring threads are {step:,} bytes from each other"
        if step
        else "its threads' addresses are scattered"
    )


def _remedy(execution: Execution, access: Access) -> str:
    if (step := lane_step(access._lanes)) is None:
        return "Order the data or the indices so that neighbouring threads touch neighbouring elements."
    if execution.evidence.ttir:
        return "Let one of the tile's axes run along contiguous elements."
    if step <= SECTOR:
        return "If each thread has a short row or a record, transpose the array, or give each field an array of its own."
    return (
        "Let neighbouring threads (threadIdx.x) touch neighbouring elements: swap the indices or transpose "
        "the array, or stage the data through shared memory."
    )


def _best_block(execution: Execution) -> tuple[Dim3 | None, list[Access]]:
    """The block in which the same threads touch the fewest sectors, and their accesses in it."""
    launch = execution.evidence.launch
    found: tuple[Dim3 | None, list[Access]] = None, []
    blocks = list(_blocks(launch)) if launch else []
    if not (launch and blocks and takes_other_blocks(execution)):
        return found
    fewest = _WORTH_IT * _sectors_a_request(execution.accesses)
    for block in blocks:
        x, y, z = (-(-extent // size) for extent, size in zip(launch.extents, block, strict=True))
        accesses = execution.accesses_in(execution.follow((x, y, z), block))
        if 0 < (sectors := _sectors_a_request(accesses)) < fewest:
            fewest, found = sectors, (block, merged(accesses))
    return found


def _sectors_a_request(accesses: list[Access]) -> float:
    own = [access for access in accesses if access.space == "global"]
    return total(own)[0] / (sum(access.requests or 0 for access in own) or 1)


def _blocks(launch: Launch) -> Iterator[Dim3]:
    """Shapes that lay a warp mostly along y or z; and along x, if the launch's own block is narrow."""
    threads, (across, down, deep) = 1 << max(launch.threads, 2 * WARP).bit_length() - 1, launch.extents
    if launch.block[0] < WARP <= across and down >= threads // WARP:
        yield WARP, threads // WARP, 1
    for x in (1, 2, 4):
        if x <= across and (y := min(threads // x, 1 << down.bit_length() - 1)) * x >= WARP and y > x:
            yield x, y, 1
    z = min(MAX_BLOCK_Z, 1 << deep.bit_length() - 1)
    if z >= 8 and down >= 2 * WARP // z:
        yield 1, 2 * WARP // z, z
