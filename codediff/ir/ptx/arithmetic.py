"""What PTX's arithmetic computes, for many lanes at once. Every value is an array of uint64 that holds its bits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codediff.ir.ptx.opcodes import Mnemonic
from codediff.ir.ptx.statements import Statement

Bits = np.ndarray[Any, np.dtype[np.uint64]]
Operation = Callable[..., Bits]

_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
_INTEGERS = {f"{sign}{bits}": bits for sign in "bus" for bits in (8, 16, 32, 64)} | {"pred": 1}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal},
}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "rcp": np.reciprocal},
    **{"abs": np.abs, "neg": np.negative, "sqrt": np.sqrt},
    **{"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh},
    "min": lambda *values: functools.reduce(np.fmin, values),
    "max": lambda *values: functools.reduce(np.fmax, values),
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "copysign": lambda sign, size: np.copysign(size, sign),
    **dict.fromkeys(("fma", "mad"), lambda a, b, c: a.astype(np.longdouble) * b + c),
}


def compute(instruction: Statement, operands: Sequence[Bits]) -> Bits | None:
    """The result from the source operands; None for an instruction that is not understood here."""
    found = operation(instruction.mnemonic)
    with np.errstate(all="ignore"):
        return found(*operands) if found else None


@functools.lru_cache(maxsize=1024)
def operation(name: Mnemonic) -> Operation | None:
    """Integers are exact. Floats may differ from a GPU's in the last place, and keep their subnormals."""
    types = [word for word in name.modifiers if word in _INTEGERS or word in _FLOATS]
    words = set(name.modifiers) - set(types)
    if not types or "cc" in words:
        return None
    if name.opcode == "mov":
        return lambda a: a & _mask(types[0])
    if name.opcode == "selp":
        return lambda a, b, choice: np.asarray(np.where(choice, a, b), np.uint64) & _mask(types[0])
    if name.opcode == "setp":
        return _comparison(name.modifiers[0], words, types[0])
    if name.opcode == "cvt":
        return _conversion(words, *types) if len(types) == 2 else None
    if types[0] in _FLOATS:
        return _on_floats(name.opcode, words, types[0])
    found = None if "sat" in words or "relu" in words else _on_integers(name.opcode, words, types[0])
    mask = _mask(f"b{2 * _INTEGERS[types[0]]}" if "wide" in words else types[0])
    return found and (lambda *operands: found(*operands).astype(np.uint64, copy=False) & mask)


def number(bits: Bits, type_name: str) -> Any:
    """The values that the bits stand for: floats, int64 if the type is signed, else uint64."""
    if type_name in _FLOATS:
        return bits.astype(f"u{int(type_name[1:]) // 8}").view(_FLOATS[type_name])
    if type_name[0] == "s":
        return bits.astype(f"i{_INTEGERS[type_name] // 8}").astype(np.int64, copy=False)
    return bits & _mask(type_name)


@functools.cache
def _mask(type_name: str) -> np.uint64:
    return np.uint64(2 ** (_INTEGERS.get(type_name) or int(type_name[1:])) - 1)


def _float_bits(values: Any, type_name: str) -> Bits:
    bits: Bits = values.astype(_FLOATS[type_name]).view(f"u{int(type_name[1:]) // 8}").astype(np.uint64)
    return bits


def _on_floats(opcode: str, words: set[str], type_name: str) -> Operation | None:
    if opcode not in _ON_FLOATS or not words <= {"rn", "ftz", "approx", "full"}:
        return None
    return lambda *operands: _float_bits(
        _ON_FLOATS[opcode](*(number(operand, type_name) for operand in operands)), type_name
    )


