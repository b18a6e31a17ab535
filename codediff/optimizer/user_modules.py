"""Stand-ins for the program's own modules, so that the process that optimizes a kernel need not import them.

An import would run a module's code again, which may parse arguments or empty a log, and would lose what the program
has set in it since.
"""

import contextlib
import sys
import types
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from codediff.frontends.common.recompile import is_library, names_in


def is_user_module(value: Any) -> bool:
    """Whether it is a module of neither Python, a compiler nor an installed package."""
    if not isinstance(value, types.ModuleType) or is_library(value):
        return False
    package = value.__name__.partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    return package not in sys.stdlib_module_names and not {"site-packages", "dist-packages"} & set(folders)


def reduce(module: types.ModuleType, names: Collection[str]) -> tuple[Any, ...]:
    """For pickling a copy that has only the attributes with those names."""
    return types.ModuleType, (module.__name__,), _attributes(module, names)


def names_read_by(kernel: Any) -> set[str]:
    """The names of the globals and attributes in a kernel, and in all the functions that it may call."""
    names, found, known = set[str](), {id(kernel): kernel}, None
    while known != (known := (len(names), len(found))):
        for value in list(found.values()):
            if is_user_module(value):
                found |= {id(each): each for each in _attributes(value, names).values()}
            elif function := _function_of(value):
                names |= names_in(function.__code__)
                found |= {id(each): each for each in _free_values(function)}
    return names


def _attributes(module: types.ModuleType, names: Collection[str]) -> dict[str, Any]:
    return {name: vars(module)[name] for name in names if name in vars(module)}


def _function_of(value: Any) -> types.FunctionType | None:
    function = getattr(value, "py_func", value) if callable(value) else None
    return function if isinstance(function, types.FunctionType) and not is_library(function) else None


def _free_values(function: types.FunctionType) -> Iterator[Any]:
    yield from map(function.__globals__.get, names_in(function.__code__))
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not assigned yet
            yield cell.cell_contents
