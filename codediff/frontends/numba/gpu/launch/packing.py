"""Reads a Numba kernel's arguments quickly: a kind for each, which settles its Numba type, and their values.

Numba's rules for arrays are not repeated here. Numba itself types and marshals the first array of each dtype, shape
and strides, and later ones differ from that one only in their address.
"""

import enum
import functools
import struct
import sys
import types as python_types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.core.utils import StridedMemoryView
from numba.cuda import types
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv.devicearray import DeviceNDArray, DeviceRecord, ManagedNDArray, MappedNDArray
from numba.cuda.dispatcher import _Kernel
from numba.cuda.typing.typeof import typeof

from codediff.support.memo import BoundedDict
from codediff.toolchain.driver import LEGACY_STREAM

_MOST_LAYOUTS = 4096
_NUMBERS = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQfd")})
_INTEGER_FORMATS = {8: "b", 16: "h", 32: "i", 64: "q"}
_FLOAT_FORMATS = {16: "e", 32: "f", 64: "d"}
UNORDERED = -1  # DLPack's stream for which no array is waited for
_pack_address = struct.Struct("<Q").pack

_Reader = Callable[[Any, int, list[Any]], object]  # (argument, stream, values to add to), giving its kind


class NotUnderstood(Exception):
    """The launch must go Numba's own way."""


class Layout(NamedTuple):
    """An array's parameters, less its address."""

    kind: int
    before: bytes
    after: bytes

    def words(self, address: int) -> bytes:
        return self.before + _pack_address(address) + self.after


class HostArray(NamedTuple):
    """Stands among the values until the array has a copy on the GPU."""

    array: "np.ndarray[Any, Any]"
    layout: Layout


def read(args: Sequence[Any], stream: int, values: list[Any]) -> list[object]:
    """Each argument's kind. It also orders `stream` after the work of the arrays' own libraries, as Numba does."""
    kinds: list[object] = []
    for value in args:
        kind: Any = type(value)
        if kind is DeviceNDArray:
            try:
                kind, value = value._codediff_packed
            except AttributeError:
                kind, value = _pack_device_array(value)
            values.append(value)
        elif kind in _NUMBERS:
            values.append(value)
        else:
            kind = _reader_for(kind)(value, stream, values)
        kinds.append(kind)
    return kinds


def has_huge_integer(values: Sequence[Any]) -> bool:
    """A Python integer's kind stands for int64, but Numba gives one past that range another type."""
    return any(type(value) is int and not -(2**63) <= value < 2**63 for value in values)


def formats(argtypes: Sequence[Any], args: Sequence[Any], values: Sequence[Any]) -> list[str]:
    """For each of the values that `read` gave, the `struct` format that converts it as Numba would."""
    found = list(_formats(argtypes, args))
    for form, value in zip(found, values, strict=True):
        words = value.layout.words(0) if type(value) is HostArray else value
        if (form[-1] == "s" or type(words) is bytes) and (
            type(words) is not bytes or form != f"{len(words)}s"
        ):
            raise NotUnderstood
    return found


