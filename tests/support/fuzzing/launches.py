"""Arguments and launches for a random kernel: the ones it is tuned on, and others that differ in some ways."""

import math
import random
from dataclasses import dataclass

import numpy as np

from codediff.frontends.numba.mlir.launcher import bind
from codediff.model.geometry import Launch
from codediff.model.launch import KernelCall, Pointer, Scalar
from tests.support.fuzzing.expressions import LIMITS, MATRIX, ROW, TABLE, TOTALS
from tests.support.fuzzing.kernels import ARRAYS, PARAMETERS

POOL_BYTES, ALIGNMENT = 2**19, 256
CHANGES = ("overlap", "shapes", "strides", "offsets", "signs", "big", "block", "grid", "flag", "extremes")
_BLOCKS = {1: ((32,), (16,), (7,), (24,), (1,)), 2: ((4, 4), (8, 2), (3, 5), (1, 8), (6, 1), (16, 4))}
_SPECIAL_REALS = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 6e-8, 1e-40, 1e-310, 6e4, 1e30, -1e300)


@dataclass(frozen=True)
class RandomLaunch:
    changes: tuple
    launch: Launch
    arguments: tuple
    pool: np.ndarray  # the bytes in which all the arrays lie

    def comparable(self, memory):
        """A copy of the pool with one NaN for all in `y`, since a NaN's sign and payload may differ."""
        memory, y = memory.copy(), self.arguments[PARAMETERS.index("y")]
        start = y.ctypes.data - self.pool.ctypes.data
        results = np.ndarray(y.shape, y.dtype, memory, start, y.strides)
        for part in (results.real, results.imag) if y.dtype.kind == "c" else (results,):
            part[np.isnan(part)] = np.nan
        return memory

    def mlir_call(self, interface):
        config = self.launch.grid, self.launch.block
        return bind(interface, config, dict(zip(PARAMETERS, self.arguments, strict=True)))

    def call(self):
        """Laid out as Numba does it."""
        parameters = []
        for name, value in zip(PARAMETERS, self.arguments, strict=True):
            if name in LIMITS:
                parameters.append(Scalar(value.tobytes()))
                continue
            parameters += (*map(_word, (0, 0, value.size, value.itemsize)), Pointer(name, value))
            parameters += map(_word, (*value.shape, *value.strides))
        return KernelCall(self.launch, tuple(parameters))


def _word(number):
    return Scalar(np.int64(number).tobytes())


def random_launches(kernel, rounds):
    """The tuned launch, one for each single change, and some with several.

    Floats other than `x` and `y` are small multiples of a quarter, so that no sum or product is rounded. With
    `rounds`, one launch has others.
    """
    generator = random.Random(kernel.seed)
    several = [tuple(generator.sample(CHANGES, count)) for count in (2, 3, 5)]
    singles = [(change,) for change in (*CHANGES, "signs") if change != "strides" or not kernel.is_contiguous]
    every = [(), *singles, *several, ("flag", "extremes"), ("flag", "shapes")]
    if rounds:
        every.append(("fractions",))
    return [_launch(kernel, changes, number) for number, changes in enumerate(every)]


