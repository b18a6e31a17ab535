"""Lets `@cuda.jit("void(float32[::1])")` be defined on a machine with no driver.

An explicit signature makes Numba compile and load the kernel at once. With no GPU it is compiled for
the default architecture and not loaded; launching it still fails with Numba's own message.
"""

import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Sequence
from typing import Any

from codediff.toolchain.device import DEFAULT_ARCH, capability, gpu_arch

_DISPATCHER = "numba.cuda.dispatcher"


def install() -> None:
    """Patch Numba now or, if it is not loaded, when it is."""
    if _DISPATCHER in sys.modules:
        _patch(sys.modules[_DISPATCHER])
    elif not any(type(finder).__name__ == _AfterImport.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterImport())


def _patch(dispatcher: Any) -> None:
    if gpu_arch() is not None or hasattr(dispatcher, "_codediff_driverless"):
        return
    dispatcher._codediff_driverless = True
    cc = capability(DEFAULT_ARCH)
    dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=cc)
    dispatcher._Kernel.bind = lambda self: None
    from numba.cuda.codegen import CUDACodeLibrary

    CUDACodeLibrary._ensure_cc = lambda self, chosen: chosen or (*cc, "a")


class _AfterImport(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != _DISPATCHER:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_patch(module: types.ModuleType) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_then_patch  # type: ignore[method-assign]
        return spec
