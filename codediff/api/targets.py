"""Whatever a user gives as a target, as a job."""

import inspect
import logging
import os
from dataclasses import dataclass, replace
from typing import Any

from codediff.frontends.common.forall import ForAll, largest_block
from codediff.frontends.cupy.raw import is_raw
from codediff.frontends.files.sources import open_source
from codediff.frontends.numba.gpu import ufuncs
from codediff.model.errors import Error, whole_number
from codediff.model.job import Call, Job
from codediff.pipeline.compilation import Compilation
from codediff.programs.records import CapturedKernel
from codediff.results.base import Result
from codediff.results.capture import Capture
from codediff.toolchain.cubin import Cubin


@dataclass(frozen=True, eq=False, repr=False)
class Recording(Call):
    """A call that is written down and never made."""

    def __getitem__(self, config: Any) -> "Recording":
        return replace(self, config=config)

    def __call__(self, /, *args: Any, **kwargs: Any) -> "Recording":
        return Recording(self.function, self.config, args, kwargs)

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> "Recording":
        """As Numba's: without `tpb`, the block is the largest that the compiled kernel allows."""
        tasks = ForAll(whole_number("forall's number of tasks", ntasks, 0), sharedmem)
        return self[tasks.config(whole_number("tpb", tpb, 1)) if tpb else tasks]

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"call({name}){'' if self.config is None else f'[{self.config!r}]'}{'' if self.args is None else '(...)'}"

    __iter__ = None  # else Python would iterate it through __getitem__, for ever


def call(kernel: Any) -> Recording:
    """Record a call without making it: `call(kernel)[grid, block](x, y)`. The `[...]` is optional."""
    if isinstance(kernel, Recording):
        return kernel
    if type(kernel).__name__ == "_LaunchConfiguration":  # Numba's kernel[grid, block]
        return Recording(kernel.dispatcher, (kernel.griddim, kernel.blockdim, 0, kernel.sharedmem))
    if type(kernel).__name__ == "ForAll":  # Numba's kernel.forall(n)
        return Recording(kernel.dispatcher).forall(
            kernel.ntasks, kernel.thread_per_block, 0, kernel.sharedmem
        )
    if isinstance(kernel, CapturedKernel):
        return Recording(**vars(kernel._call if isinstance(kernel._call, Call) else kernel._call()))
    return Recording(kernel)


def job_for(target: Any, language: str | None) -> Job:
    compilation = getattr(target, "_compilation", None)
    if isinstance(compilation, Compilation):  # an earlier result
        return replace(compilation.job, opened=compilation.original)
    if isinstance(target, Capture):
        names = ", ".join(dict.fromkeys(kernel.name for kernel in target)) or "none"
        raise Error(
            "A capture is not one kernel, so it cannot be a target here.",
            f'Give one of its kernels, as in run["name"] or run[0]. It has: {names}.',
        )
    if isinstance(target, Result) or target is None:
        raise Error(
            f"{'None' if target is None else f'A {type(target).__name__}'} is not one kernel, so it "
            "cannot be a target.",
            "Give a call, a path, or one side of a result, such as diff.left. A kernel that was really "
            "launched returns None: record it with call(kernel)[grid, block](...).",
        )
    recorded = call(target)
    if type(recorded.function).__name__ == "TunedKernel":
        raise Error("tuning.kernel can only be launched.", "Give tuning.recommended, which is the same code.")
    if ufuncs.is_ufunc(recorded.function):
        return Job(ufuncs.launch_of(recorded))
    if is_raw(recorded.function) and recorded.function.file_path and not hasattr(recorded.function, "name"):
        # a RawModule that was loaded from a file
        recorded = replace(recorded, function=recorded.function.file_path)
    if isinstance(recorded.function, str | os.PathLike):
        recorded = replace(recorded, function=open_source(recorded.function, language))
    elif inspect.ismethod(method := recorded.function):
        args = None if recorded.args is None else (method.__self__, *recorded.args)
        recorded = replace(recorded, function=method.__func__, args=args)
    return Job(recorded)


def with_forall_block(job: Job) -> Job:
    """`forall` takes its block from the kernel as its own compiler builds it, whatever is done to it later."""
    tasks = job.call.config
    if not isinstance(tasks, ForAll):
        return job
    plain = Job(replace(job.call, config=(1, 1)), job.arch, "cuda", job.frontend, overrides=job.overrides)
    try:
        build = Compilation(plain).build()
        config = tasks.config(largest_block(Cubin(build.cubin or b""), build.entry))
    except Error as error:  # the stages before the failure can still be shown, and later ones raise it again
        logging.getLogger("codediff").debug("forall has no block: %s", error.cause)
        config = None
    return replace(job, call=replace(job.call, config=config))
