"""Shows CuPy's launches and copies to a watcher: the user's kernels, and those behind `a + b` and `a.sum()`."""

import contextlib
import functools
import operator
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from codediff.frontends.cupy.extension_types import calls_through
from codediff.frontends.interception import Copy, Launched, Seen, Watcher, is_pinned, swapped, watched
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.toolchain.device import gpu_count, surely_has_no_gpu

_MOST_KEYS = 1000
_SERVING_SECONDS = 4e-6  # for a RawKernel
_PLANNING_SECONDS = 300e-6  # to serve a generated kernel, its C++ is written again at each launch
_BUILT_IN = Error(
    "It is one of CuPy's own operations, which can be inspected, but neither timed alone nor replaced.",
    "To tune it, write it as a cupy.ElementwiseKernel or a cupy.ReductionKernel.",
)
_RAW_DEFINITION = operator.attrgetter(
    "code", "name", "options", "file_path", "backend", "enable_cooperative_groups"
)


class _Thread(threading.local):
    programs: list[tuple[str, tuple[str, ...]]] | None = None  # gets the code and options of each compile


_thread = _Thread()


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    import cupy
    from cupy._core import _cub_reduction, _reduction

    with contextlib.ExitStack() as stack:
        if watcher.captures and surely_has_no_gpu():
            from codediff.frontends.cupy import absent_gpu

            stack.enter_context(absent_gpu.standing_in())
        stack.enter_context(calls_through(cupy.RawKernel, functools.partial(_raw, watcher)))
        for kind in (cupy.ElementwiseKernel, cupy.ReductionKernel):
            stack.enter_context(calls_through(kind, functools.partial(_generated, watcher)))
        if watcher.captures:
            for kind in () if surely_has_no_gpu() else (cupy.ufunc, _reduction._SimpleReductionKernel):
                stack.enter_context(calls_through(kind, functools.partial(_built_in, watcher)))
            changes: list[tuple[Any, str, Callable[..., Any]]] = [
                (cupy.cuda.compiler, "_compile_module_with_cache", functools.partial(_compile, watcher)),
                (_reduction, "_SimpleReductionKernel_get_cached_function", _unless_remembered),
                (_cub_reduction, "_SimpleCubReductionKernel_get_cached_function", _unless_remembered),
                (cupy._core, "array", functools.partial(_array, watcher)),
                (cupy.ndarray, "get", functools.partial(_get, watcher)),
                (cupy.ndarray, "set", functools.partial(_set, watcher)),
            ]
            for owner, name, change in changes:
                stack.enter_context(swapped(owner, name, _wrapping(getattr(owner, name), change)))
        yield


def _wrapping(real: Any, change: Callable[..., Any]) -> Any:
    @functools.wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return change(real, *args, **kwargs)

    vars(wrapper)["__wrapped__"] = getattr(real, "__wrapped__", real)  # what bypasses CuPy's memo still does
    return wrapper


def _raw(watcher: Watcher, real: Any) -> Any:
    keys: dict[Any, object] = {}
    by_definition: dict[Any, object] = {}
    launch = real

    def key_of(kernel: Any) -> object:
        """Programs often make their kernels anew for each launch."""
        nonlocal launch
        if watcher.captures and not keys and not gpu_count():
            launch = _nothing
        if len(keys) >= _MOST_KEYS:
            keys.clear()
        return keys.setdefault(kernel, by_definition.setdefault(_RAW_DEFINITION(kernel), object()))

    def call(kernel: Any, grid: Any, block: Any, args: Any, **kwargs: Any) -> Any:
        route = watcher.routes.get(keys.get(kernel))
        if route is None or kwargs:
            return watch(kernel, grid, block, args, **kwargs)
        return None if route.serve((grid, block), args) else real(kernel, grid, block, args)

    def read(kernel: Any, grid: Any, block: Any, args: Any, **kwargs: Any) -> Seen | None:
        def describe() -> Launched:
            shared = {name: value for name, value in kwargs.items() if name == "shared_mem"}
            target = Call(kernel, None, (grid, block, tuple(args)), shared)
            return Launched(
                kernel.name, _signature(args), target, _stream(kwargs), compiled=kernel, cost=_SERVING_SECONDS
            )

        if kwargs.keys() - {"stream", "shared_mem"}:
            return None
        return Seen(
            keys.get(kernel) or key_of(kernel),
            grid[0] if grid else 1,
            describe,
            lambda: launch(kernel, grid, block, args, **kwargs),
            lambda tuned: tuned.attempt(
                (grid, block, kwargs.get("stream"), kwargs.get("shared_mem") or 0), args, {}
            ),
        )

    watch = watched(watcher, real, read)
    return call


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _generated(watcher: Watcher, real: Any) -> Any:
    def call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        kinds, size = _kinds(args, kwargs)
        if not size:
            return real(kernel, *args, **kwargs)
        key = _definition(kernel), kinds
        results: list[Any] = []

        def describe() -> Launched:
            own = {name: value for name, value in kwargs.items() if name != "stream"}
            target, stream = Call(kernel, None, args, own), _stream(kwargs)
            return Launched(
                kernel.name, _signature(args), target, stream, compiled=kernel, cost=_PLANNING_SECONDS
            )

        def attempt(tuned: Any) -> str | None:
            from codediff.frontends.cupy import launcher, planning

            try:
                plan = planning.plan(kernel, args, kwargs, on_gpu=True)
            except (Error, *launcher.REFUSALS) as error:
                return f"The call is not understood: {error}"
            results.append(launcher.returned(kernel, plan))
            return tuned.attempt(plan, args, kwargs)  # type: ignore[no-any-return]

        watcher.launch(key, size, describe, lambda: results.append(real(kernel, *args, **kwargs)), attempt)
        return results[-1]

    return call


