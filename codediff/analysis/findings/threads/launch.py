"""A launch that the driver would refuse."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from codediff.analysis import occupancy as hardware
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.compiler.triton_tiles import less_shared_memory
from codediff.analysis.findings.remedies import capped_by_hand, in_language, register_cap
from codediff.model.geometry import MAX_GRID, dims_text

_WITHOUT_OPTING_IN = 48 * 1024  # bytes of shared memory; Numba never asks the driver for more


class _Problem(NamedTuple):
    evidence: str
    by_hand: str
    fix: dict[str, Any] | None = None


def find(execution: Execution) -> Iterator[Finding]:
    for check in (_block, _shape, _cooperative) if execution.evidence.is_cuda else (_lds,):
        for evidence, by_hand, fix in check(execution):
            message = evidence if fix else f"{evidence} {by_hand}"
            yield Finding("launch", message, execution.first_source, fix, 2, by_hand)


def _block(execution: Execution) -> Iterator[_Problem]:
    evidence, fix = execution.evidence, None
    threads, filled, arch = evidence.threads or 0, evidence.occupancy(), evidence.origin.arch or ""
    required = execution.kernel and execution.kernel.directive("reqntid")
    taken = f"it takes {evidence.shared:,} bytes of shared memory"
    if required and evidence.block and _is_other_block(execution, (*required, 1, 1)[:3]):
        problem, remedy = f"its .reqntid asks for exactly {dims_text(required)}", "Launch it with that block."
    elif evidence.block_bound and threads > evidence.block_bound:
        problem, remedy = (
            f"its launch bounds allow {evidence.block_bound}",
            _at_most(execution, evidence.block_bound),
        )
    elif threads > hardware.MAX_THREADS:
        problem, remedy = "the most is 1,024", _at_most(execution, hardware.MAX_THREADS)
    elif filled and filled.blocks == 0 and filled.limit == "registers":
        cap, fix = filled.next_registers, register_cap(filled.next_registers)
        problem = (
            f"at {evidence.resources.registers} registers each, they do not fit the multiprocessor's 65,536. "
            f"They would with max_registers={cap}"
        )
        remedy = capped_by_hand(execution, cap)
    elif filled and filled.blocks == 0:
        most = hardware.shared_for(arch, 1)
        problem, remedy = f"{taken}, and {arch} allows {most:,}", less_shared_memory(execution, most)
    elif evidence.frontend == "numba_cuda" and threads and evidence.shared > _WITHOUT_OPTING_IN:
        problem = f"{taken}, and Numba launches with at most {_WITHOUT_OPTING_IN:,} (48 KB)"
        remedy = less_shared_memory(execution, _WITHOUT_OPTING_IN)
    else:
        return
    yield _Problem(f"A block of {threads:,} threads cannot launch: {problem}.", remedy, fix)


def _at_most(execution: Execution, threads: int) -> str:
    return in_language(
        execution,
        f"Launch blocks of at most {threads:,} threads, and as many more of them as cover the same threads.",
        triton=f"Pass `num_warps={threads // hardware.WARP}` or fewer.",
    )


def _cooperative(execution: Execution) -> Iterator[_Problem]:
    evidence = execution.evidence
    launch, gpu, filled = evidence.launch, evidence.gpu, evidence.occupancy()
    if not (evidence.is_cooperative and launch and gpu and filled and filled.blocks):
        return
    if (blocks := math.prod(launch.grid)) > (most := filled.blocks * gpu.multiprocessors):
        loop = in_language(
            execution,
            "a grid-stride loop",
            numba="a loop `for i in range(cuda.grid(1), count, cuda.gridsize(1))`",
            cpp="a loop `for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)`",
        )
        yield _Problem(
            f"A cooperative grid of {blocks:,} blocks cannot launch: its blocks wait for each other, so all must "
            f"run at once, and {gpu.name} holds {most:,}.",
            f"Launch {most:,} blocks or fewer, and put the work before and after each grid-wide sync in {loop} of its own.",
        )


def _is_other_block(execution: Execution, required: tuple[int, ...]) -> bool:
    """A bare number of threads says nothing of their shape."""
    evidence = execution.evidence
    is_number = evidence.launch is None and evidence.block == (evidence.threads, 1, 1)
    return evidence.threads != evidence.block_bound if is_number else evidence.block != required


def _shape(execution: Execution) -> Iterator[_Problem]:
    if not (launch := execution.evidence.launch):
        return
    axes = [("block", "z", launch.block[2], hardware.MAX_BLOCK_Z)]
    axes += [("grid", *axis) for axis in zip("xyz", launch.grid, MAX_GRID, strict=True)]
    for name, axis, size, limit in axes:
        if size > limit:
            problem = f"The {name}'s {axis} size of {size:,} cannot launch: the most is {limit:,}."
            yield _Problem(problem, "Spread it over other axes, and work out the index from those.")
    kernel = execution.kernel
    cluster = kernel.directive("reqnctapercluster") if kernel else None
    # Triton's grid, like that of a kernel with .blocksareclusters, counts whole clusters.
    counts_blocks = kernel and kernel.directive("blocksareclusters") is None and not execution.evidence.ttir
    if (
        cluster
        and counts_blocks
        and any(n % size for n, size in zip(launch.grid, cluster, strict=False) if size)
    ):
        problem = (
            f"A grid of {dims_text(launch.grid)} blocks cannot launch in clusters of {dims_text(cluster)}."
        )
        yield _Problem(
            problem,
            "Round each of its sizes up to a multiple of the cluster's, and end the blocks past the old ones.",
        )


def _lds(execution: Execution) -> Iterator[_Problem]:
    evidence = execution.evidence
    taken, allowed = evidence.stated.get("lds") or 0, hardware.most_lds(evidence.origin.arch or "")
    if taken > allowed:
        problem = (
            f"it takes {taken:,} bytes of LDS (shared memory), and {evidence.origin.arch} allows {allowed:,}"
        )
        yield _Problem(f"A workgroup cannot launch: {problem}.", less_shared_memory(execution, allowed))