def _on_integers(opcode: str, words: set[str], type_name: str) -> Callable[..., Any] | None:
    bits = _INTEGERS[type_name]
    own = functools.partial(number, type_name=type_name)

    def product(a: Bits, b: Bits) -> Any:
        if "lo" in words:
            return a * b
        if "wide" in words:
            return (own(a) * own(b)).astype(np.uint64)
        if bits < 64:
            return (own(a) * own(b) >> bits).astype(np.uint64)
        return ((own(a).astype(object) * own(b).astype(object) >> 64) % 2**64).astype(np.uint64)

    def remainder(a: Bits, b: Bits) -> Any:
        return np.fmod(own(a), own(b))

    def count(amount: Bits) -> Bits:
        return amount & _mask("u32")

    def ones(length: Bits) -> Bits:
        return (np.uint64(1) << (length & 0xFF)) - 1

    def extract(a: Bits, start: Bits, length: Bits) -> Any:
        field = (own(a) >> (start & 0xFF).astype(own(a).dtype)).astype(np.uint64) & ones(length)
        is_negative = field & ~(ones(length) >> 1) != 0
        return np.where(is_negative, field | ~ones(length), field) if type_name[0] == "s" else field

    def insert(a: Bits, b: Bits, start: Bits, length: Bits) -> Any:
        place = ones(length) << (start & 0xFF)
        return b & ~place | a << (start & 0xFF) & place

    def funnel(low: Bits, high: Bits, amount: Bits) -> Any:
        shift = np.minimum(count(amount), 32) if "clamp" in words else amount & 31
        pair = high << 32 | own(low)
        return pair << shift >> 32 if "l" in words else pair >> shift

    def permute(low: Bits, high: Bits, selector: Bits) -> Any:
        def byte(nibble: Any) -> Any:
            chosen = (high << 32 | own(low)) >> 8 * (nibble & 7) & 0xFF
            return np.where(nibble & 8, (chosen >> 7) * 0xFF, chosen)

        return sum(byte(selector >> 4 * position) << 8 * position for position in range(4))

    def each(function: Callable[[int], int]) -> Callable[[Bits], Any]:
        return lambda a: np.array([function(value) for value in own(a).tolist()], np.uint64)

    table: dict[str, Callable[..., Any]] = {
        **_LOGIC,
        "add": np.add,
        "sub": np.subtract,
        "neg": np.negative,
        "not": np.invert,
        "cnot": lambda a: own(a) == 0,
        "mul": product,
        "mad": lambda a, b, c: product(a, b) + c,
        "div": lambda a, b: (own(a) - remainder(a, b)) // own(b),
        "rem": remainder,
        "abs": lambda a: np.abs(own(a)),
        "min": lambda a, b: np.minimum(own(a), own(b)),
        "max": lambda a, b: np.maximum(own(a), own(b)),
        "shl": lambda a, amount: a << count(amount),  # NumPy, like PTX, clamps a shift past the width
        "shr": lambda a, amount: (value := own(a)) >> count(amount).astype(value.dtype),
        "shf": funnel,
        "bfe": extract,
        "bfi": insert,
        **({} if words else {"prmt": permute}),
        "popc": each(int.bit_count),
        "clz": each(lambda value: bits - value.bit_length()),
        "brev": each(lambda value: int(f"{value:0{bits}b}"[::-1], 2)),
    }
    return table.get(opcode)


def _comparison(test: str, words: set[str], type_name: str) -> Operation | None:
    compare = _COMPARISONS.get(test[:2]) if test not in ("num", "nan") else None
    joined = next((_LOGIC[word] for word in words if word in _LOGIC), None)

    def compared(a: Bits, b: Bits, *other: Bits) -> Bits:
        left, right = number(a, type_name), number(b, type_name)
        result = compare(left, right) if compare else test == "num"
        if type_name in _FLOATS:
            result = np.where(np.isnan(left) | np.isnan(right), test == "nan" or test[2:] == "u", result)
        bits: Bits = np.asarray(result, np.uint64)
        return joined(bits, *other) if joined else bits

    return compared if compare or test in ("num", "nan") else None


def _conversion(words: set[str], to: str, source: str) -> Operation | None:
    rounding = next((_ROUNDINGS[word] for word in words if word in _ROUNDINGS), None)
    if not words <= {"rn", "ftz", *_ROUNDINGS}:
        return None

    def converted(a: Bits) -> Bits:
        value = rounding(number(a, source)) if rounding else number(a, source)
        if to in _FLOATS:
            return _float_bits(value, to)
        if source in _FLOATS:  # it saturates, and a NaN gives 0
            limits = np.iinfo(f"{'i' if to[0] == 's' else 'u'}{_INTEGERS[to] // 8}")
            value = np.nan_to_num(value.astype(np.float64))
            within = np.clip(value, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
            value = np.where(value >= limits.max + 1.0, limits.max, within)
        # A register that is wider than a small signed type holds its sign too.
        bits: Bits = number(value.astype(np.uint64), to).astype(np.uint64)
        return bits & _mask("u64" if _INTEGERS[to] == 64 else "u32")

    return converted
