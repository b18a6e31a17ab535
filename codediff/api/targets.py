"""Whatever a user gives as a target, as a job."""

import inspect
import os
from dataclasses import dataclass, replace
from typing import Any

from codediff.frontends.sources import open_source
from codediff.model.errors import Error
from codediff.model.job import Call, Job
from codediff.pipeline.compilation import Compilation
from codediff.results.base import Result


@dataclass(frozen=True, eq=False, repr=False)
class Recording(Call):
    """A call that is written down and never made."""

    def __getitem__(self, config: Any) -> "Recording":
        return replace(self, config=config)

    def __call__(self, /, *args: Any, **kwargs: Any) -> "Recording":
        return replace(self, args=args, kwargs=kwargs)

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
    if type(kernel).__name__ == "ForAll":  # without a block size, the driver chooses one at launch
        block = kernel.thread_per_block
        config = (max(1, -(-kernel.ntasks // block)), block, 0, kernel.sharedmem) if block else None
        return Recording(kernel.dispatcher, config)
    return Recording(kernel)


def job_for(target: Any, language: str | None) -> Job:
    compilation = getattr(target, "_compilation", None)
    if isinstance(compilation, Compilation):  # an earlier result
        return replace(compilation.job, opened=compilation.original)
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
    if isinstance(recorded.function, str | os.PathLike):
        recorded = replace(recorded, function=open_source(recorded.function, language))
    elif inspect.ismethod(method := recorded.function):
        args = None if recorded.args is None else (method.__self__, *recorded.args)
        recorded = replace(recorded, function=method.__func__, args=args)
    return Job(recorded)
