"""From compilations to what a worker can run."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from codediff.frontends.common.variables import variables_of
from codediff.gpu import jit, workload
from codediff.gpu.messages import Fault, Samples
from codediff.gpu.session import open_session
from codediff.gpu.workload import Binary, Workload
from codediff.model.errors import Error, amount
from codediff.model.launch import KernelCall
from codediff.pipeline.compilation import Compilation
from codediff.toolchain.device import gpu_count


@dataclass
class Measuring:
    """How to check and to time, and where."""

    rtol: float | None = None
    atol: float | None = None
    reference: Any = None
    flush_l2: bool = True
    gpu_executor: Executor | None = None

    def __post_init__(self) -> None:
        self.rtol = None if self.rtol is None else amount("rtol", self.rtol)
        self.atol = None if self.atol is None else amount("atol", self.atol)
        self.gpu_executor = as_executor("gpu_executor", self.gpu_executor)


def as_executor(name: str, value: Any) -> Executor | None:
    value = value.get_executor() if hasattr(value, "get_executor") else value  # a Dask client
    if value is not None and not hasattr(value, "submit"):
        raise Error(
            f"{name} is a {type(value).__name__}.", "Give a concurrent.futures.Executor or a Dask client."
        )
    executor: Executor | None = value
    return executor


def workload_of(compilations: Sequence[Compilation], how: Measuring) -> Workload:
    for compilation in compilations:
        if lack := compilation.job.call.lacks_values:
            raise Error(f"{compilation.frontend.name} cannot be run. {lack.cause}", lack.fix)
    calls = [_with_variables(compilation) for compilation in compilations]
    copied = workload.snapshot(calls, compilations[0].job.device)
    copied = replace(copied, rtol=how.rtol, atol=how.atol, flush_l2=how.flush_l2)
    if how.reference is None:
        return copied
    return workload.with_reference(copied, how.reference, compilations[0].job.call, calls[0])


def _with_variables(compilation: Compilation) -> KernelCall:
    """The call, with where the user's program keeps the module's data."""
    call, frontend, cubin = compilation.kernel_call(), compilation.original, compilation.build().cubin
    variables = variables_of(compilation.module, cubin)
    if any(variable.is_global_name for variable in variables) and gpu_count():
        interface = frontend.interface()
        if interface.live is not None and interface.frontend == frontend.id:
            address_of = frontend.launcher(interface).address_of
            variables = [
                replace(v, address=address_of(v.name)) if v.is_global_name and not v.holds_addresses else v
                for v in variables
            ]
    return replace(call, variables=tuple(variables))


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
