"""A seeded differential test: a quick launch gives the driver the kernel and the bytes that Numba's own does.

Numba chooses among signatures and marshals arguments as it always does. Only the kernels are empty shells.
"""

import contextlib
import ctypes
import enum
import itertools
import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from numba.cuda import dispatcher, types, typing
from numba.cuda.cudadrv.devicearray import DeviceRecord
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.typeof import typeof

import codediff
from codediff.frontends.numba.gpu.launch import absent_gpu
from codediff.toolchain.driver import cu
from tests.support.stand_in_driver import OK, StandInDriver

Pair = namedtuple("Pair", "first second")
Colour, Level = enum.Enum("Colour", {"red": 1, "blue": 7}), enum.IntEnum("Level", {"low": -1, "high": 300})
DTYPES = ("f4", "f8", "f2", "i1", "i4", "i8", "u1", "c8", "?")
NUMBERS = (
    0,
    1,
    -1,
    255,
    300,
    -129,
    2**31,
    2**32 + 5,
    2**63 - 1,
    -(2**63),
    2**63,
    0.1,
    -0.0,
    1e39,
    7e4,
    np.nan,
)


def sizes_of(argtypes):
    """The bytes that the driver reads for each of a kernel's parameters."""
    for argtype in argtypes:
        if isinstance(argtype, types.BaseTuple):
            yield from sizes_of(argtype)
        elif isinstance(argtype, types.Array):
            yield from [8] * (5 + 2 * argtype.ndim)
        elif isinstance(argtype, types.Complex):
            yield from [argtype.bitwidth // 16] * 2
        elif isinstance(argtype, types.Number):
            yield argtype.bitwidth // 8
        else:
            yield 1 if argtype == types.boolean else 8


class Shells:
    """Compiles nothing, and writes down each launch as (signature, grid, stream, parameters)."""

    def __init__(self, monkeypatch):
        self.launches, self._kernels = [], [None]
        monkeypatch.setattr(dispatcher.CUDADispatcher, "compile", lambda *args: self.compile(*args))
        monkeypatch.setattr(dispatcher, "launch", self._numbas_launch)
        monkeypatch.setattr(cu.types, "cuLaunchKernel", self._quick_launch)

    def compile(self, owner, argtypes):
        if argtypes not in owner.overloads:
            function = SimpleNamespace(handle=len(self._kernels), kernel=len(self._kernels))
            library, signature = (
                SimpleNamespace(get_cufunc=lambda: function),
                typing.signature(types.void, *argtypes),
            )
            self._kernels.append(argtypes)
            shell = dispatcher._Kernel._rebuild(False, "k", signature, library, False, False, None, [])
            shell.objectmode = False  # Numba reads it when it looks for a conversion, and `_rebuild` omits it
            owner.add_overload(shell, argtypes)
        return owner.overloads[argtypes]

    def _numbas_launch(self, stream, config, kernel, *values):
        given = [
            int(value or 0).to_bytes(8, "little", signed=True)
            if isinstance(value, int | None)
            else bytes(memoryview(value))
            for value in values
        ]
        parameters = [each[:size] for each, size in zip(given, sizes_of(self._kernels[kernel]), strict=True)]
        grid = config["grid"] if isinstance(config, dict) else config.grid
        self.launches.append((self._kernels[kernel], tuple(grid), int(stream.handle), parameters))

    def _quick_launch(self, kernel, *arguments):
        *shape, _, stream, address, _ = arguments
        sizes = list(sizes_of(self._kernels[int(kernel)]))
        parameters = list(map(ctypes.string_at, (ctypes.c_void_p * len(sizes)).from_address(address), sizes))
        self.launches.append((self._kernels[int(kernel)], tuple(shape[:3]), int(stream), parameters))
        return (OK,)


def view_of(array, rng):
    choices = (slice(None), slice(None), slice(1, None), slice(None, None, 2), slice(0, 1), slice(0, 0))
    view = array[tuple(rng.choice(choices) for _ in array.shape)]
    return view.T if rng.random() < 0.3 and not isinstance(view, cuda.devicearray.DeviceNDArray) else view


def numba_array(rng, shape, dtype):
    array = cuda.device_array(shape, dtype, order=rng.choice("CF"))
    return cuda.as_cuda_array(array) if rng.random() < 0.3 else array


def argument_maker(rng, libraries, depth=0):
    """What makes values that are alike, and often of one Numba type."""
    what, dtype, ndim = rng.randrange(10 - 2 * depth), rng.choice(DTYPES), rng.randint(1, 3)
    if what < 3:
        library = rng.choice(libraries)
        if rng.random() < 0.15:
            make = rng.choice((cuda.managed_array, cuda.mapped_array))
            return lambda: make((2, rng.randint(1, 3)), dtype, order=rng.choice("CF"))
        return lambda: view_of(library(rng, tuple(rng.choice((2, 3)) for _ in range(ndim)), dtype), rng)
    if what < 5:
        return lambda: rng.choice(NUMBERS)
    if what == 5:
        return lambda: np.array(rng.choice(NUMBERS[:7] + NUMBERS[11:])).astype(dtype)[()]
    if what == 6:
        others = (
            True,
            False,
            1 - 2j,
            *Colour,
            *Level,
            np.datetime64(5, "s"),
            np.timedelta64(-3, "ms"),
            "text",
        )
        return lambda: rng.choice(others)
    if what == 7:
        return lambda: DeviceRecord(np.dtype([("a", dtype), ("b", "f8")], align=rng.random() < 0.5))
    items, kind = [argument_maker(rng, libraries, 1) for _ in range(2)], rng.choice((tuple, Pair._make))
    return lambda: kind(item() for item in items)


def widened(value, rng):
    """A type that a declared signature may give this argument."""
    own = typeof(value)
    if isinstance(own, types.Array):
        return own.copy(layout="A")
    return from_dtype(np.dtype(rng.choice(DTYPES[:-1]))) if isinstance(own, types.Number) else own


def outcomes(shells, seed, libraries):
    """What each launch of one random kernel comes to: twice by Numba's way, and then under `apply`.

    Numba keeps one table of conversions for the process, and a launch that it refuses can add to that. So the first
    round depends on earlier tests, and only settles the table.
    """
    rng = random.Random(seed)
    makers = [argument_maker(rng, libraries) for _ in range(3)]
    calls = [[make() for make in makers] for _ in range(8)]
    streams = (0, cuda.stream())
    launches = [(rng.randint(1, 3), rng.choice(streams), rng.choice(calls)) for _ in range(30)]
    declared = []
    for call in calls[: rng.choice((0, 1, 2))]:
        with contextlib.suppress(ValueError):
            declared.append(tuple(widened(value, rng) for value in call))
    for context in (contextlib.nullcontext, contextlib.nullcontext, codediff.apply):
        kernel, seen = cuda.jit(lambda a, b, c: None), []
        for signature in declared:
            kernel.compile(signature)
            kernel.disable_compile()
        with context() as applied:
            for grid, stream, args in launches:
                try:
                    kernel[grid, 32, stream](*args)
                    seen.append(shells.launches.pop())
                except Exception as error:
                    seen.append(type(error))
        yield seen, applied


def check(shells, seeds, libraries):
    quick = made = 0
    for seed in seeds:
        _, (expected, _), (got, applied) = outcomes(shells, seed, libraries)
        assert got == expected and not shells.launches, seed
        quick, made = quick + applied.quick, made + sum(isinstance(each, tuple) for each in got)
    assert made > 15 * len(seeds) and quick > made / 3, "too few launches were compared"


pytestmark = pytest.mark.filterwarnings("ignore")


def test_numbas_own_arrays_and_all_other_values(monkeypatch):
    with absent_gpu.standing_in(), monkeypatch.context() as patch:
        StandInDriver(patch)
        check(Shells(patch), range(60), [numba_array])


@pytest.mark.gpu
def test_tensors_and_cupy_arrays(monkeypatch):
    import cupy
    import torch

    def tensor(rng, shape, dtype):
        made = torch.as_tensor(np.zeros(shape, dtype)).cuda()
        made = made.requires_grad_() if dtype == "f4" and rng.random() < 0.3 else made
        return made[..., :1].expand(shape) if rng.random() < 0.2 else made

    def cupy_array(rng, shape, dtype):
        return cupy.zeros(shape, dtype, rng.choice("CF"))[:: rng.choice((1, 1, -1))]

    check(Shells(monkeypatch), range(300), [numba_array, tensor, cupy_array])


def test_as_cuda_array_gives_what_numbas_own_does(monkeypatch):
    def described(array):
        fields = {
            name: getattr(array, name)
            for name in ("shape", "strides", "dtype", "size", "alloc_size", "flags")
        }
        return (
            fields,
            array.__cuda_array_interface__,
            array.gpu_data.size,
            array.size and array.gpu_data.owner,
            array.stream,
        )

    with absent_gpu.standing_in():
        StandInDriver(monkeypatch)
        rng = random.Random(0)
        arrays = [view_of(cuda.device_array((4, 3), dtype), rng) for dtype in itertools.repeat("f4", 100)]
        expected = [described(cuda.as_cuda_array(array)) for array in arrays]
        with codediff.apply():
            assert [described(cuda.as_cuda_array(array)) for array in arrays] == expected
