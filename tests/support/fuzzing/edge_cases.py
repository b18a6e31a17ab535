"""Kernels at the edges of what the edits before NVVM must get right. Each is tuned on its first arguments."""

import numpy as np

from tests.support.fuzzing.variants import THREADS, Case

MIN, MAX = -(2**63), 2**63 - 1
POINT = np.dtype([("x", "f8"), ("n", "i4"), ("v", "f4", (3,))], align=True)


_WALK = """
@cuda.jit
def k(out, start, stop, step):
    i = cuda.grid(1)
    trips, last = 0, start
    for last in range(start, stop, step):
        out[i, trips] = last
        trips += 1
        if trips == 6:
            break
    else:
        out[i, 6] = -1
    out[i, 7] = last
"""
_RANGES = [
    (0, 5, 1),
    (1, 9, 3),
    (4, 4, 1),
    (9, 2, 1),
    (-4, 3, 2),
    (5, -7, -3),
    (2, 8, -1),
    (0, 5, 0),
    (3, 900, 7),
]


def _extremes(least, most):
    half = most // 2 + 1
    return [
        *[(most - 3, most, 2), (least + 3, least, -2), (least, most, 1), (most, least, 1), (0, most, half)],
        *[(most, least, -1), (-half, half, half), (1, least, 1), (0, 2**29, 2**29 - 1), (0, least, least)],
    ]


def _walk(dtype, variants):
    return Case(_WALK, lambda pool, *ends: (pool.ints(THREADS, 8), *map(dtype, ends)), variants)


def _rows(pool, starts, columns, dtype):
    return pool.of(starts, dtype), pool.of(np.resize(columns, 30), dtype), pool.ints(30), pool.ints(THREADS)


_ROWS = """
@cuda.jit
def k(starts, columns, x, y):
    row = cuda.grid(1)
    for at in range(starts[row], starts[row + 1]):
        y[row] += x[columns[at]] + x[at]
"""
_ROW_VARIANTS = [(range(0, 27, 3), [1, 7]), (range(-12, 15, 3), [-30, -1, 29]), (range(24, -3, -3), [0])]


def _overlapping(pool, shift):
    both = pool.ints(64)
    return both[:16], both[16:32], both[shift : shift + 16]


