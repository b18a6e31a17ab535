"""Turns a kernel of Numba CUDA's into what it would be if its imports named numba-cuda-mlir."""

import types
from typing import Any

from numba_cuda_mlir import cuda
from numba_cuda_mlir import types as new_types

_CARRIED_OVER = ("max_registers", "launch_bounds", "fastmath", "debug", "device", "link")
_DEEPEST = 16  # a recursive function never ends


def options_of(dispatcher: Any) -> dict[str, Any]:
    own = getattr(dispatcher, "targetoptions", {})
    return {name: own[name] for name in _CARRIED_OVER if own.get(name)}


def migrated(value: Any, depth: int = 0) -> Any:
    """What would stand for a function, a module or a type. Anything else stays as it is."""
    if isinstance(value, types.FunctionType) and not value.__module__.startswith(("numba", "math")):
        return _function(value, depth + 1) if depth < _DEEPEST else value
    module = value.__name__ if isinstance(value, types.ModuleType) else type(value).__module__
    if not module.startswith(("numba.", "numba_cuda.")):
        return value
    if module == "numba.cuda":
        return cuda
    if hasattr(value, "py_func"):
        return cuda.jit(migrated(value.py_func, depth), **{**options_of(value), "device": True})
    if hasattr(value, "is_precise") and hasattr(value, "layout"):
        return new_types.Array(migrated(value.dtype), value.ndim, value.layout)
    return getattr(new_types, str(value), value) if hasattr(value, "is_precise") else value


def _function(function: types.FunctionType, depth: int) -> types.FunctionType:
    code, own = function.__code__, function.__globals__
    scope = {**own, **{name: migrated(own[name], depth) for name in own.keys() & code.co_names}}
    closure = tuple(
        types.CellType(migrated(cell.cell_contents, depth)) for cell in function.__closure__ or ()
    )
    return types.FunctionType(code, scope, function.__name__, function.__defaults__, closure)
