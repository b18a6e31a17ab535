"""Shows Numba's launches and copies to a watcher. `forall`, ufuncs and `cuda.reduce` all end in the same launch."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from codediff.frontends.interception import (
    Copy,
    Direction,
    Launched,
    Watcher,
    is_pinned,
    swapped,
    while_compiling,
    while_dispatching,
)
from codediff.frontends.numba.gpu.as_compiled import Earlier, remembered
from codediff.frontends.numba.gpu.declared import signature_text
from codediff.frontends.numba.gpu.ufuncs import display_name
from codediff.model.job import Call
from codediff.toolchain.device import gpu_arch

_StandIn = Callable[[], contextlib.AbstractContextManager[None]]
_COPIES: dict[str, Direction] = {"HtoD": "host_to_device", "DtoH": "device_to_host"}
_as_compiled: dict[Any, Earlier] = {}  # each compiled kernel's dispatcher, until the capture ends


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import driver

    if not hasattr(dispatcher, "_Kernel") or dispatcher.config.ENABLE_CUDASIM:
        yield  # the simulator compiles nothing
        return
    with contextlib.ExitStack() as stack:
        launch = watched_launch(dispatcher._Kernel.launch, watcher)
        stack.enter_context(swapped(dispatcher._Kernel, "launch", launch))
        if watcher.captures:
            stack.callback(_as_compiled.clear)
            add_overload = _remembering(dispatcher.CUDADispatcher.add_overload)
            stack.enter_context(swapped(dispatcher.CUDADispatcher, "add_overload", add_overload))
            _time_host_code(watcher, stack)
        else:
            from codediff.frontends.numba.gpu.launch.quick_hooks import launching_quickly

            stack.enter_context(launching_quickly(watcher.route_of))
        watch_driver(driver, watcher, stack, _standing_in)
        yield


def _time_host_code(watcher: Watcher, stack: contextlib.ExitStack) -> None:
    from numba import cuda
    from numba.core.dispatcher import Dispatcher
    from numba.cuda import dispatcher

    from codediff.frontends.numba.gpu.launch import rehearsal

    for compiler in (dispatcher.CUDADispatcher, Dispatcher):
        stack.enter_context(while_compiling(watcher, compiler, "compile"))
    for launcher in (dispatcher._LaunchConfiguration, dispatcher.ForAll):
        stack.enter_context(while_dispatching(watcher, launcher, "__call__"))
    stack.enter_context(while_dispatching(watcher, cuda, "as_cuda_array", rehearsal.of_conversion))


def watched_launch(real: Callable[..., None], watcher: Watcher) -> Callable[..., None]:
    def launch(kernel: Any, args: Any, grid: Any, block: Any, stream: Any = 0, shared: int = 0) -> None:
        config, route = (grid, block, stream, shared), watcher.routes.get(kernel)
        # A launch that cannot be quick is at least no slower.
        if route and not (route.tuned or route.is_sampled):
            route.count(route.obstacle)
            real(kernel, args, *config)
            return
        watcher.launch(
            kernel,
            grid[0] * grid[1] * grid[2],
            lambda: _describe(kernel, args, config, _as_compiled if watcher.captures else {}),
            lambda: real(kernel, args, *config),
            lambda tuned: tuned.attempt(config, args, {}),
        )

    return launch


def _remembering(real: Callable[..., None]) -> Callable[..., None]:
    def add_overload(owner: Any, kernel: Any, argtypes: Any) -> None:
        real(owner, kernel, argtypes)
        _as_compiled[kernel] = remembered(owner)

    return add_overload


def _describe(kernel: Any, args: Any, config: Any, as_compiled: dict[Any, Earlier]) -> Launched:
    from numba.cuda.args import ArgHint

    from codediff.frontends.numba.gpu import signatures
    from codediff.frontends.numba.gpu.launch import rehearsal

    owner, (grid, block, stream, shared) = _dispatcher_of(kernel), config
    argtypes = kernel.argument_types
    function = owner.py_func if owner else getattr(kernel, "py_func", None)
    return Launched(
        display_name(function) if function else kernel.entry_name,
        signature_text(argtypes),
        Call(
            owner or function,
            (grid, block, 0, shared),
            tuple(a.value if isinstance(a, ArgHint) else a for a in args),
        ),
        int(getattr(stream, "handle", stream)),
        # `forall` compiles the same code again, in a dispatcher of its own.
        (function, argtypes, id(owner.targetoptions))
        if owner and not kernel.launch_config_sensitive
        else None,
        functools.partial(_as_launched, as_compiled, kernel),
        kernel,
        lambda: (bytes(kernel.library.get_cubin().code), kernel.entry_name),
        lambda interface: interface.signature == signatures.key(argtypes),
        rehearsal=rehearsal.of_launch(kernel, args),
    )


def _dispatcher_of(kernel: Any) -> Any:
    """A kernel does not know its dispatcher, which is the caller of its `launch`."""
    from numba.cuda import dispatcher

    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == "call" and frame.f_globals is vars(dispatcher)):
        frame = frame.f_back
    owner = frame and frame.f_locals["self"]
    return owner if owner and kernel in owner.overloads.values() else None


def _as_launched(as_compiled: dict[Any, Earlier], kernel: Any, call: Call) -> Callable[[], Call]:
    if kernel not in as_compiled:  # it was compiled before the capture
        as_compiled[kernel] = remembered(call.function)
    function, typed = as_compiled[kernel], with_types(kernel.argument_types, call)
    return lambda: replace(typed, function=function())


def with_types(argtypes: tuple[Any, ...], call: Call) -> Call:
    """Numba gives a device array and its copy on the host different layouts in some cases."""
    from numba.cuda import InOut, types
    from numba.cuda.typing.typeof import Purpose, typeof

    def typed(argtype: Any, value: Any) -> Any:
        if isinstance(argtype, types.BaseTuple):
            items = list(map(typed, argtype, value))
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(argtype, types.Number) and typeof(value, Purpose.argument) != argtype:
            return argtype.cast_python_value(value)  # as a declared signature converts it
        if not isinstance(argtype, types.Array | types.Record):
            return value
        if hasattr(value, "detach"):
            value = value.numpy()
        if typeof(value, Purpose.argument) != argtype:
            value = InOut(value)
            value._numba_type_ = argtype
        return value

    if getattr(call.function, "extensions", None):  # they may take any object for an array
        return call
    return replace(call, args=tuple(map(typed, argtypes, call.args or ())))


def watch_driver(module: Any, watcher: Watcher, stack: contextlib.ExitStack, stand_in: _StandIn) -> None:
    """`module` is Numba's `cudadrv.driver`, or a copy of it. `stand_in` takes the place of a missing GPU."""
    driver = module.driver
    start = driver.ensure_initialized

    def ensure_initialized() -> None:
        if not driver.is_initialized:
            with contextlib.suppress(
                module.CudaSupportError
            ):  # Numba keeps the error, and raises it at each use
                start()
            _watch_started(driver, watcher, stack, stand_in)

    if watcher.captures and driver.is_initialized:
        _watch_started(driver, watcher, stack, stand_in)
    elif watcher.captures:
        # Starting it now would be too early for a program that sets CUDA_VISIBLE_DEVICES, or forks.
        stack.enter_context(swapped(driver, "ensure_initialized", ensure_initialized))