CASES = {
    "range of int64": _walk(np.int64, _RANGES + _extremes(MIN, MAX)),
    "range of int32": _walk(np.int32, _RANGES + _extremes(-(2**31), 2**31 - 1)),
    "range of uint64": _walk(np.uint64, [(0, 5, 1), (9, 2, 1), (MAX - 2, MAX + 3, 1), (1, 2**64 - 1, 2)]),
    "other iterators": Case(
        """
        @cuda.jit
        def k(a, out, n):
            i = cuda.grid(1)
            for place, value in enumerate(a[i, ::2], n):
                if value % 3 == 0:
                    continue
                out[i] += place * value
            for left, right in zip(range(n, -3, -1), a[-1 - i]):
                out[i] ^= a[i, left] * right
            steps = iter(range(len(range(n, 9, 2))))
            for first in steps:
                for second in steps:
                    out[i] += first * 7 + second
        """,
        lambda pool, n: (pool.ints(THREADS, 9), pool.ints(THREADS), n),
        [(4,), (0,), (8,), (-2,)],
    ),
    "division": Case(
        """
        @cuda.jit
        def k(a, out, n, d):
            i = cuda.grid(1)
            out[i, 0], out[i, 1] = i // d, i % d
            out[i, 2], out[i, 3] = divmod(i - n, d)
            out[i, 4] = a[(i - 1) % a.size] + a[(n * i) // (d * d + 1) % 5 - 2]
            out[i, 5] = a[(i * 6364136223846793005 + n) % a.size]
            out[i, 6] = a[(n * n * n * i >> 3) % a.size] + (n >> (d & 63)) + (i << (d & 63))
        """,
        lambda pool, n, d: (pool.ints(11), pool.ints(THREADS, 7), n, d),
        [(3, 4), (0, 1), (5, 0), (2**29, 2**29), (2**29 - 1, 33), (-7, 3), (7, -3), (MIN, -1)],
    ),
    "negative indices": Case(
        """
        @cuda.jit(device=True)
        def around(row, at, reach):
            total = 0
            for step in range(-reach, reach + 1):
                total += row[at + step] * (step + 9)
            return total

        @cuda.jit
        def k(a, out, reach):
            i = cuda.grid(1)
            out[i - 1, 0] = a[i - 1, -1] + around(a[-i], i, reach)
            for back in range(reach):
                out[i - 1, 1] += a[i - back, a.shape[1] - 1 - back] + a[i:, i - 3 :][0, back - 1]
            at = i
            while at > -3:
                out[i - 1, 2] += a[0, at]
                at -= 2
        """,
        lambda pool, reach, width: (pool.ints(THREADS, width), pool.ints(THREADS, 3), reach),
        [(2, 12), (0, 8), (3, 20), (-1, 9)],
    ),
    "rows of int32": Case(_ROWS, lambda pool, *rest: _rows(pool, *rest, np.int32), _ROW_VARIANTS),
    "rows of int64": Case(_ROWS, lambda pool, *rest: _rows(pool, *rest, np.int64), _ROW_VARIANTS),
    "flat index": Case(
        """
        @cuda.jit
        def k(a, out, n, m, shift):
            i = cuda.grid(1)
            for j in range(min(n, 3)):
                for c in range(2):
                    out[i] += a[((i * n + j) * m + c) - (i * n * m) + shift] * (c + 2)
        """,
        lambda pool, *rest: (pool.ints(200), pool.ints(THREADS), *rest),
        [(3, 4, 5), (2**14, 40, 0), (2**28, 7, 1), (2**40, 9, 3), (3, -4, -9)],
    ),
    "declared strides": Case(
        """
        @cuda.jit("void(i8[:], i8[:, :], i8[:])")
        def k(a, b, out):
            i = cuda.grid(1)
            for j in range(b.shape[1]):
                out[i] += a[j - 1] * b[i, j]
        """,
        lambda pool, step, turn: (pool.ints(30)[::step], turn(pool.ints(9, 9)), pool.ints(24)[::step]),
        [(1, np.asarray), (1, np.transpose), (3, np.asarray), (-1, np.flipud), (1, np.flipud)],
    ),
    "overlap": Case(
        """
        @cuda.jit
        def k(a, b, out):
            if cuda.grid(1) == 0:
                for j in range(a.size):
                    out[j] += a[3] + (b[j] if out[j] & 1 else out[j - 1])
        """,
        _overlapping,
        [(32,), (0,), (2,), (17,), (48,)],
    ),
    "tuples and records": Case(
        """
        @cuda.jit
        def k(pair, points, one, flag):
            i = cuda.grid(1)
            (source, target), shift = pair
            kept = cuda.local.array((2, 3), int64)
            for j in range(3):
                kept[i % 2, j] = source[i + j - shift]
                points[i].v[j] = j + one.n
            points[i].n = kept[i % 2, -1] + (4, 5, 6)[i % 3]
            target[i] = kept[i % 2, shift % 3] if flag else one.n
        """,
        lambda pool, shift, flag: (
            ((pool.ints(12), pool.ints(THREADS)), shift),
            pool.of(np.zeros(THREADS, POINT)),
            pool.of(np.ones(1, POINT))[0],
            flag,
        ),
        [(1, True), (5, True), (0, False), (-1, True)],
    ),
    "shared memory and atomics": Case(
        """
        @cuda.jit
        def k(a, out, totals, n):
            i = cuda.threadIdx.x
            tile = cuda.shared.array(8, int64)
            for trip in range(n):
                tile[i] = a[i] + out[i]
                cuda.syncthreads()
                out[i] = tile[i - 1] + trip
                cuda.syncthreads()
                cuda.atomic.add(totals, i % 3 - 1, out[i - 2])
                cuda.syncthreads()
        """,
        lambda pool, n: (pool.ints(THREADS), pool.ints(THREADS), pool.ints(3), n),
        [(3,), (0,), (9,)],
    ),
    "a product that leaves the loop": Case(
        """
        @cuda.jit
        def k(a, b, out, n):
            i = cuda.grid(1)
            for j in range(n):
                out[i, 0] += a[i] * b[0]
                out[i, 1] += (a[j] - b[i]) ** 2 + (b[j] - a[i]) ** 2
                out[i, 2] = out[i, 2] * b[1] + 1.0
        """,
        lambda pool, n: (*(pool.reals(16, dtype="f4") for _ in "ab"), pool.reals(THREADS, 3, dtype="f4"), n),
        [(9,), (1,), (16,)],
    ),
    "complex numbers": Case(
        """
        @cuda.jit
        def k(z, w, out, scale):
            i = cuda.grid(1)
            for j in range(z.size):
                out[i] += z[j] * w[i] * scale - 1j * w[j].conjugate() / (z[i] + 2.5)
                out[i] -= z[0].real * w[0].imag - abs(w[j]) * math.exp(-z[j].imag ** 2)
        """,
        lambda pool, n: (pool.complexes(n), pool.complexes(n), pool.complexes(THREADS), 0.3 - 2j),
        [(9,), (8,), (21,)],
        needs_gpu=True,
    ),
    **{
        f"functions of constants, fastmath={fastmath}": Case(
            f"""
            @cuda.jit(fastmath={fastmath})
            def k(a, out, n):
                i = cuda.grid(1)
                for j in range(n):
                    t = float32(j + n)
                    out[i, j, 0], out[i, j, 1], out[i, j, 2] = a[i] / t, math.log(t), math.exp(-t) + a[i]
                    out[i, j, 3], out[i, j, 4] = math.sqrt(t), math.tan(t) * a[i] ** float32(n)
                for j in range(12):
                    t = float32(j + 3)
                    out[i, j, 5], out[i, j, 6], out[i, j, 7] = a[i] / t, math.log(t), math.sin(t)
            """,
            lambda pool, n: (pool.reals(THREADS, dtype="f4"), pool.reals(THREADS, 12, 8, dtype="f4"), n),
            [(11,), (3,)],
            needs_gpu=True,
        )
        for fastmath in (False, True)
    },
    "functions and local arrays": Case(
        """
        TABLE = np.arange(5, dtype=np.float32) / 3

        @cuda.jit
        def k(a, out, n):
            i = cuda.grid(1)
            kept = cuda.local.array(4, float32)
            for j in range(4):
                kept[j] = a[i] * a[j] * cuda.const.array_like(TABLE)[j - 2]
            total = a[0] + a[i]
            for j in range(4):
                total += kept[j]
            for j in range(n):
                total += math.exp(a[j]) - a[j] / a[i] * (a[i] if a[j] > 0 else a[j] * a[j])
                out[i] += math.sin(a[1]) + total * total - cuda.shfl_down_sync(0xFF, total, 0)
        """,
        lambda pool, n: (pool.reals(16, dtype="f4"), pool.reals(THREADS, dtype="f4"), n),
        [(9,), (1,), (16,)],
        needs_gpu=True,
        may_be_refused=True,
    ),
}
