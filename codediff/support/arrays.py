"""Where an array's elements are, for NumPy, CuPy, PyTorch and Numba's device arrays alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codediff.model.errors import Error
from codediff.model.guards import LaunchFacts, Span
from codediff.model.launch import KernelCall, Pointer


@dataclass(frozen=True)
class ArrayLayout:
    address: int  # of the first element
    on_device: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: "np.dtype[Any]"
    bfloat16: bool = False  # NumPy lacks it, so `dtype` is uint16

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> Span:
        return span_of(self.address, self.shape, self.strides, self.dtype.itemsize)


def span_of(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Span:
    if 0 in shape:
        return address, address
    low, high = address, address + itemsize
    for length, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high


def launch_facts(call: KernelCall) -> LaunchFacts:
    layouts = {n: describe_array(p.array) for n, p in enumerate(call.parameters) if isinstance(p, Pointer)}
    values = [
        layouts[n].address if isinstance(p, Pointer) else int.from_bytes(p.data, "little", signed=True)
        for n, p in enumerate(call.parameters)
    ]
    return LaunchFacts(call.launch, values, {n: layout.span for n, layout in layouts.items()})


def is_array(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        or hasattr(value, "data_ptr")
        or hasattr(value, "__cuda_array_interface__")
    )


def describe_array(value: Any) -> ArrayLayout:
    if isinstance(value, np.void) and value.base is not None:  # a record: it points into its array
        value = np.frombuffer(value.data, value.dtype).reshape(())
    if isinstance(value, np.ndarray):
        return ArrayLayout(value.ctypes.data, False, value.shape, value.strides, value.dtype)
    if hasattr(value, "data_ptr"):
        name, size = str(value.dtype).removeprefix("torch."), value.element_size()
        dtype = np.dtype(name if name in np.sctypeDict and name != "bfloat16" else f"u{size}")
        strides = tuple(stride * size for stride in value.stride())
        return ArrayLayout(
            value.data_ptr(), value.is_cuda, tuple(value.shape), strides, dtype, name == "bfloat16"
        )
    if hasattr(value, "__cuda_array_interface__"):
        interface = value.__cuda_array_interface__
        own = getattr(value, "dtype", None)  # it knows a record's fields, and the interface does not
        dtype = own if isinstance(own, np.dtype) else np.dtype(interface["typestr"])
        shape = tuple(interface["shape"])
        packed = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return ArrayLayout(
            interface["data"][0] or 0, True, shape, tuple(interface.get("strides") or packed), dtype
        )
    raise Error(
        f"A {type(value).__name__} is not an array that codediff can read.",
        "Pass a NumPy, CuPy, PyTorch or Numba device array.",
    )
