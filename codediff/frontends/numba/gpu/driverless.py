"""Lets `@cuda.jit("void(float32[::1])")` and `@vectorize` be defined on a machine with no driver.

An explicit signature makes Numba compile and load the kernel at once. With no GPU it is compiled for
the default architecture and not loaded; launching it still fails with Numba's own message.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

from codediff.support.imports import when_imported
from codediff.toolchain.device import DEFAULT_ARCH, capability, gpu_arch


@functools.cache
def install() -> None:
    """Patch Numba now or, if it is not loaded, when it is. The driver is not asked until a kernel is defined."""
    when_imported("numba.cuda", _patch)


def _patch() -> None:
    from numba.cuda import codegen, dispatcher

    cc = capability(DEFAULT_ARCH)
    _without_gpu(dispatcher, "get_current_device", lambda: types.SimpleNamespace(compute_capability=cc))
    _without_gpu(dispatcher._Kernel, "bind", lambda _: None)
    _without_gpu(
        dispatcher.CUDADispatcher, "enable_caching", lambda _: None
    )  # its key holds the GPU's version
    _without_gpu(codegen.CUDACodeLibrary, "_ensure_cc", lambda _, chosen: chosen or (*cc, "a"))


def _without_gpu(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    real = getattr(owner, name)
    setattr(owner, name, lambda *args: (real if gpu_arch() else replacement)(*args))
