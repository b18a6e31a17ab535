"""Finds the front end for a job: this package's modules, and other packages' entry points."""

import functools
import importlib
import importlib.metadata
import inspect
import warnings

from codediff.frontends.base import Frontend
from codediff.frontends.common.host_functions import how_to_capture
from codediff.model.errors import Error, unknown
from codediff.model.job import Job, SourceFile

ENTRY_POINT_GROUP = "codediff.frontends"
# The first that accepts a job gets it. Numba's two come last, as they take any function, and `wp.launch` is one.
_MODULES = (
    "cuda_cpp.frontend", "cupy.frontend", "cute.frontend", "cutile.frontend", "files.frontend", "files.text_files",
    "helion", "torch.inductor", "numba.mlir.frontend", "opencl", "slang", "triton.frontend", "warp.frontend",
    "numba.cpu.frontend", "numba.gpu.frontend",
)  # fmt: skip
_WITH_QUICK_LAUNCHES = ("numba.mlir.frontend", "numba.gpu.frontend")


@functools.cache
def frontends() -> tuple[type[Frontend], ...]:
    """Every front end, other packages' first."""
    found: list[type[Frontend]] = []
    for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            found.append(point.load())
        except Exception as error:  # one broken package must not take the others down
            warnings.warn(f"The codediff front end {point.value} did not load: {error}", stacklevel=2)
    return (*found, *map(_built_in, _MODULES))


def with_quick_launches() -> tuple[type[Frontend], ...]:
    """The front ends whose untuned kernels `apply` can serve. A program need not wait for the others' imports."""
    return tuple(map(_built_in, _WITH_QUICK_LAUNCHES))


def frontend_named(name: str) -> type[Frontend]:
    for frontend in frontends():
        if frontend.id == name:
            return frontend
    raise unknown("front end", name, (frontend.id for frontend in frontends()))


def frontend_for(job: Job) -> type[Frontend]:
    if job.frontend:
        chosen = frontend_named(job.frontend)
        target = getattr(job.call.function, "py_func", job.call.function)
        if not chosen.accepts(job) and not (chosen.id.startswith("numba_") and inspect.isfunction(target)):
            raise Error(f"The front end {chosen.id} cannot compile this target.", "Leave frontend out.")
        return chosen
    for frontend in frontends():
        if frontend.accepts(job):
            return frontend
    target = job.call.function
    if isinstance(target, SourceFile):
        raise Error(
            f"codediff does not read {target.language!r} files such as {target.path}.",
            "Give a .ptx, .cubin, .sass, .cu, .cl or .slang file, or name its language with language=.",
        )
    raise Error(
        f"codediff cannot compile an object of type {type(target).__name__}.",
        "Give a call of a kernel or function, such as kernel[grid, block](x, y), or the path of a file."
        + (f" If it launches kernels, {how_to_capture('it')}" if callable(target) else ""),
    )


def _built_in(module: str) -> type[Frontend]:
    frontend: type[Frontend] = importlib.import_module(f"codediff.frontends.{module}").FRONTEND
    return frontend
