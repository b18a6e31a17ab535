"""Global accesses whose lanes are spread over more sectors than their data needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from codediff.analysis.accesses import Access, merged, total
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import (
    Finding,
    Waste,
    described,
    in_blocks_of,
    in_language,
    lane_step,
    launch_text,
    other_blocks,
    sharing_edit,
    takes_other_blocks,
    times,
    wasteful,
    with_steps,
)
from codediff.analysis.findings.memory import narrow_access
from codediff.analysis.occupancy import MAX_BLOCK_Z, WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.axes import swap_axes, swapped_launch, transposing_tile
from codediff.analysis.rewrites.source import source_of_kernel
from codediff.analysis.warps.traffic import SECTOR
from codediff.model.geometry import Dim3, Launch

_WORTH_IT = 0.7  # of the kernel's sectors, that another block must bring them under
_STAGING_PAYS = (
    1.5  # the gain of ideal accesses, from which the way through shared memory is worth its barriers
)
_TILE = (
    "Turn the data round in a tile of shared memory: a block reads it row by row, waits at a barrier, and writes "
    "it column by column. One more column than it needs keeps the banks apart."
)


class _Trial(NamedTuple):
    """The same threads in another block."""

    block: Dim3
    accesses: list[Access]
    gain: float | None


def find(execution: Execution) -> Iterator[Finding]:
    narrow = {finding.source for finding in narrow_access.find(execution)}  # that is their true cause
    found = [
        waste
        for waste in wasteful(execution.accesses, "global")
        if waste.worst.source not in narrow and not _uses_every_byte(execution, waste.worst)
        if not waste.worst.collisions
        or lane_step(waste.worst._lanes)  # the data scatters a histogram's atomics
    ]
    best = _best_block(execution) if found else None
    for waste in found:
        access = waste.worst
        same = (
            a
            for a in (best.accesses if best else ())
            if (a.source, a.array, a.store) == (access.source, access.array, access.store)
        )
        after = next((a.ratio for a in same if a.ratio and a.ratio < (access.ratio or 0)), None)
        mended = WhatIf.of(execution).traffic(waste.mended(execution)).gain
        fix: dict[str, Any] | None
        if best and after:
            shape = best.block if best.block[2] > 1 else best.block[:2]
            advice, by_hand = _beyond_the_block(execution, best, mended)
            remedy, fix, gain = (
                f"Blocks of {shape} bring the factor to {after:.2g}.{advice}",
                {"edits": {"block_shape": shape}},
                best.gain,
            )
        else:
            (remedy, by_hand), gain = _without_a_block(execution, waste), mended
            fix = (
                sharing_edit(execution, "stage")
                if lane_step(access._lanes) and (gain or 1) >= _STAGING_PAYS
                else None
            )
        lines = len({each.source for each in waste.accesses})
        alike = f", and {lines} lines are alike" if lines > 1 else ""
        yield Finding(
            "uncoalesced",
            f"A warp's {described(access)} touches {access.cost:.3g} sectors where {access.ideal:.3g} would do, "
            f"{access.ratio:.3g} times the ideal{alike}: {_cause(access)}. {remedy}",
            access.source,
            fix,
            by_hand=by_hand,
            gain=gain,
            _lanes=access._lanes,
        )


def _cause(access: Access) -> str:
    if not (access._lanes and (step := lane_step(access._lanes))):
        return "its threads' addresses are scattered"
    if step <= access._lanes.size:
        return "it takes a short piece of each of several rows"
    return f"neighbouring threads are {step:,} bytes from each other"


def _uses_every_byte(execution: Execution, access: Access) -> bool:
    """The two parts of a complex number are taken one by one. Without the arrays, a narrowed load looks alike."""
    if not access._lanes or not (step := lane_step(access._lanes)):
        return False
    size, types = access._lanes.size, execution.evidence.data_types
    if (
        not execution.arrays
        and not access.store
        and step <= 8
        and f"int{8 * step}" in {name.lstrip("u") for name in types}
    ):
        return not any(name.endswith(str(8 * size)) or name == "bool" for name in types)
    alike = (
        a._lanes
        for a in execution.accesses
        if (a.array, a.store) == (access.array, access.store) and a._lanes
    )
    halves = {offset // size % 2 for lanes in alike for offset in lanes.offsets if offset is not None}
    return step == 2 * size and len(halves) == 2


def _beyond_the_block(execution: Execution, best: _Trial, mended: float | None) -> tuple[str, str]:
    """What the author would sooner do than launch so odd a block, for the message and by hand."""
    launch, axis = execution.evidence.launch, 2 if best.block[2] > 1 else 1
    assert launch is not None
    if wasteful(best.accesses, "global"):  # one array wants x, and another y
        if tile := transposing_tile(execution):
            gain = f", for up to {times(mended)} the speed" if mended else ""
            return f" No block suits all its arrays, but a tile in shared memory does{gain}.", with_steps(
                _TILE, tile, _TILE
            )
    elif best.block[0] <= 2 and (swapped := swapped_launch(launch, axis)):
        swap = f"Swap x and {'xyz'[axis]}, in the kernel's indices and in its launch."
        by_hand = with_steps(
            swap, swap_axes(execution, axis, swapped), f"{swap} {launch_text(execution, swapped)}"
        )
        indices = "j, i = cuda.grid(2), with " if execution.language == "numba" and axis == 1 else ""
        sizes = (sizes[: axis + 1] for sizes in (swapped.grid, swapped.block))
        return (
            " So does swapping the indices and the launch together: {}a grid of {} and blocks of {}.".format(
                indices, *sizes
            ),
            by_hand,
        )
    return "", other_blocks(execution, best.block)


def _without_a_block(execution: Execution, waste: Waste) -> tuple[str, str]:
    access, launch = waste.worst, execution.evidence.launch
    step, array = lane_step(access._lanes), execution.array_named(access.array)
    name = f"`{access.array}`" if access.array else "the array"
    if step is None:
        remedy = "Order the data or the indices so that neighbouring threads touch neighbouring elements."
        return (
            remedy,
            f"Sort the work by its index into {name}, or give each run of neighbouring elements to one warp.",
        )
    if execution.evidence.ttir:
        remedy = "Let one of the tile's axes run along contiguous elements."
        return (
            remedy,
            f"Give the tile a `tl.arange` along the axis of {name} whose stride is 1, or pass a transposed copy.",
        )
    if tile := transposing_tile(execution):
        return "No block suits all its arrays, but a tile in shared memory does.", with_steps(
            _TILE, tile, _TILE
        )
    kernel = source_of_kernel(execution)
    if (
        kernel
        and launch
        and array
        and array.name
        and array.strides[1:]
        and array.strides[0] == step
        and _only_by_rows(execution, waste)
    ):
        lead = f"Lay {name} out column by column, which its indices need not know. For a device array, do so before you copy it."
        copy = f"np.asfortranarray({array.name})"
        if any(each.store for each in execution.accesses if each.array == array.name):
            by_hand = f"{lead} Write `{array.name} = {copy}` before the launch."
        else:
            by_hand = f"{lead} {kernel.launch(launch.grid, launch.block, {array.name: copy})}".rstrip()
        return "Each thread has a row of its own, so store the array in Fortran order.", by_hand
    if step <= SECTOR:
        remedy = "If each thread has a short row or a record, transpose the array, or give each field an array of its own."
        return remedy, f"Store field `k` of item `i` at `k * count + i` of {name}, and index it so."
    index = in_language(
        execution, "the thread's index along x", numba="`cuda.threadIdx.x`", cpp="`threadIdx.x`"
    )
    remedy = "Let neighbouring threads touch neighbouring elements, or stage the data through shared memory."
    return remedy, (
        f"Let {index} step through consecutive elements of {name}. Where each thread has a run of elements, give the run "
        f"to a warp, whose lane `n` takes every 32nd from the `n`th on. Where the kernel transposes: {_TILE}"
    )


def _only_by_rows(execution: Execution, waste: Waste) -> bool:
    """No access of the array gains from the order that it has now."""
    own = (access for access in execution.accesses if access.array == waste.worst.array)
    return all(lane_step(access._lanes) in (None, lane_step(waste.worst._lanes)) for access in own)


def _best_block(execution: Execution) -> _Trial | None:
    """The block in which the same threads touch the fewest sectors."""
    launch, best = execution.evidence.launch, None
    blocks = list(_blocks(launch)) if launch else []
    if not (launch and blocks and takes_other_blocks(execution)):
        return None
    fewest = _WORTH_IT * _sectors_a_request(execution.accesses)
    for block in blocks:
        other = in_blocks_of(launch, block)
        run = execution.follow(other.grid, block)
        accesses = execution.accesses_in(run)
        if 0 < (sectors := _sectors_a_request(accesses)) < fewest:
            fewest, best = (
                sectors,
                _Trial(block, merged(accesses), WhatIf.of(execution).launch(other, run).gain),
            )
            if not wasteful(accesses, "global"):
                break
    return best


def _sectors_a_request(accesses: list[Access]) -> float:
    own = [access for access in accesses if access.space == "global"]
    return total(own)[0] / (sum(access.requests or 0 for access in own) or 1)


def _blocks(launch: Launch) -> Iterator[Dim3]:
    """Shapes that lay a warp mostly along y or z; and along x, if the launch's own block is narrow."""
    threads, (across, down, deep) = (
        1 << min(max(launch.threads, 2 * WARP), 8 * WARP).bit_length() - 1,
        launch.extents,
    )
    if launch.block[0] < WARP <= across and down >= threads // WARP:
        yield WARP, threads // WARP, 1
    for x in (1, 2, 4):
        if x <= across and (y := min(threads // x, 1 << down.bit_length() - 1)) * x >= WARP and y > x:
            yield x, y, 1
    z = min(MAX_BLOCK_Z, 1 << deep.bit_length() - 1)
    if z >= 8 and down >= 2 * WARP // z:
        yield 1, 2 * WARP // z, z
