"""A generated kernel's arguments: as CuPy types and reshapes them, and as raw parameters."""

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupy._core import _kernel
from cupy._core._scalar import CScalar

from codediff.model.geometry import MAX_GRID, Launch
from codediff.model.launch import Pointer, Scalar, Struct
from codediff.support.arrays import describe_array, is_array

_ARRAY, _INDEXER, _SCALAR = 1, 2, 3  # CuPy's kinds of argument
_IS_14_3_OR_LATER = np.lib.NumpyVersion(cupy.__version__) >= "14.3.0"
_MOST_WITH_32_BIT_INDICES = 2**31 - 1 if _IS_14_3_OR_LATER else 2**31


def on_cupy(value: Any) -> Any:
    """A CuPy view of any array's memory. One on the host is described to CuPy, and never read."""
    if isinstance(value, cupy.ndarray):
        return value.view()
    if not is_array(value):
        return value
    layout = describe_array(value)
    memory = cupy.cuda.UnownedMemory(layout.address, 0, value, 0)
    dtype = "bfloat16" if layout.bfloat16 else layout.dtype
    return cupy.ndarray(layout.shape, dtype, cupy.cuda.MemoryPointer(memory, 0), layout.strides)


def array_parameter(name: str, view: Any, array: Any) -> Struct:
    """CuPy's `CArray`: a pointer, the size, the shape and the strides."""
    numbers = (0, view.size, *view.shape, *view.strides)
    return Struct(struct.pack(f"<{len(numbers)}q", *numbers), ((0, Pointer(name, array)),))


def scalar_parameter(value: Any) -> Scalar:
    return Scalar(ctypes.string_at(value.ptr, value.descr.itemsize))


def broadcast(parameters: Sequence[Any], values: list[Any], size: int) -> tuple[int, ...]:
    """The loop's shape. The arrays that follow the loop are given that shape, in place."""
    looped = _looped(parameters, values)
    if bool(looped) == (size >= 0):
        raise ValueError("Give size= if, and only if, every array is raw.")
    shape = np.broadcast_shapes(*(values[index].shape for index in looped)) if looped else (size,)
    for index in looped:
        if values[index].shape != shape:
            values[index] = cupy.broadcast_to(values[index], shape)
    return shape


def _looped(parameters: Sequence[Any], values: Sequence[Any]) -> list[int]:
    return [n for n, value in enumerate(values) if isinstance(value, cupy.ndarray) and not parameters[n].raw]


def merge_axes(parameters: Sequence[Any], values: list[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Neighbouring axes become one where every array allows it, as in CuPy. The views change in place."""
    looped = _looped(parameters, values)
    if looped and len(values) == 1 and not _IS_14_3_OR_LATER:
        values[0] = values[0].reduced_view()
        return tuple(values[0].shape)
    strided = [values[index] for index in looped if not values[index]._c_contiguous]
    if len(shape) <= 1 or not looped or (strided and len(shape) == 2):  # CuPy leaves these as they are
        return shape
    lengths: dict[int, int] = {}  # by the innermost axis of each run
    for axis in (axis for axis, length in enumerate(shape) if length != 1):
        outer = next(reversed(lengths), None)
        joins = outer is not None and all(a.strides[axis] * shape[axis] == a.strides[outer] for a in strided)
        lengths[axis] = shape[axis] * (lengths.popitem()[1] if joins else 1)
    if len(lengths) == len(shape):
        return shape
    merged = tuple(lengths.values()) if strided else (math.prod(shape),)
    for index in looped:
        view = values[index] = values[index].view()
        strides = [view.strides[axis] for axis in lengths] if strided else [view.itemsize]
        view._set_shape_and_strides(merged, strides, False, True)
    return merged


def for_reduction(inputs: list[Any], outputs: list[Any], count: int) -> tuple[Any, ...]:
    """The first arguments of a reduction's `_call`. It has `count` outputs, of which all or none are given."""
    if not _IS_14_3_OR_LATER:
        return inputs, outputs
    # Only Cython can call this type's constructor, but its fields unpickle, in the order of their names.
    held, indexer = _kernel.KernelArguments.__new__(_kernel.KernelArguments), None
    held.__setstate__(([*inputs, *(outputs or [None] * count), indexer], False, False, len(inputs), count))
    return (held,)


def kind_of(value: Any) -> Any:
    if isinstance(value, CScalar):
        return _kernel._ArgInfo(_SCALAR, CScalar, value.descr, 0, True, True)
    return _kernel._ArgInfo(
        _ARRAY, cupy.ndarray, value.dtype, value.ndim, value._c_contiguous, value._index_32_bits
    )


def indexer_kind(shape: Sequence[int]) -> Any:
    return _kernel._ArgInfo(
        _INDEXER, object, None, len(shape), True, math.prod(shape) <= _MOST_WITH_32_BIT_INDICES
    )


def parameters_of(
    declared: Sequence[Any], values: Sequence[Any], arrays: Sequence[Any]
) -> tuple[Scalar | Pointer | Struct, ...]:
    parameters: list[Scalar | Pointer | Struct] = []
    for parameter, value, array in zip(declared, values, arrays, strict=False):
        if isinstance(value, cupy.ndarray):
            parameters.append(array_parameter(parameter.name, value, array))
        elif isinstance(value, cupy.cuda.MemoryPointer):
            parameters.append(Pointer("partial results", array))
        else:
            parameters.append(scalar_parameter(value) if isinstance(value, CScalar) else indexer(value.shape))
    return tuple(parameters)


def indexer(shape: Sequence[int]) -> Scalar:
    """CuPy's `CIndexer`: the size, the shape, and room for an index."""
    return Scalar(struct.pack(f"<{1 + len(shape)}q", math.prod(shape), *shape) + bytes(8 * len(shape)))


def linear_launch(size: int, block: int) -> Launch:
    return Launch((min(MAX_GRID[0], -(-size // block)), 1, 1), (min(block, size), 1, 1))
