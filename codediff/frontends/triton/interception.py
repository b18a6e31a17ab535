"""Shows Triton's launches to a watcher, those of the kernels that `torch.compile` generates too."""

import contextlib
import functools
import math
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from codediff.frontends.common.recompile import names_in
from codediff.frontends.interception import (
    Launched,
    Seen,
    Watcher,
    swapped,
    watched,
    while_compiling,
    while_dispatching,
)
from codediff.frontends.triton.autotuning import WRAPPERS, triton_class
from codediff.model.job import Call, SourceFile
from codediff.model.launch import Interface
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain.device import gpu_arch

_ADDED_BY_TRITON = ("grid", "warmup", "instrumentation_mode", "fpsan_homomorphic_casts")
_BEFORE_ARGUMENTS = 9  # the grid, the stream, the function, two kinds of metadata and two hooks
_SERVING_SECONDS = 3e-6
_GRID_SECONDS = 200e-6  # to serve one of Inductor's kernels, its grid is interpreted at each launch
_HOOKED = "Triton has launch hooks, which only its own launcher calls."
_DIVISOR = 16  # Triton compiles other code for pointers and integers that it divides


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    """Below Triton's own dispatch, where the compiled kernel is known and nothing is left to compile."""
    from triton.compiler import CompiledKernel
    from triton.runtime import Autotuner, Heuristics, JITFunction

    launcher_of = CompiledKernel.run.fget

    class Launchers(dict[Any, Any]):
        def __missing__(self, kernel: Any) -> Any:
            launcher = launcher_of(kernel)  # the first use loads the binary, before its handle is read
            if (
                sys._getframe(1).f_code.co_name == "make_launcher"
            ):  # Inductor keeps it beyond the capture's end
                return launcher

            def launch(*args: Any) -> None:
                route = watcher.routes.get(kernel)
                if route is None or _has_hooks(args):
                    watch(kernel, args)
                elif not route.serve((args[:3], args[3]), args[_BEFORE_ARGUMENTS:]):
                    launcher(*args)

            return self.setdefault(kernel, launch)

    def watch(kernel: Any, args: tuple[Any, ...]) -> None:
        grid, stream, values = args[:3], args[3], args[_BEFORE_ARGUMENTS:]
        watcher.launch(
            kernel,
            math.prod(grid),
            lambda: _describe(kernel, grid, stream, values),
            lambda: kernel._run(*args),
            lambda tuned: _HOOKED if _has_hooks(args) else tuned.attempt((grid, stream), values, {}),
        )

    with contextlib.ExitStack() as stack:
        stack.enter_context(swapped(CompiledKernel, "run", property(Launchers().__getitem__)))
        if watcher.captures:
            stack.enter_context(swapped(Autotuner, "_bench", _untimed_without_gpu(Autotuner._bench)))
            stack.enter_context(while_compiling(watcher, JITFunction, "_do_compile"))
            stack.enter_context(while_dispatching(watcher, JITFunction, "run"))
        stack.enter_context(while_compiling(watcher, Autotuner, "_bench"))
        for layer in (JITFunction, Autotuner, Heuristics) if watcher.captures else ():
            stack.enter_context(swapped(layer, "run", _recording_only(watcher, layer.run)))
        yield


def _tuned_config(interface: Interface) -> Mapping[str, Any]:
    return {"config": interface.details["config"]}


def _has_hooks(args: tuple[Any, ...]) -> bool:
    enter, leave = args[_BEFORE_ARGUMENTS - 2 : _BEFORE_ARGUMENTS]
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


@contextlib.contextmanager
def intercept_inductor(watcher: Watcher) -> Iterator[None]:
    """Inductor has launchers of its own, which Triton never sees."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    real = CachingAutotuner.run

    def read(kernel: Any, *args: Any, stream: int, **kwargs: Any) -> Seen | None:
        def describe() -> Launched:
            signature = ", ".join(f"{name}: {kind}" for name, kind in kernel.triton_meta["signature"].items())
            name = kernel.inductor_meta.get("kernel_name") or kernel.fn.__name__
            target = Call(kernel, None, args)
            launched = Launched(name, signature, target, stream, kernel, compiled=kernel, cost=_GRID_SECONDS)
            # Each compile times a few configs, and which wins is often chance. A sum's rounding depends on it.
            is_pointwise = kernel.heuristic_type.name == "POINTWISE"
            return launched._replace(options_for=_tuned_config) if is_pointwise else launched

        is_autotuned = len(kernel.launchers) == 1  # until then, it is not known which binary will run
        if not (is_autotuned or watcher.captures):
            return None
        return Seen(
            (kernel, is_autotuned),
            sum(arg for arg in args if type(arg) is int),  # they are the numbers of elements
            describe,
            lambda: real(kernel, *args, stream=stream, **kwargs),
            lambda tuned: tuned.attempt(stream, args, {}),
        )

    with contextlib.ExitStack() as stack:
        stack.enter_context(swapped(CachingAutotuner, "run", watched(watcher, real, read)))
        for name in ("precompile", "autotune_to_one_config", "coordinate_descent_tuning"):
            stack.enter_context(while_compiling(watcher, CachingAutotuner, name))
        yield


def _recording_only(watcher: Watcher, real: Callable[..., Any]) -> Callable[..., Any]:
    """With no GPU, Triton stops before it knows the kernel. So the call is recorded as it is made."""

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if _has_gpu() or kwargs.get("warmup") or triton_class(_jitted(kernel)) != "JITFunction":
            return real(kernel, *args, **kwargs)
        call, function = _users_call(kernel, kwargs.get("grid"), args, kwargs), _jitted(kernel)
        named = {**dict(zip(function.arg_names, args, strict=False)), **call.kwargs}
        signature = _signature(function, named)
        key = kernel, signature, tuple(map(_specialisation, named.values()))
        return watcher.launch(key, 1, lambda: Launched(function.__name__, signature, call), lambda: None)

    return run


def _untimed_without_gpu(real: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass with a `run` of its own then finds all configs equal, and launches the first."""
    return lambda *args, **kwargs: real(*args, **kwargs) if _has_gpu() else [0.0, 0.0, 0.0]


