"""Runs Numba's compiler for a chosen architecture, with no driver and no effect on the user's functions.

Numba has no public way to do this, so its private names are replaced for the length of one compile,
and only for the compiling thread.
"""

import contextlib
import linecache
import types
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import dispatcher as cpu_dispatcher
from numba.core.typing import templates as cpu_templates
from numba.cuda import codegen, dispatcher, lowering, target
from numba.cuda.core import bytecode, typeinfer
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvrtc as numba_nvrtc
from numba.cuda.typing import templates

from codediff.frontends.common.patching import replaced
from codediff.frontends.common.recompile import is_library
from codediff.frontends.numba.constants import Constants
from codediff.frontends.numba.driverless_nvrtc import DriverlessProgram
from codediff.frontends.numba.nvvm.debug_info import ASKED_FLOAT64, LOCATION
from codediff.frontends.numba.overloads import PrivateOverloads
from codediff.toolchain.device import capability


def linker_capability(arch: str) -> tuple[int, int, str]:
    """The dispatcher builds for `sm_90a`, not `sm_90`, and likewise for every later GPU."""
    major, minor = capability(arch)
    return major, minor, arch[-1] if arch[-1].isalpha() else "a" * (major >= 9)


class Isolation:
    """One compile's private copies of everything that Numba would otherwise remember."""

    def __init__(self, arch: str, constants: Constants) -> None:
        self.arch, self.constants = arch, constants
        self.functions: list[Any] = []  # the user's Python functions that were compiled
        self._copies: dict[Any, Any] = {}
        self._overloads = PrivateOverloads(self._noted)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        device = types.SimpleNamespace(compute_capability=capability(self.arch))
        replacements: list[tuple[Any, str, Callable[..., Any]]] = [
            (dispatcher, "get_current_device", lambda _: device),
            (codegen.CUDACodeLibrary, "_ensure_cc", lambda _, __, cc: cc or linker_capability(self.arch)),
            (dispatcher.CUDADispatcher, "_numba_type_", lambda real, value: real(self._copy(value))),
            (target.CUDATypingContext, "resolve_value_type", self._resolve_value_type),
            (templates._OverloadFunctionTemplate, "_get_impl", self._overloads.get_impl),
            (cpu_templates._OverloadFunctionTemplate, "_get_impl", self._overloads.get_impl),
            (bytecode, "get_function_object", lambda real, value: self._noted(real(value))),
            (lowering.Lower, "lower_inst", self._lower_statement),
            (ir.IRBuilder, "_insert", _insert_with_location),
            (numba_nvrtc, "Program", DriverlessProgram),
        ]
        with global_compiler_lock, contextlib.ExitStack() as stack:
            stack.callback(self._overloads.forget, self._copies.values())
            for owner, name, replacement in replacements:
                stack.enter_context(replaced(owner, name, replacement))
            yield

    def _noted(self, function: Any) -> Any:
        if not is_library(function):
            self.functions.append(function)
        return self.constants.given_to(function)

    @property
    def dispatchers(self) -> list[Any]:
        """The device functions' dispatchers. Numba's types refer to them only weakly."""
        return list(self._copies.values())

    def _copy(self, original: Any) -> Any:
        """A dispatcher that has compiled nothing: the original's overloads may be stale, and must not grow."""
        if original not in self._copies:
            options = dict(original.targetoptions)
            is_cuda = isinstance(original, dispatcher.CUDADispatcher)
            if not is_cuda:  # as Numba itself adapts an @njit function
                options = {"debug": False, "opt": True, **options, "device": True}
            copy = dispatcher.CUDADispatcher(original.py_func, options)
            self._copies[original] = self._copies[copy] = copy
            if is_cuda and not original._can_compile:
                with typeinfer.register_dispatcher(copy):
                    for signature in original.nopython_signatures:
                        copy.compile_device(signature.args, signature.return_type)
                copy.disable_compile()
        return self._copies[original]

    def _resolve_value_type(self, real: Any, context: Any, value: Any) -> Any:
        adaptable = isinstance(value, cpu_dispatcher.Dispatcher) and getattr(value, "_can_compile", False)
        return real(context, self._copy(value) if adaptable else value)

    def _lower_statement(self, real: Any, lower: Any, statement: Any) -> Any:
        function = lower.func_ir.func_id.func
        if not is_library(function):
            if not hasattr(lower.function, LOCATION):
                setattr(lower.function, LOCATION, _def_line(function.__code__))
            file, line = statement.loc.filename, statement.loc.line
            is_argument = type(getattr(statement, "value", None)).__name__ == "Arg"
            on_decorator = (file, line) == (function.__code__.co_filename, function.__code__.co_firstlineno)
            place = getattr(lower.function, LOCATION) if is_argument or on_decorator else (file, line)
            setattr(lower.builder, LOCATION, place)
            setattr(lower.builder, ASKED_FLOAT64, _is_float64_call(lower, statement))
        return real(lower, statement)


def _is_float64_call(lower: Any, statement: Any) -> bool:
    value = getattr(statement, "value", None)
    if value is None or getattr(value, "op", None) != "call":
        return False
    return str(lower.typeof(value.func.name)) == "class(float64)"


def _def_line(code: types.CodeType) -> tuple[str, int]:
    """Python counts a function from its first decorator."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    decorated = lines and lines[0].lstrip().startswith("@")
    skipped = (
        next((n for n, line in enumerate(lines) if line.lstrip().startswith("def ")), 0) if decorated else 0
    )
    return code.co_filename, code.co_firstlineno + skipped


def _insert_with_location(real: Any, builder: Any, instruction: Any) -> Any:
    for tag in (LOCATION, ASKED_FLOAT64):
        setattr(instruction, tag, getattr(builder, tag, None))
    return real(builder, instruction)
