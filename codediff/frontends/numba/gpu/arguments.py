"""A call's arguments as Numba types, and as the raw parameters of its kernel."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numba.core import types as cpu_types
from numba.cuda import types
from numba.cuda.args import ArgHint
from numba.cuda.np.numpy_support import as_dtype
from numba.cuda.typing.typeof import Purpose, typeof

from codediff.model.errors import Error
from codediff.model.guards import Span
from codediff.model.launch import Pointer, Scalar
from codediff.support.arrays import describe_array, span_of


def is_type(value: Any) -> bool:
    return isinstance(value, cpu_types.Type | types.Type)


def type_of(name: str, value: Any) -> Any:
    if is_type(value):
        return value
    if type(value) is tuple and any(map(is_type, value)):
        return types.BaseTuple.from_types([type_of(name, item) for item in value])
    try:
        return typeof(_like_on_a_gpu(value), Purpose.argument)
    except Exception as error:  # an object's own protocols may raise anything
        raise Error(
            f"Numba has no type for the argument {name}, a {type(value).__name__}: {error}",
            "Pass arrays, numbers, records or tuples of them, or a Numba type such as float32[::1].",
        ) from None


def _like_on_a_gpu(value: Any) -> Any:
    """A tensor on the host, or with no data at all, stands for one on the GPU."""
    if not (type(value).__module__.startswith("torch") and hasattr(value, "detach")):
        return value
    layout = describe_array(value)
    if layout.on_device and layout.address:
        return value.detach()
    if layout.dtype.name != str(value.dtype).removeprefix("torch."):
        raise TypeError(f"it has no arrays of {value.dtype}")
    return np.lib.stride_tricks.as_strided(
        np.empty(1, layout.dtype), layout.shape, layout.strides
    )  # it is never read


def element_types(argtypes: Any) -> Iterator[str]:
    for argtype in argtypes:
        if isinstance(argtype, types.BaseTuple):
            yield from element_types(argtype)
        elif isinstance(argtype, types.Array | types.CPointer | types.Record):
            element = getattr(argtype, "dtype", argtype) if not isinstance(argtype, types.Record) else argtype
            members = (
                [member for _, member in element.members] if isinstance(element, types.Record) else [element]
            )
            yield from (str(getattr(member, "dtype", member)) for member in members)


def parameters(argtypes: tuple[Any, ...], values: Mapping[str, Any]) -> tuple[Scalar | Pointer, ...]:
    pairs = zip(argtypes, values.items(), strict=True)
    return tuple(item for argtype, (name, value) in pairs for item in _flatten(argtype, name, value))


def _flatten(argtype: Any, name: str, value: Any) -> Iterator[Scalar | Pointer]:
    if is_type(value):
        raise Error(
            f"The argument {name} is a type, and a launch needs values.", "Pass the arrays themselves."
        )
    value = value.value if isinstance(value, ArgHint) else value
    if isinstance(argtype, types.Array):
        array = describe_array(value)
        # meminfo, parent, item count, item size, pointer, shape, strides
        yield from (
            _word(0),
            _word(0),
            _word(array.size, layout=True),
            _word(array.dtype.itemsize, layout=True),
        )
        yield Pointer(name, value)
        yield from (_word(number, layout=True) for number in (*array.shape, *array.strides))
    elif isinstance(argtype, types.Record):
        yield Pointer(name, value)
    elif isinstance(argtype, types.BaseTuple):
        for index, (item_type, item) in enumerate(zip(argtype, value, strict=True)):
            yield from _flatten(item_type, f"{name}[{index}]", item)
    elif isinstance(argtype, types.EnumMember):
        yield from _flatten(argtype.dtype, name, value.value)
    elif isinstance(argtype, types.Complex):
        for part in (value.real, value.imag):
            yield from _flatten(argtype.underlying_float, name, part)
    elif isinstance(
        argtype, types.Integer | types.Float | types.Boolean | types.NPDatetime | types.NPTimedelta
    ):
        with np.errstate(over="ignore"):
            data = np.asarray(value).astype(as_dtype(argtype)).tobytes()
        yield Scalar(data, integer=isinstance(argtype, types.Integer | types.Boolean), name=name)
    else:
        raise Error(
            f"The argument {name} is a {argtype}, which cannot be copied to the measuring process.",
            "Pass arrays, numbers, records or tuples of them.",
        )


class Spans:
    """Where a launch's arrays lie, read from its raw parameters in the order that `_flatten` gives them."""

    def __init__(self, argtypes: tuple[Any, ...]) -> None:
        self._pointers: list[tuple[int, Any]] = []
        self.indices: list[int] = []  # of each parameter that is an address, a size or a stride
        self._place(argtypes, 0)
        self.pointers = [at for at, _ in self._pointers]

    def __call__(self, values: Sequence[int]) -> dict[int, Span]:
        spans = {}
        for at, argtype in self._pointers:
            start = values[at]
            if isinstance(argtype, int):
                spans[at] = start, start + argtype
            elif argtype.layout != "A":
                spans[at] = start, start + values[at - 2] * values[at - 1]
            else:
                middle = at + 1 + argtype.ndim
                shape, strides = values[at + 1 : middle], values[middle : middle + argtype.ndim]
                spans[at] = span_of(start, shape, strides, values[at - 1])
        return spans

    def _place(self, argtypes: Any, at: int) -> int:
        for argtype in argtypes:
            if isinstance(argtype, types.BaseTuple):
                at = self._place(argtype, at)
            elif isinstance(argtype, types.Array):
                self._pointers.append((at + 4, argtype))
                self.indices += range(at + 2, at + 5 + 2 * argtype.ndim)
                at += 5 + 2 * argtype.ndim
            elif isinstance(argtype, types.Record):
                self._pointers.append((at, argtype.size))
                self.indices.append(at)
                at += 1
            else:
                at += 2 if isinstance(argtype, types.Complex) else 1
        return at


def _word(value: int, layout: bool = False) -> Scalar:
    return Scalar(struct.pack("<q", value), layout)
