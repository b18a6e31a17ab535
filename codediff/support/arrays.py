"""Where an array's elements are, for NumPy, PyTorch, the CUDA array interface and DLPack alike."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from codediff.model.errors import Error
from codediff.model.guards import LaunchFacts, Span
from codediff.model.launch import KernelCall, Pointer, Struct

_DLPACK_CPU = 1


@dataclass(frozen=True)
class ArrayLayout:
    address: int  # of the first element
    on_device: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: "np.dtype[Any]"
    bfloat16: bool = False  # NumPy lacks it, so `dtype` is uint16
    stream: int | None = None  # on which its producer may still be writing it

    @property
    def type_name(self) -> str:
        return "bfloat16" if self.bfloat16 else self.dtype.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Literal["C", "F"] | None:
        """The array's order in memory; None unless it is contiguous."""
        for order, axes in ("C", range(len(self.shape))[::-1]), ("F", range(len(self.shape))):
            steps = itertools.accumulate(
                (self.shape[axis] for axis in axes), operator.mul, initial=self.dtype.itemsize
            )
            if all(
                self.shape[axis] == 1 or self.strides[axis] == step
                for axis, step in zip(axes, steps, strict=False)
            ):
                return order  # type: ignore[return-value]
        return None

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
    def place_of(pointer: Pointer) -> tuple[int, Span]:
        layout = describe_array(pointer.array)
        return layout.address, layout.span

    return facts_from(call, place_of)


def facts_from(call: KernelCall, place_of: Callable[[Pointer], tuple[int, Span]]) -> LaunchFacts:
    values, spans = [], {}
    for index, parameter in enumerate(call.parameters):
        if isinstance(parameter, Pointer):
            value, spans[index] = place_of(parameter)
        else:
            data = parameter.data
            if isinstance(parameter, Struct):
                data = with_addresses(data, [(at, place_of(inner)[0]) for at, inner in parameter.pointers])
            value = int.from_bytes(data, "little", signed=True)
        values.append(value)
    return LaunchFacts(call.launch, values, spans)


def with_addresses(data: bytes, addresses: Sequence[tuple[int, int]]) -> bytes:
    """A struct's bytes, with each address written at its offset."""
    filled = bytearray(data)
    for offset, address in addresses:
        filled[offset : offset + 8] = address.to_bytes(8, "little")
    return bytes(filled)


def is_array(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        or hasattr(value, "data_ptr")
        or hasattr(value, "__dlpack__")
        or hasattr(value, "__cuda_array_interface__")
    )


def allocation_of(value: Any) -> Span | None:
    """All the memory that a tensor or a CuPy array is a view of, where that is known."""
    if hasattr(value, "untyped_storage"):
        storage = value.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    memory = getattr(value.data, "mem", None) if type(value).__module__.startswith("cupy") else None
    return (
        (memory.ptr, memory.ptr + memory.size) if memory is not None and memory.size >= value.nbytes else None
    )


def describe_array(value: Any) -> ArrayLayout:
    if isinstance(value, np.void) and value.base is not None:  # a record: it points into its array
        value = np.frombuffer(value.data, value.dtype).reshape(())
    if isinstance(value, np.ndarray):
        return ArrayLayout(value.ctypes.data, False, value.shape, value.strides, value.dtype)
    if hasattr(value, "data_ptr") and hasattr(value, "element_size"):
        return _of_tensor(value)
    if hasattr(value, "__cuda_array_interface__"):
        return _of_interface(value)
    if hasattr(value, "__dlpack__"):
        return _of_dlpack(value)
    raise Error(
        f"A {type(value).__name__} is not an array that codediff can read.",
        "Pass a NumPy, CuPy, PyTorch or Numba device array, or one with DLPack.",
    )


def _of_tensor(value: Any) -> ArrayLayout:
    """The layout of a tensor, or of `triton.reinterpret`, which gives its `base` another type of the same size."""
    tensor = value if hasattr(value, "is_cuda") else value.base
    name, size = str(value.dtype).removeprefix("torch."), tensor.element_size()
    name = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}.get(name, name)
    is_numpys = name in np.sctypeDict and name != "bfloat16" and np.dtype(name).itemsize == size
    strides = tuple(stride * size for stride in tensor.stride())
    has_data = not tensor.is_meta and type(tensor).__name__ != "FakeTensor"
    return ArrayLayout(
        tensor.data_ptr() if has_data else 0,
        tensor.is_cuda,
        tuple(tensor.shape),
        strides,
        np.dtype(name if is_numpys else f"u{size}"),
        name == "bfloat16",
    )


def _of_interface(value: Any) -> ArrayLayout:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise Error(
            "An array has a mask, which a kernel would not see.", "Pass its data and its mask as two arrays."
        )
    own = getattr(value, "dtype", None)  # it knows a record's fields, and the interface does not
    dtype = own if isinstance(own, np.dtype) else np.dtype(interface["typestr"])
    return _laid_out(
        interface["data"][0] or 0,
        interface["shape"],
        value.strides if hasattr(value, "__cuda_ndarray__") else interface.get("strides"),  # Numba omits a 0
        dtype,
        interface.get("stream"),
    )


def _of_dlpack(value: Any) -> ArrayLayout:
    try:
        if value.__dlpack_device__()[0] == _DLPACK_CPU:
            return describe_array(np.from_dlpack(value))
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_dlpack(value, stream_ptr=1)  # its producer orders it before stream 0
        strides = view.strides and [stride * view.dtype.itemsize for stride in view.strides]
        return _laid_out(view.ptr, view.shape, strides, view.dtype, stream=1)
    except (BufferError, NotImplementedError, RuntimeError, TypeError) as error:
        raise Error(
            f"A {type(value).__name__} cannot be read through DLPack: {error}",
            "Pass a CuPy array or a tensor.",
        ) from None


def _laid_out(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: "np.dtype[Any]",
    stream: int | None,
) -> ArrayLayout:
    strides = strides or [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    is_bfloat16 = dtype.name == "bfloat16"
    return ArrayLayout(
        address,
        True,
        tuple(shape),
        tuple(strides),
        np.dtype("u2") if is_bfloat16 else dtype,
        is_bfloat16,
        stream,
    )
