"""Global accesses whose lanes are spread over more sectors than their data needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from codediff.analysis.accesses import Access, merged, total
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, described, times
from codediff.analysis.findings.memory import narrow_access
from codediff.analysis.findings.memory.waste import Waste, lane_step, wasteful
from codediff.analysis.findings.remedies import (
    in_blocks_of,
    in_language,
    launch_text,
    other_blocks,
    sharing_edit,
    takes_other_blocks,
    with_steps,
)
from codediff.analysis.occupancy import MAX_BLOCK_Z, WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.axes import swap_axes, swapped_launch, transposing_tile
from codediff.analysis.rewrites.source import source_of_kernel
from codediff.analysis.warps.traffic import SECTOR
from codediff.model.geometry import Dim3, Launch

_WORTH_IT = 0.7  # of the kernel's sectors, that another block must bring them under
_STAGING_PAYS = 1.5  # the gain of ideal accesses, from which a tile is worth its barriers
_ONLY_A_TILE = "No block suits all its arrays, but a tile in shared memory does"
_TILE = (
    "Turn the data round in a tile of shared memory: a block reads it row by row, waits at a barrier, and writes "
    "it column by column. One more column than it needs keeps the banks apart."
)


class _Trial(NamedTuple):
    """The same threads in another block."""

    block: Dim3
    accesses: list[Access]
    gain: float | None


class _Remedy(NamedTuple):
    advice: str
    by_hand: str
    fix: dict[str, Any] | None = None
    gain: float | None = None


def find(execution: Execution) -> Iterator[Finding]:
    narrow = {finding.source for finding in narrow_access.find(execution)}  # that is their true cause
    found = [
        waste
        for waste in wasteful(execution.accesses, "global")
        if waste.worst.source not in narrow and not _is_unavoidable(execution, waste.worst)
    ]
    best = _best_block(execution) if found else None
    for waste in found:
        access, remedy = waste.worst, _remedy(execution, waste, best)
        lines = len({each.source for each in waste.accesses})
        alike = f", and {lines} lines are alike" if lines > 1 else ""
        yield Finding(
            "uncoalesced",
            f"A warp's {described(access)} touches {access.cost:.3g} sectors where {access.ideal:.3g} would do, "
            f"{access.ratio:.3g} times the ideal{alike}: {_cause(access)}. {remedy.advice}",
            access.source,
            remedy.fix,
            by_hand=remedy.by_hand,
            gain=remedy.gain,
            _lanes=access._lanes,
        )


def _remedy(execution: Execution, waste: Waste, best: _Trial | None) -> _Remedy:
    access, mended = waste.worst, WhatIf.of(execution).traffic(waste.mended(execution)).gain
    for then in best.accesses if best else ():
        is_same = (then.source, then.array, then.store) == (access.source, access.array, access.store)
        if best and is_same and then.ratio and then.ratio < (access.ratio or 0):
            shape = best.block if best.block[2] > 1 else best.block[:2]
            advice, by_hand, *_ = _beyond_the_block(execution, best, mended)
            advice = f"Blocks of {shape} bring the factor to {then.ratio:.2g}. {advice}".rstrip()
            return _Remedy(advice, by_hand, {"edits": {"block_shape": shape}}, best.gain)
    is_worth_a_tile = lane_step(access._lanes) and (mended or 1) >= _STAGING_PAYS
    fix = sharing_edit(execution, "stage") if is_worth_a_tile else None
    return _without_a_block(execution, waste)._replace(fix=fix, gain=mended)


def _cause(access: Access) -> str:
    if not (access._lanes and (step := lane_step(access._lanes))):
        return "its threads' addresses are scattered"
    if step <= access._lanes.size:
        return "it takes a short piece of each of several rows"
    return f"neighbouring threads are {step:,} bytes from each other"


def _is_unavoidable(execution: Execution, access: Access) -> bool:
    """The data scatters a histogram's atomics, and the two parts of a complex number are taken one by one."""
    if not access._lanes or not (step := lane_step(access._lanes)):
        return bool(access.collisions)
    size, key = access._lanes.size, (access.array, access.store)
    alike = (each._lanes for each in execution.accesses if (each.array, each.store) == key and each._lanes)
    halves = {offset // size % 2 for lanes in alike for offset in lanes.offsets if offset is not None}
    return (step == 2 * size and len(halves) == 2) or _was_narrowed(execution, size, step)


def _was_narrowed(execution: Execution, size: int, step: int) -> bool:
    """Where only the arrays' types are given: its lanes are an integer apart, and no array has such small elements."""
    types = {name.lstrip("u") for name in execution.evidence.data_types}
    has_its_size = any(name.endswith(str(8 * size)) or name == "bool" for name in types)
    return not execution.arrays and f"int{8 * step}" in types and not has_its_size


def _beyond_the_block(execution: Execution, best: _Trial, mended: float | None) -> _Remedy:
    """What the author would sooner do than launch so odd a block."""
    launch, axis = execution.evidence.launch, 2 if best.block[2] > 1 else 1
    assert launch is not None
    if wasteful(best.accesses, "global"):  # one array wants x, and another y
        if _is_transposing(execution, best):
            gain = f", for up to {times(mended)} the speed" if mended else ""
            return _Remedy(f"{_ONLY_A_TILE}{gain}.", with_steps(_TILE, transposing_tile(execution), _TILE))
    elif best.block[0] <= 2 and (swapped := swapped_launch(launch, axis)):
        swap = f"Swap x and {'xyz'[axis]}, in the kernel's indices and in its launch."
        steps = swap_axes(execution, axis, swapped)
        indices = "j, i = cuda.grid(2), with " if execution.language == "numba" and axis == 1 else ""
        return _Remedy(
            f"So does swapping the indices and the launch together: {indices}a grid of {swapped.grid[: axis + 1]} "
            f"and blocks of {swapped.block[: axis + 1]}.",
            with_steps(swap, steps, f"{swap} {launch_text(execution, swapped)}"),
        )
    return _Remedy("", other_blocks(execution, best.block))


def _is_transposing(execution: Execution, best: _Trial) -> bool:
    """The other block spoils an array that is coalesced now."""
    now, then = (
        {w.worst.array for w in wasteful(each, "global")} for each in (execution.accesses, best.accesses)
    )
    return not then <= now


def _without_a_block(execution: Execution, waste: Waste) -> _Remedy:
    step = lane_step(waste.worst._lanes)
    name = f"`{waste.worst.array}`" if waste.worst.array else "the array"
    if step is None:
        return _Remedy(
            "Order the data or the indices so that neighbouring threads touch neighbouring elements.",
            f"Sort the work by its index into {name}, or give each run of neighbouring elements to one warp.",
        )
    if execution.evidence.ttir:
        return _Remedy(
            "Let one of the tile's axes run along contiguous elements.",
            f"Give the tile a `tl.arange` along the axis of {name} whose stride is 1, or pass a transposed copy.",
        )
    if tile := transposing_tile(execution):
        return _Remedy(f"{_ONLY_A_TILE}.", with_steps(_TILE, tile, _TILE))
    if by_hand := _in_fortran_order(execution, waste, step):
        return _Remedy("Each thread has a row of its own, so store the array in Fortran order.", by_hand)
    if waste.worst._lanes and step <= waste.worst._lanes.size:
        wider = "Launch blocks that are 32 threads wide along x, and a grid to match."
        return _Remedy("A wider block would give each warp one long piece.", wider)
    if step <= SECTOR:
        return _Remedy(
            "If each thread has a short row or a record, transpose the array, or give each field an array of its own.",
            f"Store field `k` of item `i` at `k * count + i` of {name}, and index it so.",
        )
    index = in_language(
        execution, "the thread's index along x", numba="`cuda.threadIdx.x`", cpp="`threadIdx.x`"
    )
    return _Remedy(
        "Let neighbouring threads touch neighbouring elements, or stage the data through shared memory.",
        f"Let {index} step through consecutive elements of {name}. Where each thread has a run of elements, give the run "
        f"to a warp, whose lane `n` takes every 32nd from the `n`th on. Where the kernel transposes: {_TILE}",
    )


def _in_fortran_order(execution: Execution, waste: Waste, step: int) -> str | None:
    """For an array whose every access steps along its first axis, or has one address."""
    kernel, launch = source_of_kernel(execution), execution.evidence.launch
    array = execution.array_named(waste.worst.array)
    if not (kernel and launch and array and array.name and array.strides[1:] and array.strides[0] == step):
        return None
    own = [access for access in execution.accesses if access.array == array.name]
    if any(lane_step(access._lanes) not in (None, step) for access in own):
        return None
    lead = f"Lay `{array.name}` out column by column; its indices stay. For a device array, do so before you copy it."
    copy = f"np.asfortranarray({array.name})"
    if any(access.store for access in own):
        return f"{lead} Write `{array.name} = {copy}` before the launch."
    return f"{lead} {kernel.launch(launch.grid, launch.block, {array.name: copy})}".rstrip()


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
