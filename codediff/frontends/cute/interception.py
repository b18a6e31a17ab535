"""Shows calls of CuTe DSL's host functions to a watcher. Each call counts as one launch, of its first kernel."""

import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from codediff.frontends.interception import Launched, Seen, Watcher, swapped, watched, while_compiling
from codediff.frontends.launching import stream_handle
from codediff.model.job import Call
from codediff.toolchain.device import gpu_arch

# What `cute.compile` was given for each function that it made under a watcher.
_compiled_from: "weakref.WeakKeyDictionary[Any, Call]" = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    from cutlass._mlir import ir
    from cutlass.base_dsl.compiler import CompileCallable
    from cutlass.base_dsl.dsl import BaseDSL
    from cutlass.base_dsl.jit_executor import JitCompiledFunction

    real_jit, real_compile, real_call = (
        BaseDSL._call_jit_target,
        CompileCallable._compile,
        JitCompiledFunction.__call__,
    )

    def seen(key: Any, call: Call, given: tuple[Any, ...], run: Callable[[], Any]) -> Seen:
        name = getattr(call.function, "__qualname__", type(call.function).__name__).removesuffix(".__call__")
        streams = (value for value in given if type(value).__name__ == "CUstream")

        def describe() -> Launched:
            signature = ", ".join(map(_type_text, call.args or ()))
            return Launched(name.rpartition(">.")[2], signature, call, stream_handle(next(streams, 0)))

        return Seen(key, 1, describe, run if gpu_arch() or not watcher.captures else lambda: None)

    def jit(function: Any, executor: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Seen | None:
        if executor != "_func" or ir.Context.current is not None:  # a call made while another is traced
            return None
        given = (*args, *kwargs.values())
        key = function, *map(_type_text, given)
        return seen(
            key, Call(function, None, args, kwargs), given, lambda: real_jit(function, executor, args, kwargs)
        )

    def compile_it(compiler: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        with watcher.compiling():
            compiled = real_compile(compiler, function, *args, **kwargs)
        if isinstance(compiled, JitCompiledFunction) and "trace_finalize_hooks" not in kwargs:
            _compiled_from[compiled] = Call(function, None, args, kwargs)
        return compiled

    def call_compiled(compiled: Any, *args: Any, **kwargs: Any) -> Seen | None:
        if compiled not in _compiled_from:  # its source is not known
            return None
        return seen(compiled, _compiled_from[compiled], args, lambda: real_call(compiled, *args, **kwargs))

    with (
        swapped(BaseDSL, "_call_jit_target", staticmethod(watched(watcher, real_jit, jit))),
        while_compiling(watcher, BaseDSL, "compile_and_cache"),
        swapped(CompileCallable, "_compile", compile_it),
        swapped(JitCompiledFunction, "__call__", watched(watcher, real_call, call_compiled)),
    ):
        yield


def _type_text(value: Any) -> str:
    """Finer than CuTe's own key, which only tracing tells: a plain value may be a constant of the kernel."""
    if hasattr(value, "shape"):
        return f"{getattr(value, 'element_type', None) or value.dtype}{list(value.shape)}"
    if inspect.isroutine(value):
        return value.__name__
    return repr(value) if type(value) in (bool, int, str, tuple) else type(value).__name__
