"""Follows a finding's `by_hand` to the letter, on kernels whose arrays are not square."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from codediff import call
from tests.support.cells import run_cell

_REPLACEMENT = re.compile(r"Replace lines? (\d+)(?: to (\d+))? with:\n```\n(.*?)\n```", re.DOTALL)
_LAUNCH = re.compile(r"launch it as:\n```\n(.*?)\n```")
_PRELUDE = "from numba import uint64\nCURVE = np.arange(4096, dtype=np.float32)"


class Program(NamedTuple):
    """A kernel `k`, and its launch on arrays that have the names of its parameters."""

    source: str
    launch: str
    arrays: Callable[[], dict]
    described: tuple[str, str] = (
        "",
        "",
    )  # where the advice has words and no lines: the old code, and the new

    def job(self):
        return self._launched(call, self.arrays())

    def outputs(self):
        """On a GPU."""
        self._launched(lambda kernel: kernel, arrays := self.arrays())
        return arrays

    def _launched(self, wrap, arrays):
        namespace = run_cell(self.source, run_cell(_PRELUDE))
        return eval(self.launch, {**namespace, **arrays, "k": wrap(namespace["k"])})

    def following(self, by_hand):
        lines, launch = self.source.splitlines(), _LAUNCH.search(by_hand)
        for first, last, code in reversed(_REPLACEMENT.findall(by_hand)):
            lines[int(first) - 1 : int(last or first)] = code.splitlines()
        source = "\n".join(lines).replace(*self.described) + "\n"
        return self._replace(source=source, launch=launch[1] if launch else self.launch)


def program(body, shape, decorator="@cuda.jit", described=("", ""), **arrays):
    """Each array is a function, so that it is made only when it is needed."""
    names, body = ", ".join(arrays), textwrap.indent(inspect.cleandoc(body), "    ")
    return Program(
        f"{decorator}\ndef k({names}):\n{body}\n",
        f"k[{shape}]({names})",
        lambda: {name: make() for name, make in arrays.items()},
        described,
    )


def whole(*shape, below=4, dtype=np.float32):
    """Small whole numbers, whose sums are the same in any order."""
    return lambda: np.random.default_rng(sum(shape)).integers(0, below, shape, np.uint16).astype(dtype)


def zeros(*shape, dtype=np.float32):
    return lambda: np.zeros(shape, dtype)


N = 1 << 21
TREE = """
    part = cuda.shared.array(256, float32); t = cuda.threadIdx.x
    part[t] = x[cuda.grid(1)]
    gap = 1
    while gap < cuda.blockDim.x:
        cuda.syncthreads()
        {}
        gap *= 2
    if t == 0: out[cuda.blockIdx.x] = part[0]
"""
PRODUCT = """
    j, i = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = float32(0)
        for n in range(a.shape[1]):
            total += a[i, n] * b[n, j]
        c[i, j] = total
"""
_FACTORS = {"a": whole(500, 700), "b": whole(700, 1000), "c": zeros(500, 1000)}
_MANY_VALUES = """
    i, held = cuda.grid(1), cuda.local.array(48, float32)
    for n in range(48):
        held[n] = x[n, i]
    cuda.syncthreads()
    for n in range(48):
        y[n, i] = held[n] * held[47 - n]
