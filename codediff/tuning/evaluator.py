"""What a search needs of a GPU. A test stands in for one by replacing `on_gpu`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from codediff.gpu.messages import Agreement, Outcome, Samples, Setup
from codediff.gpu.session import measuring_arch, open_session
from codediff.gpu.tracing import Mode
from codediff.gpu.workload import Binary, Input, Workload
from codediff.model.artifact import Artifact
from codediff.model.geometry import Launch
from codediff.model.recipe import Recipe
from codediff.pipeline import launching
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring
from codediff.toolchain.device import check_runs_on, require_gpu
from codediff.tuning.state import Record


class Evaluator(Protocol):
    """Checks and times binaries beside one baseline, on one set of arguments."""

    @property
    def workload(self) -> Workload: ...

    def setup(self) -> Setup: ...

    def measure(self, binary: Binary, bar: float) -> Outcome:
        """Check one, and time it: briefly, if its ratio is clearly over `bar`."""

    def compare(self, binaries: Sequence[Binary], seconds: float = 2.0) -> Samples:
        """Time the baseline and these afresh, in turns. It raises `Fault` if one takes the worker down."""

    def trace(self, arguments: Input, traced: Binary, mode: Mode) -> int:
        """A bit for each probe that an instrumented binary reaches; 0 unless it runs cleanly."""

    def verify(self, arguments: Input, binary: Binary, own: Binary, traced: Binary | None) -> Agreement:
        """Compare a binary with the user's `own` on one input."""

    def close(self) -> None: ...


def on_gpu(
    compilation: Compilation, how: Measuring, baseline: Artifact, is_busy: bool = False
) -> Callable[[], Evaluator]:
    """Copy the call's arguments now, and return what starts a worker on them. An Error says why none can.

    `is_busy` says that a program is running on the GPU.
    """
    arch = compilation.module.arch
    check_runs_on(arch, measuring_arch(how.gpu_executor, compilation.job.device) or require_gpu())
    workload = replace(launching.workload_of([compilation.varied(recipe=Recipe())], how), is_gpu_busy=is_busy)
    return lambda: open_session(
        workload, binary_for(baseline, workload.plans[0].launch), arch, how.gpu_executor
    )


def binary_of(record: Record) -> Binary:
    build = record.build
    assert build is not None and build.cubin is not None
    more = build.reshape.parameters(record.launch) if build.reshape and record.launch else ()
    return Binary(build.cubin, build.entry, launch=record.real_launch, more_parameters=more)


def binary_for(artifact: Artifact, asked: Launch) -> Binary:
    launch, more = artifact.launched_as(asked)
    return Binary(artifact.cubin, artifact.entry, launch=launch, more_parameters=more)
