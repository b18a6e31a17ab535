"""Other values for arrays and numbers: negative, huge, tiny, special, and near the constants in the code."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from codediff.gpu.comparison import Array

T = TypeVar("T")
Number = int | float
Random = np.random.Generator
_Recipe = Callable[[Random, Array], Array]  # from a sample of the user's values, as many new ones


def _limits(like: Array) -> tuple[float, float]:
    """The binary exponents of the least and the greatest magnitude."""
    info = np.finfo(like.dtype)
    return float(np.log2(info.smallest_subnormal)), float(info.maxexp)


def _magnitudes(random: Random, like: Array, low: float, high: float) -> Array:
    return np.exp2(random.uniform(low, high, like.size))


def _signed(random: Random, values: Array) -> Array:
    return np.where(random.random(values.size) < 0.5, -values, values)


def _of_one_size(random: Random, like: Array, low: float, high: float) -> Array:
    exponent = random.uniform(low, high)
    return _magnitudes(random, like, exponent - 2, exponent)


def _special(random: Random, like: Array) -> Array:
    info = np.finfo(like.dtype)
    values = [0, 1, 0.5, 2, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    return _signed(random, random.choice(np.array(values, like.dtype), like.size))


def _some(random: Random, like: Array, others: Array, share: float) -> Array:
    """A sum over many elements stays finite only if few of them are not."""
    chosen = random.random(like.size) < share
    chosen[random.integers(like.size)] = True
    return np.where(chosen, others.astype(like.dtype), like)


def _any_bits(random: Random, like: Array) -> Array:
    return np.frombuffer(random.bytes(like.nbytes), like.dtype)


FLOATS: dict[str, _Recipe] = {
    "values of either sign": lambda r, like: r.normal(size=like.size),
    "values from a millionth to a million": lambda r, like: _magnitudes(r, like, -20, 20),
    "large values of either sign": lambda r, like: _signed(r, _magnitudes(r, like, 0, 12)),
    "negative values": lambda r, like: -_of_one_size(r, like, -4, 8),
    "values of one random size": lambda r, like: _of_one_size(r, like, -30, 30),
    "a few special values": lambda r, like: _some(r, like, _special(r, like), 0.001),
    "many special values": lambda r, like: _some(r, like, _special(r, like), 0.3),
    "positive values of every size": lambda r, like: _magnitudes(r, like, *_limits(like)),
    "values of every size": lambda r, like: _signed(r, _magnitudes(r, like, *_limits(like))),
    "huge values": lambda r, like: _of_one_size(r, like, _limits(like)[1] / 4, _limits(like)[1]),
    "tiny values": lambda r, like: _of_one_size(r, like, _limits(like)[0], _limits(like)[0] / 4),
    "whole numbers": lambda r, like: r.integers(-4, 5, like.size),
    "zeros": lambda r, like: np.zeros_like(like),
}
INTEGERS: dict[str, _Recipe] = {
    "its values in another order": lambda r, like: r.permutation(like),
    "small numbers": lambda r, like: r.integers(0, 40, like.size),
    "small numbers of either sign": lambda r, like: r.integers(-4, 5, like.size),
    "numbers over their whole range": _any_bits,
    "numbers of every size": lambda r, like: (
        _any_bits(r, like) >> r.integers(0, 8 * like.itemsize, like.size).astype(like.dtype)
    ),
    "a few extreme numbers": lambda r, like: _some(
        r,
        like,
        r.choice(np.array([np.iinfo(like.dtype).min, np.iinfo(like.dtype).max], like.dtype), like.size),
        0.1,
    ),
    "zeros": lambda r, like: np.zeros_like(like),
}
NEAR_CONSTANTS = "values near the code's constants"


def refilled(random: Random, like: Array, kind: str, constants: Sequence[Number] = ()) -> Array:
    """As many values as `like`, a flat array, and of its type. A `kind` that is not for that type picks one that is."""
    if like.dtype.names:
        records = like.copy()
        for name in like.dtype.names:
            field = records[name]
            field[...] = refilled(random, field.ravel(), kind, constants).reshape(field.shape)
        return records
    if like.dtype.kind == "b":
        return random.random(like.size) < float(pick(random, (0, 0.1, 0.5, 1)))
    size = like.itemsize // (2 if like.dtype.kind == "c" else 1)
    plain = {"f": "f", "c": "f", "i": "i", "m": "i", "M": "i", "u": "u"}.get(like.dtype.kind)
    if plain is None or size > 8:
        return like
    numbers = np.ascontiguousarray(like).view(f"{plain}{size}")
    recipes = FLOATS if plain == "f" else INTEGERS
    with np.errstate(all="ignore"):
        if kind == NEAR_CONSTANTS and constants:
            values = _near(random, numbers, constants)
        else:
            values = (recipes.get(kind) or recipes[pick(random, list(recipes))])(random, numbers)
        return values.astype(numbers.dtype).view(like.dtype)


def candidates(constants: Sequence[Number]) -> list[Number]:
    """What may satisfy a test that is made of these constants, as 42 does `2 * n + 1 == 85`."""
    finite = [each for each in constants[:6] if abs(each) < float("inf")]
    solved: list[Number] = []
    for first, second in itertools.combinations(finite, 2):
        solved += (first - second, first + second, *([first / second, first * second] if second else ()))
    return [
        each for each in (*finite, *finite, *(-each for each in finite), *solved) if abs(each) < float("inf")
    ]


def pick(random: Random, options: Sequence[T]) -> T:
    """NumPy's own choice would convert the options to one type."""
    return options[int(random.integers(len(options)))]


def _near(random: Random, like: Array, constants: Sequence[Number]) -> Array:
    centres = candidates(constants) or [0]
    centres = [pick(random, centres)] if random.random() < 0.5 else centres
    if like.dtype.kind == "f":
        spreads = random.choice([0, 0, 1e-3, 0.1, 1], like.size) * random.normal(size=like.size)
        values = random.choice(np.array(centres, float), like.size)
        values = values + spreads * np.where(values, values, 1)
    else:
        wrapped = np.array([int(centre) % 2**64 for centre in centres], np.uint64)
        steps = random.choice([0, 0, 0, -1, 1, -9, 9], like.size).astype(np.uint64)
        values = random.choice(wrapped, like.size) + steps
    return _some(random, like, values, pick(random, [0.01, 0.5, 1]))
