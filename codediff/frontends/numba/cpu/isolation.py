"""Runs Numba's CPU compiler on copies of the user's functions.

A callee that it compiled would keep that compile, with the globals of that moment, for the user's own program.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from codediff.frontends.common.patching import replaced
from codediff.frontends.common.recompile import is_library
from codediff.frontends.numba.overloads import PrivateOverloads


class CpuIsolation:
    def __init__(self) -> None:
        self.functions: list[Any] = []  # the user's Python functions that were compiled
        self._copies: dict[Any, Any] = {}
        self._ufuncs: dict[Any, Any] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        from numba.core import bytecode, types
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.typing import context, templates

        overloads = PrivateOverloads(self._noted)
        with (
            global_compiler_lock,
            replaced(types.Dispatcher, "dispatcher", lambda real, type: self._copy(real(type))),
            replaced(
                context.BaseContext, "resolve_value_type", lambda real, own, v: real(own, self._ufunc(v))
            ),
            replaced(templates._OverloadFunctionTemplate, "_get_impl", overloads.get_impl),
            replaced(bytecode, "get_function_object", lambda real, value: self._noted(real(value))),
        ):
            try:
                yield
            finally:
                overloads.forget(self._copies.values())

    def _noted(self, function: Any) -> Any:
        if not is_library(function):
            self.functions.append(function)
        return function

    def _copy(self, original: Any) -> Any:
        """One with declared signatures compiles nothing more, and is what the user's program calls."""
        if not getattr(original, "_can_compile", False) or is_library(original.py_func):
            return original
        if original not in self._copies:
            pipeline = original._compiler.pipeline_class
            copy = type(original)(original.py_func, original.locals, dict(original.targetoptions), pipeline)
            self._copies[original] = self._copies[copy] = copy
        return self._copies[original]

    def _ufunc(self, value: Any) -> Any:
        """A `@vectorize` function with no signatures gains a loop for each type that it meets."""
        from numba.np.ufunc.dufunc import DUFunc

        if not isinstance(value, DUFunc) or value._frozen or is_library(value._dispatcher.py_func):
            return value
        if value not in self._ufuncs:
            own = value._dispatcher
            self._ufuncs[value] = DUFunc(own.py_func, targetoptions=dict(own.targetoptions))
            for signature in own.overloads:
                self._ufuncs[value].add(signature)
        return self._ufuncs[value]