@functools.cache
def _has_gpu() -> bool:
    torch = sys.modules.get("torch")
    return gpu_arch() is not None or bool(torch and torch.cuda.is_available())  # that may be AMD's


def _describe(kernel: Any, grid: tuple[int, ...], stream: int, values: Sequence[Any]) -> Launched:
    function, metadata = getattr(kernel.src, "fn", None), kernel.metadata
    if function is None:  # it was compiled from a file of Triton's IR
        return Launched(kernel.name, "", Call(SourceFile("ptx", kernel.asm["ptx"])), stream)
    options = {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages}
    named = dict(zip(function.arg_names, values, strict=False))

    def fits(interface: Interface) -> bool:
        details = interface.details
        tuned = (
            [parameter["kind"] for parameter in details["parameters"]],
            details["threads"],
            details["shared"],
        )
        return tuned == (
            list(map(str, kernel.src.signature.values())),
            32 * metadata.num_warps,
            metadata.shared,
        )

    return Launched(
        function.__name__,
        _signature(function, named | options),
        replace(_call_under_way(function, grid) or Call(function, grid, tuple(values), options), ran=kernel),
        stream,
        compiled=kernel,
        binary=lambda: (kernel.asm["cubin"], kernel.name),
        fits=fits,
        cost=_SERVING_SECONDS,
    )


def _call_under_way(function: Any, grid: tuple[int, ...]) -> Call | None:
    """The call as the user wrote it, which keeps the autotuner's other configs within reach."""
    frame: Any = sys._getframe()
    call = None
    while frame:
        if frame.f_code.co_name == "run" and str(frame.f_globals.get("__name__")).startswith("triton."):
            local = frame.f_locals
            if _jitted(local.get("self")) is function:
                given = local["kwargs"].get("grid")  # only the autotuner and heuristics have it there
                call = _users_call(local["self"], given or grid, local["args"], local["kwargs"])
        frame = frame.f_back
    return call


def _users_call(kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    own = {name: value for name, value in kwargs.items() if name not in _ADDED_BY_TRITON}
    if not own.get("debug"):
        own.pop("debug", None)
    return Call(kernel, _frozen(grid) if isinstance(grid, types.FunctionType) else grid, tuple(args), own)


def _frozen(grid: types.FunctionType) -> types.FunctionType:
    """A grid function reads variables that the program will go on to change."""
    scope = {name: grid.__globals__[name] for name in names_in(grid.__code__) & grid.__globals__.keys()}
    cells = tuple(
        cell if cell == types.CellType() else types.CellType(cell.cell_contents)
        for cell in grid.__closure__ or ()
    )
    frozen = types.FunctionType(grid.__code__, scope, grid.__name__, grid.__defaults__, cells)
    frozen.__kwdefaults__ = grid.__kwdefaults__
    return frozen


def _jitted(kernel: Any) -> Any:
    while triton_class(kernel) in WRAPPERS:
        kernel = kernel.fn
    return kernel


def _signature(function: Any, named: Mapping[str, Any]) -> str:
    """The constants come first, since they tell one of a function's kernels from another."""
    passed = {parameter.name for parameter in function.params if not parameter.is_constexpr}
    constants = [f"{name}={value}" for name, value in named.items() if name not in passed]
    types_ = [
        f"{str(value.dtype).removeprefix('torch.')}*" if is_array(value) else type(value).__name__
        for name, value in named.items()
        if name in passed
    ]
    return ", ".join((*constants, *types_))


def _specialisation(value: Any) -> Any:
    if is_array(value):
        return describe_array(value).address % _DIVISOR == 0
    return (value == 1, value % _DIVISOR == 0, value.bit_length() > 31) if type(value) is int else None