def _definition(kernel: Any) -> tuple[Any, ...]:
    """Equal for kernels that were made alike. CuPy shares the parameters of equal declarations."""
    if hasattr(kernel, "operation"):
        code = kernel.operation, kernel.reduce_dims, repr(kernel.kwargs)
    else:
        code = kernel.map_expr + kernel.reduce_expr + kernel.post_map_expr, kernel.identity, kernel.options
    return kernel.name, kernel.preamble, id(kernel.in_params), id(kernel.out_params), code


def _built_in(watcher: Watcher, real: Any) -> Any:
    """These have no call that can be compiled again, so the C++ that their first launch compiles is the target."""
    compiles: dict[Any, list[tuple[str, tuple[str, ...]]]] = {}

    def call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        def describe() -> Launched:
            target = functools.partial(_last_compiled, kernel, compiles.setdefault(key, []))
            return Launched(kernel.name, _signature(args), target, _stream(kwargs))

        def run() -> Any:
            if compiles.get(key, True):
                return real(kernel, *args, **kwargs)
            getattr(kernel, "_kernel_memo", {}).clear()  # CuPy then reads the binary from its cache on disk
            _thread.programs = compiles[key]
            try:
                return real(kernel, *args, **kwargs)
            finally:
                _thread.programs = None

        kinds, size = _kinds(args, kwargs)
        key = (
            kernel,
            kinds,
            None if hasattr(kernel, "_kernel_memo") else repr(args[1:3]),
        )  # a reduction's axis and type
        return watcher.launch(key, size, describe, run) if size else real(kernel, *args, **kwargs)

    return call


def _last_compiled(kernel: Any, programs: list[tuple[str, tuple[str, ...]]]) -> Call:
    """Copies of arguments come before a ufunc's own kernel, and the second pass after a reduction's."""
    named = [(re.findall(r"__global__\s+void\s+(\w+)", code), code, options) for code, options in programs]
    for names, code, options in reversed(named):
        if names and not names[-1].endswith("pass2"):
            return Call(sys.modules["cupy"].RawKernel(code, names[-1], options), lacks_values=_BUILT_IN)
    return Call(kernel, lacks_values=_BUILT_IN)


def _compile(watcher: Watcher, real: Any, source: str, options: Any = (), **more: Any) -> Any:
    if _thread.programs is not None:
        _thread.programs.append((source, tuple(options)))
    with watcher.compiling():
        return real(source, options, **more)


def _unless_remembered(real: Any, *args: Any, **kwargs: Any) -> Any:
    return (real if _thread.programs is None else real.__wrapped__)(*args, **kwargs)


def _kinds(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], int]:
    """What CuPy compiles other code for, and the most elements in an array. Under `cupy.fuse` there is none."""
    array, size = sys.modules["cupy"].ndarray, kwargs.get("size", 0)
    kinds: list[Any] = [repr(kwargs.get("axis")), kwargs.get("dtype")] if kwargs else []
    for value in args:
        if isinstance(value, array):
            kinds.append((value.dtype, value.ndim, value._c_contiguous))
            size = max(size, value.size)
        else:
            kinds.append(type(value))
    return tuple(kinds), size


def _signature(args: Any) -> str:
    return ", ".join(
        f"{value.dtype}[{', '.join(':' * value.ndim)}]" if getattr(value, "ndim", 0) else type(value).__name__
        for value in args
        if value is not None
    )


def _stream(kwargs: dict[str, Any]) -> int:
    if not gpu_count():
        return 0
    return int((kwargs.get("stream") or sys.modules["cupy"].cuda.get_current_stream()).ptr)


def _array(watcher: Watcher, real: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(real, source, *args, **kwargs)
    if not isinstance(source, np.ndarray):
        return run()
    stream = _stream({})
    return watcher.transfer(Copy("host_to_device", source.nbytes, _is_pinned(source), stream), run)


def _set(watcher: Watcher, real: Any, array: Any, arr: Any, stream: Any = None) -> Any:
    run = functools.partial(real, array, arr, stream)
    return watcher.transfer(
        Copy("host_to_device", array.nbytes, _is_pinned(arr), _stream({"stream": stream})), run
    )


def _get(watcher: Watcher, real: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    given = {**dict(zip(("stream", "order", "out"), args, strict=False)), **kwargs}
    run = functools.partial(real, array, *args, **kwargs)
    return watcher.transfer(
        Copy("device_to_host", array.nbytes, _is_pinned(given.get("out")), _stream(given)), run
    )


def _is_pinned(array: Any) -> bool:
    return isinstance(array, np.ndarray) and gpu_count() > 0 and is_pinned(array.ctypes.data)
