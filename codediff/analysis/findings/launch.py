"""A launch that the driver would refuse."""

from collections.abc import Iterator
from typing import Any

from codediff.analysis import occupancy as hardware
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, register_cap
from codediff.model.geometry import MAX_GRID, dims_text

_WITHOUT_OPTING_IN = 48 * 1024  # bytes of shared memory; Numba never asks the driver for more
_LESS_IN_TRITON = "Use smaller tiles, or a lower num_stages"

_Problem = tuple[str, dict[str, Any] | None]


def find(execution: Execution) -> Iterator[Finding]:
    problems = (*_block(execution), *_shape(execution)) if execution.evidence.is_cuda else _lds(execution)
    for message, fix in problems:
        yield Finding("launch", message, execution.first_source, fix, weight=2)


def _block(execution: Execution) -> Iterator[_Problem]:
    evidence, fix = execution.evidence, None
    threads, filled, arch = evidence.threads or 0, evidence.occupancy(), evidence.origin.arch or ""
    is_triton = evidence.ttir is not None
    required = execution.kernel and execution.kernel.directive("reqntid")
    taken = f"it takes {evidence.shared:,} bytes of shared memory"
    if required and evidence.block and _is_other_block(execution, (*required, 1, 1)[:3]):
        problem = f"its .reqntid asks for exactly {dims_text(required)}. Launch it with that block"
    elif evidence.block_bound and threads > evidence.block_bound:
        problem = f"its launch bounds allow {evidence.block_bound}. Use a smaller block"
    elif threads > hardware.MAX_THREADS:
        problem = f"the most is 1,024. Use {'a lower num_warps' if is_triton else 'a smaller block'}"
    elif filled and filled.blocks == 0 and filled.limit == "registers":
        remedy = (
            "a lower num_warps" if is_triton else f"a smaller block, or max_registers={filled.next_registers}"
        )
        problem = (
            f"at {evidence.resources.registers} registers each, they do not fit the multiprocessor's 65,536. "
            f"Use {remedy}"
        )
        fix = register_cap(filled.next_registers)
    elif filled and filled.blocks == 0:
        remedy = _LESS_IN_TRITON if is_triton else "Use less"
        problem = f"{taken}, and {arch} allows {hardware.shared_for(arch, 1):,}. {remedy}"
    elif evidence.frontend == "numba_cuda" and threads and evidence.shared > _WITHOUT_OPTING_IN:
        problem = f"{taken}, and Numba launches with at most {_WITHOUT_OPTING_IN:,} (48 KB). Use less"
    else:
        return
    yield f"A block of {threads:,} threads cannot launch: {problem}.", fix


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
            yield f"{problem} Spread it over other axes.", None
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
        yield f"{problem} Round each of its sizes up to a multiple of the cluster's.", None


def _lds(execution: Execution) -> Iterator[_Problem]:
    evidence = execution.evidence
    taken, allowed = evidence.stated.get("lds") or 0, hardware.most_lds(evidence.origin.arch or "")
    if taken > allowed:
        problem = (
            f"it takes {taken:,} bytes of LDS (shared memory), and {evidence.origin.arch} allows {allowed:,}"
        )
        yield (
            f"A workgroup cannot launch: {problem}. {_LESS_IN_TRITON if evidence.ttir else 'Use less'}.",
            None,
        )
