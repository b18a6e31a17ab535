"""Has one kernel's launches go the quick way and past a watcher, with no hook on any other kernel.

The kernel stays the object that `cuda.jit` made, so all else about it works as before.
"""

import types
from collections.abc import Callable
from typing import Any

from codediff.frontends.interception import Watcher


def is_kernel(value: Any) -> bool:
    return type(value).__name__ in ("CUDADispatcher", "MLIRDispatcher")


def is_simulated(value: Any) -> bool:
    return type(value).__name__ == "FakeCUDAKernel"


def watch(kernel: Any, watcher: Watcher, steps_aside: Callable[[], bool]) -> None:
    """While `steps_aside()`, its launches go the way of all other kernels'."""
    if type(kernel).__name__ == "MLIRDispatcher":
        from codediff.frontends.numba.mlir.interception import watch_kernel
    else:
        from codediff.frontends.numba.gpu.launch.quick_hooks import watch_kernel
    watch_kernel(kernel, watcher, steps_aside)


def reduce(value: Any) -> Any:
    """For pickling a dispatcher that another process compiles afresh; None for any other value.

    Numba's own pickling forgets a device function's declared signatures, which decide its conversions.
    """
    if type(value).__name__ != "CUDADispatcher":
        return None
    is_declared = value.targetoptions.get("device") and not value._can_compile
    return _dispatcher, (value.py_func, value.targetoptions, value.nopython_signatures if is_declared else ())


def _dispatcher(function: Any, options: dict[str, Any], declared: list[Any]) -> Any:
    """Compiling the signatures would need a context on the GPU, and the front end only reads them."""
    from numba.cuda.dispatcher import CUDADispatcher

    dispatcher = CUDADispatcher(function, options)
    for signature in declared:
        dispatcher.overloads[signature.args] = types.SimpleNamespace(
            signature=signature, objectmode=False, entry_point=None
        )
    dispatcher._can_compile = not declared
    return dispatcher