def _launch(kernel, changes, number):
    usual, own = random.Random(kernel.seed), random.Random(f"{kernel.seed} {number}")

    def choose(change, ordinary, others):
        tuned = usual.choice(ordinary)  # drawn in any case, so that the later choices stay the same
        return own.choice([other for other in others if other != tuned]) if change in changes else tuned

    rank = kernel.dimensions
    block = choose("block", _BLOCKS[rank][:3], _BLOCKS[rank])
    grid = choose("grid", [(2, 2)], [(1, 1), (3, 1), (1, 3), (3, 2)])[:rank]
    launch = Launch((*grid, 1, 1)[:3], (*block, 1, 1)[:3])
    rows = choose(
        "shapes", [(50,), (64,)] if rank == 1 else [(7, 6), (8, 8)], [(1, 1), (5, 9), (13, 3), (0, 2)]
    )[:rank]
    if kernel.coverage == "untested":
        rows = launch.extents[:rank]
    shapes = dict.fromkeys(
        ("a", "b", "picks", "keys", "x"), (choose("shapes", [TABLE], [TABLE + 1, TABLE + 57]),)
    )
    shapes["m"] = choose("shapes", [(MATRIX, MATRIX + 4)], [(MATRIX + 5, MATRIX), (2 * MATRIX, MATRIX + 1)])
    shapes |= dict.fromkeys("pqry", (*rows, choose("shapes", [ROW], [ROW + 1, ROW + 3])))
    shapes["totals"] = (TOTALS,)
    pool = _Pool(own, "offsets" in changes, "strides" in changes and not kernel.is_contiguous)
    arrays = {name: pool.array(shapes[name], kernel.dtypes[name]) for name in ARRAYS}
    if "overlap" in changes:
        arrays["b"], arrays["p"] = arrays["a"], arrays["q"]
        if not kernel.is_contiguous and own.random() < 0.5:
            wider = pool.array((*rows, shapes["p"][-1] + 1), kernel.dtypes["p"])
            arrays["p"], arrays["q"] = wider[..., 1:], wider[..., :-1]
    if "fractions" in changes:
        for name in "abmpq":
            arrays[name] += pool.numbers.random(arrays[name].shape)
    pool.fill_keys(arrays["keys"], "extremes" in changes)
    for name in "xy":
        pool.fill_reals(arrays[name], "extremes" in changes)
    if "signs" not in changes:
        np.abs(arrays["picks"], out=arrays["picks"])
    scalars = (
        choose("signs", [5, 6], [0, 1, 2, 9]),
        choose("signs", [2, 3], [-9, -4, -1, -1, 0, 9]),
        choose("signs", [1, 2], [-3, -2, -1, 3]),
        choose("signs", [7], [0, 1, 20]),
        choose("big", [12, 1000], [2**31 - 2, -(2**31) + 1, 2**32 - 1, 2**41, -(2**35) - 3, -13]),
        choose("flag", [0], [1, 2, 3]),
    )
    typed = (np.dtype(kernel.dtypes[name]).type(value) for name, value in zip(LIMITS, scalars, strict=True))
    return RandomLaunch(changes, launch, (*arrays.values(), *typed), pool.used())


class _Pool:
    def __init__(self, generator, is_shifted, is_strided):
        self.random, self.is_shifted, self.is_strided = generator, is_shifted, is_strided
        self.numbers = np.random.default_rng(generator.getrandbits(32))
        memory = np.full(POOL_BYTES + ALIGNMENT, 0x11, np.uint8)
        self.bytes, self.end = memory[-memory.ctypes.data % ALIGNMENT :], ALIGNMENT

    def array(self, shape, dtype):
        steps = [self.random.choice((1, 2, -1)) if self.is_strided else 1 for _ in shape]
        whole, dtype = (
            [max(size, 1) * abs(step) for size, step in zip(shape, steps, strict=True)],
            np.dtype(dtype),
        )
        start = self.end + (dtype.itemsize if self.is_shifted else 0)
        flat = self.bytes[start : start + math.prod(whole) * dtype.itemsize].view(dtype)
        flat[:] = (
            self.numbers.integers(-16, 17, len(flat)) / 4
            if dtype.kind == "f"
            else self.numbers.integers(-100, 101, len(flat))
        )
        self.end = -(-(start + flat.nbytes + 64) // ALIGNMENT) * ALIGNMENT
        array = flat.reshape(whole, order=self.random.choice("CF") if self.is_strided else "C")
        return array[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]

    def fill_keys(self, array, is_extreme):
        """Small integers; or some of every size, with the type's ends among them."""
        limits = np.iinfo(array.dtype)
        least, most = (limits.min, limits.max) if is_extreme else (0, 100)
        array[...] = self.numbers.integers(least, most, array.shape, array.dtype, endpoint=True)
        if is_extreme:
            array[::3] >>= self.numbers.integers(0, limits.bits, array[::3].shape, array.dtype)
            array[::7] = self.numbers.choice(
                np.array([least, least + 1, most, most - 1], array.dtype), array[::7].shape
            )

    def fill_reals(self, array, is_extreme):
        """With all their digits, so that any change in rounding shows."""
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            values = self.numbers.standard_normal(part.shape)
            if is_extreme:
                special = self.numbers.choice(_SPECIAL_REALS, part.shape) * self.numbers.choice(
                    [1, 1.7], part.shape
                )
                values = np.where(self.numbers.random(part.shape) < 0.1, special, values)
            with np.errstate(all="ignore"):
                part[...] = values

    def used(self):
        return self.bytes[: self.end]
