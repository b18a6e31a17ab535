"""A Triton kernel's arguments: as its JIT sees them, as a saved result describes them, and as raw parameters."""

import hashlib
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from codediff.model.errors import Error
from codediff.model.geometry import Dim3
from codediff.model.launch import Pointer, Scalar, dim3
from codediff.support.arrays import describe_array, is_array

_INTEGERS = {"i1": 1, "u1": 1, **{f"{sign}{8 * size}": size for sign in "iu" for size in (1, 2, 4, 8)}}
_FLOATS = {"fp16": "<e", "fp32": "<f", "fp64": "<d"}
_DIVISOR = 16  # Triton compiles other code for pointers and integers that it divides
_PLAIN = (bool, int, float, str, type(None))


class _Tensor:
    """Just enough of a PyTorch tensor for Triton to specialise on."""

    def __init__(self, stands_for: Any, dtype: str, address: int, size: int) -> None:
        self.stands_for, self.dtype, self._address, self._size = stands_for, dtype, address, size

    def data_ptr(self) -> int:
        return self._address

    def ptr_range(self) -> int:
        return self._size


def bound(
    binder: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
    """The arguments by name, what Triton specialises on, and its options. Any library's arrays will do."""
    named, specialisation, options = binder(
        *map(_seen, args), **{name: _seen(v) for name, v in kwargs.items()}
    )
    named = {name: value.stands_for if type(value) is _Tensor else value for name, value in named.items()}
    return named, specialisation, options


def same(first: Any, second: Any) -> bool:
    """Python holds 1, 1.0 and True equal, and 0.0 and -0.0; compiled code does not."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple | list):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(
            same(value, second[name]) for name, value in first.items()
        )
    if type(first).__name__ == "constexpr":
        return same(first.value, second.value)
    return first.hex() == second.hex() if isinstance(first, float) else bool(first == second)


def describe(parameter: Any, value: Any, kind: Any, fact: Any, is_given: bool) -> dict[str, Any]:
    """One parameter as JSON, for `fits`."""
    is_constant = kind == "constexpr"
    described = {
        "name": parameter.name,
        "kind": str(kind),
        "fixed": portable(value) if is_constant else _dtype(value),
        "plain": isinstance(_unwrapped(value), _PLAIN),
        "divisible": not is_constant and "D" in str(fact or ""),
        "annotated": bool(parameter.annotation_type),
    }
    # A call may leave out a constant that then has the tuned value, or would have none.
    if is_constant and (not is_given or not parameter.has_default or same(parameter.default, value)):
        described["may_omit"] = True
    elif not is_constant and parameter.has_default and isinstance(parameter.default, _PLAIN):
        described["default"] = parameter.default
    return described


def signature_text(parameter: Mapping[str, Any]) -> str:
    if parameter["kind"] == "constexpr":
        return f"{parameter['name']}={parameter['fixed']}"
    return f"{parameter['name']}: {parameter['kind']}{' divisible by 16' if parameter['divisible'] else ''}"


def fits(parameter: Mapping[str, Any], value: Any) -> bool:
    """Whether the tuned code is sure to be right for this argument, judged without the kernel."""
    kind = parameter["kind"]
    if kind[0] == "*":
        return _dtype(value) == parameter["fixed"] and not (
            parameter["divisible"] and describe_array(value).address % _DIVISOR
        )
    value = _unwrapped(_seen(value))
    if kind == "constexpr":
        is_plain = isinstance(value, _PLAIN)
        return same(portable(value), parameter["fixed"]) and is_plain == parameter.get("plain", is_plain)
    if parameter.get("annotated"):
        is_alike = isinstance(value, int if kind in _INTEGERS else int | float)
    else:
        is_alike = kind in _kinds_of(value)
    return is_alike and not (parameter["divisible"] and value % _DIVISOR)


def portable(value: Any) -> Any:
    """A constant as JSON. A jitted function is known by Triton's hash of all its code, not by its name."""
    value = _unwrapped(value)
    if isinstance(value, _PLAIN):
        return value if not isinstance(value, float) or math.isfinite(value) else str(value)
    if hasattr(value, "cache_key") and hasattr(value, "src"):
        return f"{value.__name__}#{hashlib.sha256(value.cache_key.encode()).hexdigest()[:16]}"
    if isinstance(value, tuple | list):
        fields = getattr(value, "_fields", "")
        return f"{fields}({', '.join(repr(portable(item)) for item in value)})"
    return str(value)


def raw(name: str, kind: str, value: Any) -> Scalar | Pointer:
    if kind[0] == "*" and is_array(value):
        return Pointer(name, value)
    return Scalar(scalar(kind, value), integer=kind in _INTEGERS)


def scalar(kind: str, value: Any) -> bytes:
    """As Triton's launcher casts it in C: integers wrap, and floats too large become infinite."""
    if kind in _INTEGERS:
        size = _INTEGERS[kind]
        return (int(value) % (1 << 8 * size)).to_bytes(size, "little")
    if kind == "bf16":
        return scalar("fp32", value)[2:]
    if kind not in _FLOATS:
        raise not_plain()
    try:
        return struct.pack(_FLOATS[kind], value)
    except OverflowError:
        return struct.pack(_FLOATS[kind], math.copysign(math.inf, value))


def grid_of(grid: Any) -> Dim3:
    """Triton takes an empty grid, and launches nothing."""
    sizes = tuple(grid) if isinstance(grid, tuple | list) else (grid,)
    if 0 not in sizes:
        return dim3(grid, "grid")
    _, y, z = dim3([size or 1 for size in sizes], "grid")
    return 0, y, z


def not_plain() -> Error:
    return Error(
        "codediff launches Triton kernels on tensors and numbers, without clusters or scratch memory.",
        "Tuples, tensor descriptors and types can be inspected and tuned for spills, but not timed.",
    )


def _seen(value: Any) -> Any:
    if type(value) in _PLAIN or hasattr(value, "data_ptr"):
        return value
    if type(value).__module__.startswith("numba.") and hasattr(
        value, "layout"
    ):  # a type, such as float32[::1]
        return _Tensor(value, str(value.dtype), 0, 0)
    if not is_array(value):
        return value.item() if type(value).__module__ == "numpy" and hasattr(value, "item") else value
    layout = describe_array(value)
    return _Tensor(value, layout.type_name, layout.address, layout.span[1] - layout.span[0])


def _kinds_of(value: Any) -> tuple[str, ...]:
    """The type that Triton gives a number; its releases spell a bool's in two ways."""
    if isinstance(value, bool):
        return "i1", "u1"
    if isinstance(value, int):
        ranges = {"i32": range(-(2**31), 2**31), "i64": range(-(2**63), 2**63), "u64": range(2**64)}
        return tuple(kind for kind, values in ranges.items() if value in values)[:1]
    return ("fp32",) if isinstance(value, float) else ()


def _unwrapped(value: Any) -> Any:
    return value.value if type(value).__name__ == "constexpr" else value


def _dtype(value: Any) -> str | None:
    if not is_array(value):
        return None
    return (
        str(value.dtype).removeprefix("torch.")
        if hasattr(value, "dtype")
        else describe_array(value).type_name
    )
