"""What a search needs of a GPU. A test stands in for one by replacing `on_gpu`."""

from collections.abc import Callable, Sequence
from typing import Protocol

from codediff.gpu.messages import Outcome, Samples, Setup
from codediff.gpu.session import measuring_arch, open_session
from codediff.gpu.workload import Binary
from codediff.pipeline import launching
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring
from codediff.toolchain.device import check_runs_on, require_gpu
from codediff.tuning.state import Record


class Evaluator(Protocol):
    """Checks and times binaries beside one baseline, on one set of arguments."""

    def setup(self) -> Setup: ...

    def race(self, binary: Binary, bar: float) -> Outcome:
        """Check one, and time it: briefly, if its ratio is clearly over `bar`."""

    def compare(self, binaries: Sequence[Binary]) -> Samples:
        """Time the baseline and these afresh, in turns. It raises `Fault` if one takes the worker down."""

    def close(self) -> None: ...


def on_gpu(compilation: Compilation, how: Measuring) -> Callable[[], Evaluator]:
    """Copy the arguments now, and return what starts a worker on them. An Error says why none can."""
    arch = compilation.module.arch
    check_runs_on(arch, measuring_arch(how.gpu_executor, compilation.job.device) or require_gpu())
    workload, (baseline,) = launching.workload_of([compilation], how), launching.binaries_of([compilation])
    return lambda: open_session(workload, baseline, arch, how.gpu_executor)


def binary_of(record: Record) -> Binary:
    build = record.build
    assert build is not None and build.cubin is not None
    more = build.reshape.parameters(record.launch) if build.reshape and record.launch else ()
    return Binary(build.cubin, build.entry, launch=record.real_launch, more_parameters=more)
