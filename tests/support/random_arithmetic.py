"""Seeded kernels of sums and products on real data, whose rounding shows any change in what is fused."""

import random

import numpy as np

from tests.support.edit_cases import THREADS, Case

_SOURCE = """
@cuda.jit(device=True)
def mixed(p, q, r):
    return p * q - r * r

@cuda.jit(fastmath={fastmath})
def k(a, b, out, s, n):
    i = cuda.grid(1)
    x, y = a[i], b[i] * s
    kept = cuda.local.array(3, a.dtype)
    kept[0] = kept[1] = kept[2] = a[0]
    j = 1
{body}
    out[i, 3] = x + kept[1]
    out[i, 4] = y
"""
_LEAVES = (
    "a[i]",
    "a[j]",
    "b[j]",
    "b[0]",
    "x",
    "y",
    "s",
    "out[i, 0]",
    "kept[j % 3]",
    "0.25",
    "a.dtype.type(1.3)",
)


def random_case(seed):
    draw = random.Random(seed)
    dtype = draw.choice([np.float32, np.float32, np.float64, np.complex128])
    real = ".real" if dtype is np.complex128 else ""

    def value(depth):
        if not depth:
            return draw.choice(_LEAVES)
        p, q, r = (value(draw.randrange(depth)) for _ in range(3))
        forms = [f"({p} * {q} + {r})", f"({p} - {q} * {r})", f"({p} * {q})", f"({p} + {q})", f"(-{p} * {q})"]
        forms += [f"({p} / {q})", f"({p}) ** 2", f"mixed({p}, {q}, {r})", f"({p} if a[j]{real} > 0 else {q})"]
        return draw.choice([*forms, f"math.exp(-abs({p}))", f"({p} * {q} + {r} * {p})"])

    def statements(depth, indent):
        for _ in range(draw.randint(1, 3)):
            heads = ["for j in range(n):", "for j in range(3):", f"if b[j]{real} < x{real}:"]
            if depth and draw.random() < 0.6:
                yield indent + draw.choice(heads)
                yield from statements(depth - 1, indent + "    ")
            else:
                target = draw.choice(["x", "y", "out[i, 0]", "out[i, 1]", "out[i, 2]", "kept[j % 3]"])
                yield f"{indent}{target} {draw.choice(['=', '+=', '+=', '-='])} {value(2)}"

    def arguments(pool, n):
        def data(*shape):
            return pool.complexes(*shape) if real else pool.reals(*shape, dtype=dtype)

        return data(16), data(16), data(THREADS, 5), dtype(0.7), n

    def is_same(*memories):
        """But for the signs and payloads of NaNs."""
        numbers = [memory.view(np.float32 if dtype is np.float32 else np.float64) for memory in memories]
        return len({np.where(np.isnan(each), np.nan, each).tobytes() for each in numbers}) == 1

    source = _SOURCE.format(fastmath=draw.random() < 0.2, body="\n".join(statements(2, "    ")))
    return Case(source, arguments, [(3,), (1,), (5,)], needs_gpu=True, may_be_refused=True, is_same=is_same)
