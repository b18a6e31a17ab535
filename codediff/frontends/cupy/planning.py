"""What a call of one of CuPy's generated kernels would compile and launch, found with no GPU and no launch.

CuPy's own code does the work, on arrays that stand for the caller's. This package holds all use of its private names.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy._core import _cub_reduction, _kernel, _reduction, core
from cupy._core._scalar import CScalar
from cupy.cuda import compiler, function

from codediff.frontends.common.patching import replaced
from codediff.frontends.cupy import arguments
from codediff.frontends.cupy.arguments import on_cupy
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.launch import KernelCall, Struct
from codediff.support.arrays import describe_array, is_array

patching = threading.RLock()  # two replacements of one name must not interleave


class Program(NamedTuple):
    """What CuPy gives to NVRTC."""

    name: str
    code: str
    options: tuple[str, ...]


class Step(NamedTuple):
    """One kernel of a call."""

    program: Program
    call: KernelCall | None  # None where the shape of the launch is not given


class Plan(NamedTuple):
    steps: list[Step]
    outputs: tuple[Any, ...]  # those that the caller gave, or new ones


def program_of(build: Callable[[], object]) -> Program:
    """`build` asks CuPy for a module's function, and gets None."""
    module = _Unbuilt()
    with patching, replaced(compiler, "_compile_module_with_cache", module.record):
        build()
    return module.program


class _Unbuilt(function.Module):  # type: ignore[misc]
    def record(self, _: Any, source: str, options: tuple[str, ...], **more: Any) -> "_Unbuilt":
        if more.get("use_toolkit_headers"):  # from CuPy 14.3 on, the options lack the headers' folders
            options = core.add_runtime_include_dirs(options)
        if more.get("use_bundled_headers"):
            options = core.add_cupy_include_dirs(options)
        self.program = Program("", source, options)
        return self

    def get_function(self, name: str) -> None:
        self.program = self.program._replace(name=name)


def plan(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], on_gpu: bool = False) -> Plan:
    """Outputs that are not given are made on the host, unless `on_gpu`."""
    if len(args) not in (kernel.nin, kernel.nargs):
        raise Error(
            f"{kernel.name} takes {kernel.nin} arguments, or {kernel.nargs} with its outputs, and is given {len(args)}.",
            "Call it as you would to launch it.",
        )
    if any(getattr(parameter, "core_ndim", 0) for parameter in (*kernel.in_params, *kernel.out_params)):
        raise Error(
            f"{kernel.name} has parameters with core dimensions, such as T(n), which codediff cannot follow.",
            "Declare those arrays raw, or write a cupy.RawKernel.",
        )
    values = [on_cupy(value) if is_array(value) else CScalar(value) for value in args]
    planner = _elementwise if isinstance(kernel, cupy.ElementwiseKernel) else _reducing
    return planner(kernel, list(args), values, on_gpu, **kwargs)


def _elementwise(
    kernel: Any,
    given: list[Any],
    values: list[Any],
    on_gpu: bool,
    *,
    size: int = -1,
    block_size: int = 128,
    stream: Any = None,
) -> Plan:
    """`ElementwiseKernel.__call__` asks for the device before all else, so its steps are taken here."""
    shape = arguments.broadcast(kernel.params, values, size)
    dtypes = [value.dtype if isinstance(value, cupy.ndarray) else None for value in values]
    in_types, out_types, type_map = kernel._decide_params_type(
        tuple(dtypes[: kernel.nin]), tuple(dtypes[kernel.nin :])
    )
    if len(given) == kernel.nin:
        if size < 0 and any(parameter.raw for parameter in kernel.out_params):
            raise ValueError("The size of a raw output is not known: pass the output.")
        given += [(cupy.empty if on_gpu else np.zeros)(shape, dtype) for dtype in out_types]
        values += map(on_cupy, given[kernel.nin :])
    elif any(
        not p.raw and describe_array(v).shape != shape
        for p, v in zip(kernel.out_params, given[kernel.nin :], strict=True)
    ):
        raise ValueError(f"An output's shape is not {shape}.")
    outputs, count = tuple(given[kernel.nin :]), math.prod(shape)
    if count == 0:
        return Plan([], outputs)
    for value, dtype in zip(values, in_types, strict=False):
        if isinstance(value, CScalar):
            value.apply_dtype(dtype)
    if kernel.reduce_dims:
        shape = arguments.merge_axes(kernel.params, values, shape)
    kinds = (*map(arguments.kind_of, values), arguments.indexer_kind(shape))
    program = program_of(
        lambda: _kernel._get_elementwise_kernel.__wrapped__(
            kinds, type_map, kernel.params, kernel.operation, kernel.name, kernel.preamble, **kernel.kwargs
        ),
    )
    parameters = (*arguments.parameters_of(kernel.params, values, given), arguments.indexer(shape))
    return Plan([Step(program, KernelCall(arguments.linear_launch(count, block_size), parameters))], outputs)