"""
_ROWS = {"x": whole(48, 1 << 18), "y": zeros(48, 1 << 18)}
_COPY = "y[cuda.grid(1)] = x[cuda.grid(1)]"
# The kind of finding, then what sets the example apart.
PROGRAMS = {
    "uncoalesced: axes": program(
        """
        i, j = cuda.grid(2)
        if i < y.shape[0] and j < y.shape[1]:
            y[i, j] = x[i, j]
        """,
        "(63, 250), (16, 16)",
        x=whole(1000, 4000),
        y=zeros(1000, 4000),
    ),
    "uncoalesced: transpose": program(
        """
        j, i = cuda.grid(2)
        if i >= a.shape[0] or j >= a.shape[1]:
            return
        b[j, i] = a[i, j]
        """,
        "(125, 125), (32, 8)",
        a=whole(1000, 4000),
        b=zeros(4000, 1000),
    ),
    "uncoalesced: rows": program(
        """
        i = cuda.grid(1)
        total = float32(0)
        for j in range(32):
            total += a[i, j]
        out[i] = total
        """,
        "1024, 256",
        a=whole(1 << 18, 32),
        out=zeros(1 << 18),
    ),
    "bank_conflict: tile": program(
        """
        tile = cuda.shared.array((32, 32), float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        tile[y, x] = a[cuda.blockIdx.y * 32 + y, cuda.blockIdx.x * 32 + x]
        cuda.syncthreads()
        b[cuda.blockIdx.x * 32 + y, cuda.blockIdx.y * 32 + x] = tile[x, y]
        """,
        "(128, 32), (32, 32)",
        a=whole(1024, 4096),
        b=zeros(4096, 1024),
    ),
    "bank_conflict: tree": program(
        TREE.format("at = 2 * gap * t\n        if at < cuda.blockDim.x: part[at] += part[at + gap]"),
        "8192, 256",
        x=whole(N),
        out=zeros(8192),
    ),
    "divergence": program(
        TREE.format("if t % (2 * gap) == 0:\n            part[t] += part[t + gap]"),
        "8192, 256",
        x=whole(N),
        out=zeros(8192),
    ),
    "no_reuse": program(PRODUCT, "(32, 63), (32, 8)", **_FACTORS),
    "loop_overhead: range": program(PRODUCT, "(32, 63), (32, 8)", **_FACTORS),
    "index_overhead": program(PRODUCT, "(32, 63), (32, 8)", **_FACTORS),
    "loop_overhead: in": program(
        """
        i = cuda.grid(1)
        if x[i] in (3, 11, 19, 42, 77):
            out[i] = 1
        """,
        "8192, 256",
        x=whole(N, below=100, dtype=np.int32),
        out=zeros(N),
    ),
    "atomic_contention: sum": program(
        """
        i = cuda.grid(1)
        if i >= x.size:
            return
        cuda.atomic.add(out, 0, x[i] * x[i])
        """,
        "3907, 256",
        x=whole(1_000_000),
        out=zeros(1),
    ),
    "atomic_contention: histogram": program(
        "cuda.atomic.add(counts, x[cuda.grid(1)], 1)",
        "8192, 256",
        x=whole(N, below=300, dtype=np.int32),
        counts=zeros(300, dtype=np.int32),
    ),
    "idle_lanes: blocks": program(_COPY, "1 << 19, 4", x=whole(N), y=zeros(N)),
    "idle_lanes: one thread": program(
        """
        if cuda.grid(1) == 0:
            for n in range(1, x.size):
                y[n] = x[n] - x[n - 1]
        """,
        "64, 256",
        x=whole(20_000),
        y=zeros(20_000),
    ),
    "redundant_work": program(
        """
        for r in range(image.shape[0]):
            for c in range(image.shape[1]):
                image[r, c] = r - c
        """,
        "256, 256",
        image=zeros(50, 150, dtype=np.int32),
    ),
    "constant_serialised": program(
        """
        curve = cuda.const.array_like(CURVE)
        i = cuda.grid(1)
        out[i] = curve[where[i]]
        """,
        "8192, 256",
        where=whole(N, below=4096, dtype=np.int32),
        out=zeros(N),
    ),
    "fp64": program(
        """
        v = x[cuda.grid(1)]
        for _ in range(x.size >> 13):
            v = math.sqrt(v * 0.75 + 0.25)
        y[cuda.grid(1)] = v
        """,
        "8192, 256",
        x=whole(N),
        y=zeros(N),
    ),
    "small_grid": program(_COPY, "8, 1024", x=whole(8192), y=zeros(8192)),
    "debug_build": program(_COPY, "8192, 256", "@cuda.jit(debug=True, opt=False)", x=whole(N), y=zeros(N)),
    "spill": program(_MANY_VALUES, "1024, 256", "@cuda.jit(max_registers=32)", **_ROWS),
    "ignored_option": program(_COPY, "8192, 256", "@cuda.jit(max_registers=8)", x=whole(N), y=zeros(N)),
    "local_array": program(
        """
        i, counts = cuda.grid(1), cuda.local.array(12, int32)
        for n in range(12):
            counts[n] = 0
        for row in range(x.shape[0]):
            counts[x[row, i] & 7] += 1
        y[i] = counts[0] * counts[3] - counts[1] * counts[2]
        """,
        "1024, 256",
        described=(
            "counts[x[row, i] & 7] += 1",
            "for n in range(12): counts[n] += 1 if n == x[row, i] & 7 else 0",
        ),
        x=whole(8, 1 << 18, dtype=np.int32),
        y=zeros(1 << 18),
    ),
    "slow_division": program(
        """
        i = cuda.grid(1)
        y[i] = x[i // x.shape[1], i % x.shape[1]]
        """,
        "8192, 256",
        x=whole(N // 512, 512),
        y=zeros(N),
    ),
}
