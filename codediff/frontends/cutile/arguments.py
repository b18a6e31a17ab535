"""A cuTile kernel's arguments: as its launcher sees them, and as raw parameters."""

import ctypes
import dataclasses
import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, dim3
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain.device import gpu_arch


def bind(interface: Interface, own: Any, grid: Any, args: Sequence[Any]) -> KernelCall:
    """`own` is the signature of these arguments."""
    details, pairs = interface.details, enumerate(zip(own.parameters, args, strict=True), 1)
    parameters = tuple(p for n, (kind, value) in pairs for p in _parameters(f"argument{n}", kind, value))
    sizes = [8 if isinstance(parameter, Pointer) else len(parameter.data) for parameter in parameters]
    if not details["plain"] or sizes != details["sizes"]:
        raise _not_plain()
    return KernelCall(Launch(dim3(grid, "grid"), (details["threads"], 1, 1)), parameters)


def _parameters(name: str, constraint: Any, value: Any) -> Iterator[Scalar | Pointer]:
    kind = type(constraint).__name__
    if kind == "ArrayConstraint":
        layout, index = describe_array(value), np.dtype(constraint.index_dtype.name)
        yield Pointer(name, value)
        for number in (*layout.shape, *(stride // layout.dtype.itemsize for stride in layout.strides)):
            yield Scalar(index.type(number).tobytes(), layout=True)
    elif kind == "TupleConstraint":
        for position, (own, item) in enumerate(zip(constraint.items, value, strict=True)):
            yield from _parameters(f"{name}[{position}]", own, item)
    elif kind == "ScalarConstraint":
        with np.errstate(over="ignore"):
            yield Scalar(
                np.array(value, constraint.dtype.name).tobytes(), integer=not isinstance(value, float)
            )
    elif kind != "ConstantConstraint":
        raise _not_plain()


def _not_plain() -> Error:
    return Error(
        "codediff launches cuTile kernels on arrays, numbers and tuples of them, without TMA or clusters.",
        "This one can be inspected, but not timed.",
    )


def signature(kernel: Any, args: Sequence[Any]) -> Any:
    """What cuTile's own launcher would assume of these arguments, with its symbol."""
    from cuda.tile.compilation import CallingConvention, KernelSignature

    if gpu_arch() is None:
        sys.modules.setdefault("cuda.tile._load_libcuda", _absent_driver())
    convention = CallingConvention.cutile_python_v2()
    found = KernelSignature.from_kernel_args(kernel, _as_if_on_gpu(tuple(args)), convention)
    mended = KernelSignature(_with_own_dtypes(found.parameters, args), convention)
    return mended.with_mangled_symbol(kernel._pyfunc.__name__)


def _as_if_on_gpu(value: Any) -> Any:
    """cuTile reads only an array's layout, but takes none that is on the host."""
    if type(value) in (tuple, list):
        return type(value)(map(_as_if_on_gpu, value))
    if not is_array(value) or (layout := describe_array(value)).on_device:
        return value
    interface = {"version": 3, "data": (layout.address, False), "typestr": layout.dtype.str}
    return types.SimpleNamespace(
        __cuda_array_interface__={**interface, "shape": layout.shape, "strides": layout.strides}
    )


def _with_own_dtypes(constraints: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The array interface has no word for bfloat16 or float8, so such a tensor went in as integers."""
    tile, mended = sys.modules["cuda.tile"], []
    for constraint, value in zip(constraints, values, strict=True):
        if isinstance(value, tuple) and hasattr(constraint, "items"):
            constraint = type(constraint)(_with_own_dtypes(constraint.items, value))
        elif hasattr(value, "data_ptr"):
            constraint = dataclasses.replace(
                constraint, dtype=getattr(tile, str(value.dtype).removeprefix("torch."), constraint.dtype)
            )
        mended.append(constraint)
    return mended


@functools.cache
def _absent_driver() -> Any:
    """What cuTile loads in place of the driver where there is no GPU: it starts, and does nothing else."""
    call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    succeed, no_device = call(lambda _: 0), call(lambda _: 100)

    def version(address: int) -> int:
        ctypes.c_int.from_address(address).value = 13030
        return 0

    known = {b"cuInit": succeed, b"cuPointerGetAttribute": succeed, b"cuDriverGetVersion": call(version)}

    def find(name: bytes, result: Any) -> int:
        result[0] = ctypes.cast(known.get(name, no_device), ctypes.c_void_p)
        return 0

    finder = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))(find)
    return types.SimpleNamespace(cuGetProcAddress_v2_ptrptr=ctypes.addressof(finder), finder=finder)
