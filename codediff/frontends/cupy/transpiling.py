"""A call of a `cupyx.jit.rawkernel`: its CUDA C++, with `#line` directives that name the Python lines."""

import ast
import json
import types
from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np
from cupy._core import core
from cupyx.jit import _builtin_funcs, _compile, _cuda_typerules, _cuda_types

from codediff.frontends.common.patching import replaced
from codediff.frontends.cupy import arguments, planning
from codediff.model.geometry import Launch
from codediff.model.launch import KernelCall, Scalar, Struct


def split_call(config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """`kernel[grid, block](x, y)` or `kernel(grid, block, (x, y))`, as `[grid, block, stream, shared]` and `(x, y)`."""
    named = {**dict(zip(("grid", "block", "args", "shared_mem", "stream"), args, strict=False)), **kwargs}
    if config is None and isinstance(named.get("args"), tuple | list):
        config, args, kwargs = (named["grid"], named["block"]), named["args"], named
    if isinstance(config, tuple) and len(config) == 2:
        config = (*config, kwargs.get("stream"), kwargs.get("shared_mem", 0))
    return config, tuple(args)


def types_of(kernel: Any, args: Sequence[Any]) -> tuple[Any, ...]:
    """CuPy's own key for a call."""
    kinds = []
    for value in map(arguments.on_cupy, args):
        if isinstance(value, cupy.ndarray):
            kinds.append(_cuda_types.CArray.from_ndarray(value))
        elif np.isscalar(value):
            kinds.append(_cuda_typerules.get_ctype_from_scalar(kernel._mode, value))
        else:
            raise TypeError(f"A {type(value).__name__} is neither an array nor a number.")
    return tuple(kinds)


def transpile(kernel: Any, args: Sequence[Any], launch: Launch | None, capability: str) -> planning.Step:
    kinds = types_of(kernel, args)
    with (
        planning.patching,
        replaced(_compile, "_parse_function_object", _parse_with_places),
        replaced(_compile, "_transpile_function", _function_with_place),
        replaced(_compile, "_transpile_stmt", _statement_with_place),
        replaced(_builtin_funcs.device, "get_compute_capability", lambda _: capability),
    ):
        result = _compile.transpile(
            kernel._func, ['extern "C"', "__global__"], kernel._mode, kinds, _cuda_types.void
        )
    program = planning.program_of(
        lambda: core.compile_with_cache(result.code, result.options).get_function(result.func_name)
    )
    call = bind(kinds, args, launch, result.enable_cooperative_groups) if launch else None
    return planning.Step(program, call)


def bind(kinds: Sequence[Any], args: Sequence[Any], launch: Launch, cooperative: bool) -> KernelCall:
    parameters: list[Scalar | Struct] = []
    for position, (kind, value) in enumerate(zip(kinds, args, strict=True), 1):
        if isinstance(kind, _cuda_types.CArray):
            parameters.append(
                arguments.array_parameter(f"argument{position}", arguments.on_cupy(value), value)
            )
        else:  # a float16 travels as a float32
            parameters.append(
                Scalar((np.float32 if kind.dtype.char == "e" else kind.dtype.type)(value).tobytes())
            )
    return KernelCall(launch, tuple(parameters), cooperative)


def _parse_with_places(real: Any, function: types.FunctionType) -> Any:
    tree, source = real(function)
    file, first = (
        json.dumps(function.__code__.co_filename, ensure_ascii=False),
        function.__code__.co_firstlineno,
    )
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):  # those made up for a lambda have no line
            vars(node)["directive"] = f"#line {first + getattr(node, 'lineno', 1) - 1} {file}"
    return tree, source


def _function_with_place(real: Any, tree: ast.stmt, *args: Any, **kwargs: Any) -> tuple[str, Any]:
    """A directive would number the lines after it, so each line gets its statement's again."""
    code, scope = real(tree, *args, **kwargs)
    directive, rows = vars(tree)["directive"], list[str]()
    for row in code.splitlines():
        if row.lstrip().startswith("#line "):
            directive = row.lstrip()
        else:
            rows += [directive, row]
    return "\n".join([*rows, '#line 1 "/cupy/generated"']), scope


def _statement_with_place(real: Any, statement: ast.stmt, *args: Any) -> list[Any]:
    return [vars(statement).get("directive", ""), *real(statement, *args)]
