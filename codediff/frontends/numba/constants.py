"""Other values for the globals and closure variables that a kernel reads, without touching the user's objects."""

import contextlib
import dis
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from codediff.frontends.common.recompile import is_library
from codediff.model.errors import Error
from codediff.toolchain.logs import TOO_MUCH_CONSTANT_DATA


class Constants:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._read: set[str] = set()

    def given_to(self, function: Any) -> Any:
        """The function, or a copy of it that sees the values."""
        if not self._values or not isinstance(function, types.FunctionType) or is_library(function):
            return function
        code = function.__code__
        names = {name for name in _globals_read(code) if name in function.__globals__} | set(code.co_freevars)
        self._read |= names
        if names.isdisjoint(self._values):
            return function
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(self._values[n]) if n in self._values else cell for n, cell in cells)
        scope = {**function.__globals__, **self._values}
        copy = types.FunctionType(code, scope, function.__name__, function.__defaults__, closure)
        copy.__qualname__, copy.__module__ = function.__qualname__, function.__module__
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def check_all_read(self, kernel: str) -> None:
        if unread := [name for name in self._values if name not in self._read]:
            raise Error(
                f"{kernel} and its device functions read no global or closure variable {', '.join(unread)}.",
                f"They read: {', '.join(sorted(self._read)) or 'none'}.",
            )


@contextlib.contextmanager
def naming_large_tables(function: Any) -> Iterator[None]:
    """Nothing in the source tells that a global array ends up in constant memory, and the linker knows no names."""
    try:
        yield
    except Error as error:
        if TOO_MUCH_CONSTANT_DATA not in error.cause:
            raise
        read = inspect.getclosurevars(function)
        arrays = {
            name: a for name, a in {**read.globals, **read.nonlocals}.items() if isinstance(a, np.ndarray)
        }
        sizes = ", ".join(f"{name} ({array.nbytes:,} bytes)" for name, array in arrays.items())
        raise Error(
            f"{error.cause}\nNumba copies each global array that a kernel reads into constant memory"
            f"{f': here {sizes}' if sizes else ''}.",
            error.fix,
        ) from None


def _globals_read(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_read(constant)
