"""One small kernel of each kind that Numba can launch. `KINDS` makes each afresh, with its arguments."""

import math

import numpy as np
from numba import cuda, float32, int32, njit
from numba.cuda import bf16
from numba.cuda.random import xoroshiro128p_dtype, xoroshiro128p_uniform_float32
from numba.extending import register_jitable

TABLE = np.arange(64, dtype=np.float32) ** 2
PARTICLE = np.dtype([("position", "f4"), ("mass", "f8"), ("id", "i2")], align=True)
TRIPLE_IN_C = 'extern "C" __device__ int triple(float* result, float x) { *result = 3 * x; return 0; }'
KINDS = {}


def floats(dtype=np.float32):
    return np.linspace(1, 2, 64).astype(dtype)


def kind(*arguments, **options):
    def register(function):
        KINDS[function.__name__] = lambda: (
            cuda.jit(function, **options),
            [make() for make in arguments or [floats]],
        )
        return function

    return register


@cuda.jit(device=True)
def square(v):
    return v * v


@cuda.jit(device=True)
def norm(a, b):
    return math.sqrt(square(a) + square(b))


@cuda.jit(device=True, inline="always")
def halve(v):
    return v * float32(0.5)


@cuda.jit("float32(float32)", device=True) if cuda.is_available() else cuda.jit(device=True)
def negate(v):
    return -v


@njit
def cube(v):
    return v * v * v


@register_jitable
def offset(v):
    return v + float32(3)


triple = cuda.declare_device("triple", "float32(float32)", link=cuda.CUSource(TRIPLE_IN_C))


@kind()
def nested(x):
    i = cuda.grid(1)
    x[i] = negate(norm(x[i], x[i] + float32(1)))


@kind()
def inlined(x):
    x[cuda.grid(1)] = halve(x[cuda.grid(1)])


@kind()
def from_njit(x):
    x[cuda.grid(1)] = offset(cube(x[cuda.grid(1)]))


@kind()
def shared(x):
    tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
    tile[t] = x[t]
    cuda.syncthreads()
    x[t] = tile[63 - t]


@kind()
def dynamic_shared(x):
    tile, t = cuda.shared.array(0, float32), cuda.threadIdx.x
    tile[t] = x[t]
    cuda.syncthreads()
    x[t] = tile[63 - t]


@kind()
def local(x):
    own, t = cuda.local.array(32, float32), cuda.threadIdx.x
    for k in range(32):
        own[k] = x[t] * float32(k)
    x[t] = own[t & 31]


@kind()
def constant(x):
    x[cuda.grid(1)] += cuda.const.array_like(TABLE)[cuda.grid(1)]


@kind(floats, lambda: np.zeros(2, np.int32))
def atomics(x, counts):
    cuda.atomic.add(counts, 0, 1)
    cuda.atomic.max(counts, 1, int32(x[cuda.grid(1)]))


@kind()
def shuffles(x):
    x[cuda.grid(1)] += cuda.shfl_down_sync(0xFFFFFFFF, x[cuda.grid(1)], 1)


@kind(floats, lambda: np.arange(1, 129, dtype=np.uint64).view(xoroshiro128p_dtype))
def random_states(x, states):
    x[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))


@kind(lambda: floats(np.float16), lambda: np.float16(1.5))
def half(x, a):
    x[cuda.grid(1)] = cuda.fp16.hsin(x[cuda.grid(1)] * a)


@kind()
def brain_half(x):
    v = bf16.bfloat16(x[cuda.grid(1)])
    x[cuda.grid(1)] = float32(v * v)


@kind(lambda: floats(np.complex64), lambda: np.complex64(1 + 2j))
def complex_numbers(x, a):
    x[cuda.grid(1)] *= a


@kind(lambda: np.ones(64, PARTICLE), lambda: np.ones(1, PARTICLE)[0])
def records(particles, step):
    particles[cuda.grid(1)].position += step.mass * cuda.grid(1)


@kind(lambda: (floats(), floats()), lambda: (2, 0.5, True))
def tuples(arrays, numbers):
    if numbers[2]:
        arrays[0][cuda.grid(1)] = arrays[1][cuda.grid(1)] * numbers[0] + numbers[1]


@kind()
def printing(x):
    if x[cuda.grid(1)] < 0:
        print("negative", x[cuda.grid(1)])
    x[cuda.grid(1)] += float32(1)


@kind()
def reshape(x):
    x.reshape(8, 8)[cuda.grid(1) // 8, cuda.grid(1) % 8] += float32(1)


@kind()
def cooperative(x):
    v = x[63 - cuda.grid(1)]
    cuda.cg.this_grid().sync()
    x[cuda.grid(1)] = v


@kind()
def linked(x):
    x[cuda.grid(1)] = triple(x[cuda.grid(1)])


@kind(lto=False)
def linked_without_lto(x):
    x[cuda.grid(1)] = triple(x[cuda.grid(1)])


def _with_options(name, **options):
    def function(x):
        x[cuda.grid(1)] = norm(math.sin(x[cuda.grid(1)]), x[cuda.grid(1)] / float32(3))

    function.__name__ = function.__qualname__ = name
    kind(**options)(function)


_with_options("debug", debug=True, opt=False)
_with_options("lineinfo", lineinfo=True)
_with_options("fastmath", fastmath=True)
_with_options("without_lto", lto=False)
_with_options("max_registers", max_registers=24)
_with_options("launch_bounds", launch_bounds=(64, 2))

LAUNCH = (1, 64, 0, 256)