def _formats(argtypes: Sequence[Any], args: Sequence[Any]) -> Iterator[str]:
    for argtype, value in zip(argtypes, args, strict=True):
        if isinstance(argtype, types.EnumMember):
            argtype, value = argtype.dtype, value.value
        if isinstance(argtype, types.BaseTuple) and isinstance(value, tuple):
            yield from _formats(argtype, value)
        elif isinstance(argtype, types.Array):
            yield f"{8 * (5 + 2 * argtype.ndim)}s"
        elif isinstance(argtype, types.Record | types.NPDatetime | types.NPTimedelta):
            yield "8s"
        elif isinstance(argtype, types.Complex):
            yield from _FLOAT_FORMATS[argtype.bitwidth // 2] * 2
        elif isinstance(value, enum.Enum) and not isinstance(value, int):
            raise NotUnderstood
        elif isinstance(argtype, types.Integer):
            form = _INTEGER_FORMATS[argtype.bitwidth]
            yield form if argtype.signed else form.upper()
        elif argtype in (types.float16, types.float32, types.float64):
            is_bytes = type(value) is np.float16 and argtype == types.float16
            yield "2s" if is_bytes else _FLOAT_FORMATS[argtype.bitwidth]
        elif argtype == types.boolean and isinstance(value, bool | np.bool_):
            yield "?"
        elif isinstance(argtype, types.CPointer) and type(value) is int:
            yield "q"
        else:
            raise NotUnderstood


_layouts = BoundedDict[object, Layout](_MOST_LAYOUTS)
_kinds: dict[Any, int] = {}  # a number for each Numba type, which is quicker to hash


def _learn(key: object, value: Any, marshalled: Any, stream: int, address: int) -> Layout:
    """`marshalled` is what Numba would take the array's parameters from."""
    numba_type, words = typeof(value), list[Any]()
    _Kernel._prepare_args(
        python_types.SimpleNamespace(extensions=()), numba_type, marshalled, stream, [], words
    )
    at = 4 if isinstance(numba_type, types.Array) else 0
    if int(words[at] or 0) != address:
        raise NotUnderstood
    before, after = (struct.pack(f"<{len(part)}q", *part) for part in (words[:at], words[at + 1 :]))
    return _layouts.remember(key, Layout(_kinds.setdefault(numba_type, numba_type._code), before, after))


def layout_of_device_array(array: Any) -> Layout:
    key = type(array), array.dtype, array.dtype.isalignedstruct, array.shape, array.strides
    return _layouts.get(key) or _learn(key, array, array, 0, array.device_ctypes_pointer.value or 0)


def _pack_device_array(array: Any) -> tuple[int, bytes]:
    return keep_packed(array, layout_of_device_array(array), array.device_ctypes_pointer.value or 0)


def keep_packed(array: Any, layout: Layout, address: int) -> tuple[int, bytes]:
    """A device array never changes, and Numba too keeps what it has worked out on the array itself."""
    packed = array._codediff_packed = layout.kind, layout.words(address)
    return packed


@functools.lru_cache(256)
def _reader_for(kind: type) -> _Reader:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return _tensor_reader(torch)
    if cupy and kind is cupy.ndarray:
        return _cupy_reader(cupy)
    if issubclass(kind, tuple) and not hasattr(kind, "_numba_type_"):
        return lambda value, stream, values: (kind, *read(value, stream, values))
    if issubclass(kind, enum.Enum):
        return lambda value, stream, values: (kind, *read((value.value,), stream, values))
    return _READERS.get(kind, _refuse)


def _tensor_reader(torch: Any) -> _Reader:
    current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    def read_tensor(tensor: Any, stream: int, values: list[Any]) -> object:
        gpu, address = tensor.get_device(), tensor.data_ptr()
        if gpu < 0 or current_stream is None:
            raise NotUnderstood
        key = tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad, tensor.is_conj(), gpu
        kind, before, after = _layouts.get(key) or _learn(key, tensor, tensor, stream, address)
        if stream not in (current_stream(gpu), UNORDERED):
            StridedMemoryView.from_dlpack(tensor, stream_ptr=stream)  # it makes the stream wait
        values.append(before + _pack_address(address) + after)
        return kind

    return read_tensor


def _cupy_reader(cupy: Any) -> _Reader:
    current_stream = cupy.cuda.get_current_stream

    def read_array(array: Any, stream: int, values: list[Any]) -> object:
        key, address = (array.dtype, array.shape, array.strides), array.data.ptr
        kind, before, after = _layouts.get(key) or _learn(key, array, array, stream, address)
        if (stream or LEGACY_STREAM) not in (
            current_stream().ptr or LEGACY_STREAM,
            UNORDERED,
        ):
            StridedMemoryView.from_dlpack(array, stream_ptr=stream)  # it makes the stream wait
        values.append(before + _pack_address(address) + after)
        return kind

    return read_array


def _read_host_array(value: Any, stream: int, values: list[Any]) -> object:
    is_record = type(value) is np.void
    if is_record and value.base is None:  # what Numba copies back goes to a temporary
        raise NotUnderstood
    array = np.frombuffer(value.data, value.dtype).reshape(()) if is_record else value
    flags = array.flags
    if not (flags.forc and flags.aligned and array.size):
        raise NotUnderstood
    key = type(value), array.dtype, array.dtype.isalignedstruct, array.shape, array.strides, flags.writeable
    layout = _layouts.get(key)
    if layout is None:
        view = devicearray._make_strided_memory_view(array, stream_ptr=UNORDERED)
        layout = _learn(key, value, view, stream, array.ctypes.data)
    values.append(HostArray(array, layout))
    return HostArray, layout.kind


def _read_other_device_array(array: Any, stream: int, values: list[Any]) -> object:
    kind, words = vars(array).get("_codediff_packed") or _pack_device_array(array)
    values.append(words)
    return type(array), kind


def _read_complex(value: Any, stream: int, values: list[Any]) -> object:
    values += value.real, value.imag
    return type(value)


def _read_bytes(value: Any, stream: int, values: list[Any]) -> object:
    values.append(value.tobytes())
    return type(value), value.dtype


def _refuse(value: Any, stream: int, values: list[Any]) -> object:
    raise NotUnderstood


_READERS: dict[type, _Reader] = {
    **dict.fromkeys((DeviceRecord, ManagedNDArray, MappedNDArray), _read_other_device_array),
    **dict.fromkeys((np.ndarray, np.void), _read_host_array),
    **dict.fromkeys((complex, np.complex64, np.complex128), _read_complex),
    **dict.fromkeys((np.float16, np.datetime64, np.timedelta64), _read_bytes),
}
