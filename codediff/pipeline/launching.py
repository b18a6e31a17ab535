"""From compilations to what a worker can run."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from codediff.gpu import jit, workload
from codediff.gpu.messages import Fault, Samples
from codediff.gpu.session import open_session
from codediff.gpu.workload import Binary, Workload
from codediff.model.errors import Error
from codediff.pipeline.compilation import Compilation


@dataclass(frozen=True)
class Measuring:
    """How to check and to time, and where."""

    rtol: float | None = None
    atol: float | None = None
    reference: Any = None
    flush_l2: bool = True
    gpu_executor: Executor | None = None


def workload_of(compilations: Sequence[Compilation], how: Measuring) -> Workload:
    for compilation in compilations:
        if lack := compilation.job.call.lacks_values:
            raise Error(f"{compilation.frontend.name} cannot be run. {lack.cause}", lack.fix)
    calls = [compilation.kernel_call() for compilation in compilations]
    copied = replace(workload.snapshot(calls), rtol=how.rtol, atol=how.atol, flush_l2=how.flush_l2)
    if how.reference is None:
        return copied
    return workload.with_reference(copied, how.reference, compilations[0].job.call, calls[0])


def binaries_of(compilations: Sequence[Compilation]) -> list[Binary]:
    return [jit.binary_of(side.build(), side.module, plan) for plan, side in enumerate(compilations)]


def time_in_turns(compilations: Sequence[Compilation], how: Measuring) -> Samples:
    """The first is the baseline."""
    copied = workload_of(compilations, how)
    first, *others = binaries_of(compilations)
    try:
        with open_session(copied, first, compilations[0].module.arch, how.gpu_executor) as session:
            return session.compare(others, like_baseline=False)
    except Fault as fault:
        raise Error(
            f"A kernel could not be timed: {fault}.", "Check its launch shape and its indices."
        ) from None