def _reducing(
    kernel: Any,
    given: list[Any],
    values: list[Any],
    on_gpu: bool,
    *,
    out: Any = None,
    axis: Any = None,
    keepdims: bool = False,
    stream: Any = None,
) -> Plan:
    if out is not None:
        given, values = [*given, out], [*values, on_cupy(out)]
    inputs = values[: kernel.nin]
    shape = arguments.broadcast(kernel.in_params, inputs, -1)
    if "argm" in kernel.name and len(shape) > 1 and getattr(inputs[0], "_f_contiguous", False):
        raise ValueError("CuPy would launch a copy of this array first: pass it in C order.")
    launches: list[tuple[Program, Launch, list[Any]]] = []
    with (
        _recording(kernel, launches),
        cupy.cuda.using_allocator(cupy.cuda.get_allocator() if on_gpu else _on_host),
    ):
        operands = arguments.for_reduction(inputs, values[kernel.nin :], kernel.nout)
        first = kernel._call(*operands, shape, axis, None, keepdims, kernel.reduce_dims, 0, None, True)
    if len(given) == kernel.nin:  # CuPy returns the first output alone
        given.append(first if on_gpu else _host_array(first))
    steps: list[Step] = []
    for program, launch, passed in launches:
        arrays = [
            _holder(value, own) for value, own in zip(passed, [*given, *[None] * len(passed)], strict=False)
        ]
        parameters = arguments.parameters_of(kernel._params, passed, arrays)
        if not isinstance(passed[-2], cupy._core._carray.Indexer):  # CUB's kernels take plain pointers
            parameters = tuple(p.pointers[0][1] if isinstance(p, Struct) else p for p in parameters)
        # A second pass reads what the first has written, so it cannot be launched alone.
        steps.append(Step(program, None if steps else KernelCall(launch, parameters)))
    return Plan(steps, tuple(given[kernel.nin :]))


@contextlib.contextmanager
def _recording(kernel: Any, launches: list[tuple[Program, Launch, list[Any]]]) -> Iterator[None]:
    """Reductions get a function that notes its launch. It bypasses CuPy's caches, which would keep it."""

    class Recorder(function.Function):  # type: ignore[misc]
        def __init__(self, program: Program) -> None:
            self.program = program

        def linear_launch(self, size: int, args: list[Any], shared: int, block: int, *_: Any) -> None:
            launches.append((self.program, arguments.linear_launch(size, block), list(args)))

    def recorder(real: Any, *args: Any) -> Recorder:
        return Recorder(program_of(lambda: real.__wrapped__(*args)))

    shown = dict(kernel._cached_codes)
    try:
        with (
            patching,
            replaced(_reduction, "_ReductionKernel_get_cached_function", recorder),
            replaced(_cub_reduction, "_SimpleCubReductionKernel_get_cached_function", recorder),
        ):
            yield
    finally:
        for key in kernel._cached_codes.keys() - shown.keys():
            del kernel._cached_codes[key]


def _on_host(size: int) -> Any:
    memory = np.zeros(size, np.uint8)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.ctypes.data, size, memory, 0), 0)


def _host_array(made: Any) -> Any:
    return np.ndarray(made.shape, made.dtype, made.data.mem._owner, 0, made.strides)


def _holder(value: Any, given: Any) -> Any:
    """The array that holds an argument's memory: the caller's, or one that CuPy allocated."""
    if isinstance(value, cupy.cuda.MemoryPointer):
        return getattr(value.mem, "_owner", None)
    if isinstance(value, cupy.ndarray) and given is None:
        return _host_array(value) if isinstance(value.data.mem, cupy.cuda.UnownedMemory) else value
    return given
