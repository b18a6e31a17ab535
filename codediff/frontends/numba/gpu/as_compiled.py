"""A kernel with the globals and closure values that it was compiled with.

Numba freezes them into the code. A program may change them afterwards, as a loop over tile sizes does, and a
captured kernel must still show what ran.
"""

import contextlib
import operator
import types
from collections.abc import Callable
from typing import Any

from codediff.frontends.common.recompile import is_library, names_in

Earlier = Callable[[], Any]  # gives the thing itself if nothing in it has changed, else a copy as it was


def remembered(value: Any, names: frozenset[str] = frozenset(), within: tuple[Any, ...] = ()) -> Earlier:
    """`names` are the attributes that the code holding `value` could read from it."""
    if any(value is outer for outer in within):
        return lambda: value
    if type(value).__name__ == "CUDADispatcher" and not is_library(value.py_func):
        return _kernel(value, (*within, value))
    if isinstance(value, types.ModuleType) and not is_library(value):
        scope = _scope(vars(value), names, (*within, value))
        return lambda: _module(value, scope())
    return lambda: value


def _scope(variables: dict[str, Any], names: frozenset[str], within: tuple[Any, ...]) -> Earlier:
    earlier = {name: remembered(variables[name], names, within) for name in names & variables.keys()}

    def scope() -> dict[str, Any]:
        values = {name: value() for name, value in earlier.items()}
        is_same = all(name in variables and variables[name] is value for name, value in values.items())
        return variables if is_same else {**variables, **values}

    return scope


def _module(module: types.ModuleType, variables: dict[str, Any]) -> types.ModuleType:
    if variables is vars(module):
        return module
    other = types.ModuleType(module.__name__)
    vars(other).update(variables)
    return other


def _kernel(dispatcher: Any, within: tuple[Any, ...]) -> Earlier:
    function = dispatcher.py_func
    names = frozenset(names_in(function.__code__))
    scope, cells = _scope(function.__globals__, names, within), {}
    for index, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            cells[index] = remembered(cell.cell_contents, names, within)

    def kernel() -> Any:
        variables, closure = scope(), list(function.__closure__ or ())
        for index, earlier in cells.items():
            value = earlier()
            if closure[index] == types.CellType() or closure[index].cell_contents is not value:
                closure[index] = types.CellType(value)
        if variables is function.__globals__ and all(map(operator.is_, closure, function.__closure__ or ())):
            return dispatcher
        own = types.FunctionType(function.__code__, variables, None, function.__defaults__, tuple(closure))
        other = type(dispatcher)(own, dispatcher.targetoptions)
        other.overloads.update(dispatcher.overloads)  # its declared signatures, and the binaries that ran
        other._can_compile, other._specialized = dispatcher._can_compile, dispatcher._specialized
        return other

    return kernel