def _standing_in() -> contextlib.AbstractContextManager[None]:
    from codediff.frontends.numba.gpu.launch import absent_gpu

    return absent_gpu.standing_in()


def _watch_started(driver: Any, watcher: Watcher, stack: contextlib.ExitStack, stand_in: _StandIn) -> None:
    pinned: Callable[[int], bool] = is_pinned
    if gpu_arch() is None:
        from codediff.frontends.numba.gpu.launch import absent_gpu

        stack.enter_context(stand_in())
        pinned = absent_gpu.is_pinned
    if driver.initialization_error is None:
        for way, direction in _COPIES.items():
            for name in (f"cuMemcpy{way}", f"cuMemcpy{way}Async"):
                copy = functools.partial(_copy, watcher, direction, pinned, getattr(driver, name))
                stack.enter_context(swapped(driver, name, copy))


def _copy(
    watcher: Watcher,
    direction: Direction,
    pinned: Callable[[int], bool],
    real: Callable[..., Any],
    *args: Any,
) -> Any:
    destination, source, size, *stream = args
    host = int((source if direction == "host_to_device" else destination) or 0)
    copy = Copy(direction, size, pinned(host), int(stream[0]) if stream else 0, _is_hidden())
    return watcher.transfer(copy, lambda: real(*args))


def _is_hidden() -> bool:
    """Whether the packing of a kernel's or a ufunc's arguments makes this copy."""
    frame: Any = sys._getframe()
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(("numba", "codediff")):
        if module.endswith((".cuda.args", ".cuda.deviceufunc")):
            return True
        frame = frame.f_back
    return False
