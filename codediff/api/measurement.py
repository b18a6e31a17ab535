"""Time and profile kernels on a GPU."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from codediff.analysis import counters
from codediff.api.options import has_sides, one_side, two_sides
from codediff.gpu import ncu
from codediff.gpu.session import measuring_arch
from codediff.pipeline import launching
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring
from codediff.results.bench import Bench
from codediff.results.profile import Profile
from codediff.toolchain.device import require_gpu

MEASURING_OPTIONS = tuple(field.name for field in dataclasses.fields(Measuring))


def bench(
    target: Any,
    other: Any = None,
    /,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    reference: Any = None,
    flush_l2: bool = True,
    gpu_executor: Executor | None = None,
    **options: Any,
) -> Bench:
    """Time one kernel; or two in turns, and compare their results. The arguments are never written."""
    how = Measuring(rtol, atol, reference, flush_l2, gpu_executor)
    if other is None and not has_sides(options) and options.get("edits") is not None:  # a finding's `fix`
        options["edits_2"] = options.pop("edits")
    sides = _compilations(target, other, with_remote_arch(options, how))
    if how.gpu_executor is None:
        require_gpu()
    return Bench(sides, launching.time_in_turns(sides, how))


def profile(target: Any, other: Any = None, /, **options: Any) -> Profile:
    """Read the hardware's counters for one or two kernels, with Nsight Compute."""
    sides = _compilations(target, other, options)
    require_gpu()
    tool, listings = ncu.find(), [side.document("sass") if side.build().cubin else None for side in sides]
    workload = launching.workload_of(sides, Measuring())
    recordings, report = ncu.record(tool, workload, launching.binaries_of(sides), sides[0].module.arch)
    parts = zip(sides, recordings, listings, strict=True)
    return Profile(
        [counters.read(side.frontend.name, r.metrics, r.instructions, sass) for side, r, sass in parts],
        report,
    )


def with_remote_arch(options: Mapping[str, Any], how: Measuring) -> dict[str, Any]:
    """A laptop compiles for the GPU that will measure."""
    if how.gpu_executor is None or options.get("arch"):
        return dict(options)
    return {**options, "arch": measuring_arch(how.gpu_executor)}


def _compilations(target: Any, other: Any, options: Mapping[str, Any]) -> list[Compilation]:
    if other is None and not has_sides(options):
        return [one_side(target, options, "cuda", MEASURING_OPTIONS).compilation]
    targets = [target] if other is None else [target, other]
    return [
        side.compilation for side in two_sides(targets, options, "cuda", MEASURING_OPTIONS, equalise=False)
    ]
