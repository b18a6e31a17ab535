"""Shows a watcher the Numba kernels whose PTX a library loads into a CuPy module, to avoid Numba's launcher."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from codediff.frontends.cupy.extension_types import calls_through
from codediff.frontends.interception import Seen, Watcher, watched
from codediff.frontends.launching import reason_for
from codediff.toolchain.device import surely_has_no_gpu
from codediff.toolchain.driver import cu
from codediff.toolchain.symbols import is_numbas

if TYPE_CHECKING:
    from codediff.frontends.numba.gpu.launch.raw_launch import RawLaunches

_MOST_FUNCTIONS = 4096
# By CuPy's function; None if it is not Numba's. A library loads once, so this outlasts a capture.
_functions: "dict[Any, RawLaunches | None]" = {}


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    from cupy.cuda.function import Function, Module

    is_absent, loaded = watcher.captures and surely_has_no_gpu(), dict[Any, bytes]()

    def load(module: Any, cubin: bytes) -> None:
        if b"NumbaEnv" in cubin:
            loaded[module] = cubin
        if not is_absent:
            real_load(module, cubin)

    def get_function(module: Any, name: str) -> Any:
        function = Function.__new__(Function) if is_absent else real_get_function(module, name)
        if module in loaded:
            try:
                with watcher.compiling():
                    _meet(function, name, loaded[module])  # the library's dispatcher may soon be gone
            except Exception as error:
                reason_for(error)
        return function

    def read(
        function: Any, grid: Any, block: Any, args: Any, shared_mem: int = 0, stream: Any = None, **more: Any
    ) -> Seen | None:
        kernel = _functions[function] if function in _functions else _meet(function, None, None)
        if kernel is None or more or not kernel.takes(args):
            return None
        config = grid, block, 0 if is_absent else _handle(stream), shared_mem
        return Seen(
            kernel,
            math.prod(grid),
            lambda: kernel.describe(config, args, is_served=not watcher.captures),
            lambda: launch(function, grid, block, args, shared_mem, stream),
            lambda tuned: kernel.attempt(tuned, config, args),
        )

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        kernel = _functions.get(function, False)
        route = watcher.routes.get(kernel)
        if kernel is None or (route and not (route.tuned or route.is_sampled)):
            if route:
                route.count(route.obstacle)
            return launch(function, *args, **kwargs)
        return watch(function, *args, **kwargs)

    real_load, real_get_function = Module.load, Module.get_function
    launch = (lambda *_, **__: None) if is_absent else Function.__call__
    watch = watched(watcher, launch, read)
    with (
        calls_through(Module, lambda _: load, "load"),
        calls_through(Module, lambda _: get_function, "get_function"),
        calls_through(Function, lambda _: call),
    ):
        yield


def _meet(function: Any, symbol: str | None, ptx: bytes | None) -> "RawLaunches | None":
    """With no `symbol`, the function was loaded before the hooks were there."""
    if len(_functions) >= _MOST_FUNCTIONS:
        _functions.clear()
    _functions[function] = None
    symbol = symbol or str(cu.FuncGetName(function.ptr).decode())
    if is_numbas(symbol) and "numba.cuda" in sys.modules:
        from codediff.frontends.numba.gpu.launch.raw_launch import RawLaunches

        _functions[function] = RawLaunches(
            symbol, ptx.rstrip(b"\0").decode(errors="replace") if ptx else None
        )
    return _functions[function]


def _handle(stream: Any) -> int:
    """CuPy's stream 0 is the legacy one, whose own handle is 1."""
    return int((stream or sys.modules["cupy"].cuda.get_current_stream()).ptr or 1)
