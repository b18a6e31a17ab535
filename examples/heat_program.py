"""A program of several kernels, written as people first write them: it blurs a field, lets it diffuse, and
labels each cell with the nearest of some levels. Nothing in it knows of codediff.

    codediff run --tune tuned examples/heat_program.py
    codediff run --apply tuned examples/heat_program.py
"""

import hashlib
import math
import sys
import time

import numpy as np
from numba import cuda


@cuda.jit
def blur(field, weights, out):
    i, j = cuda.grid(2)
    rows, columns = weights.shape
    if i < field.shape[0] - rows and j < field.shape[1] - columns:
        total = 0.0
        for a in range(rows):
            for b in range(columns):
                total += field[i + a, j + b] * weights[a, b]
        out[i + rows // 2, j + columns // 2] = total


@cuda.jit
def diffuse(field, out, rate):
    i, j = cuda.grid(2)
    if 0 < i < field.shape[0] - 1 and 0 < j < field.shape[1] - 1:
        around = field[i - 1, j] + field[i + 1, j] + field[i, j - 1] + field[i, j + 1]
        out[i, j] = field[i, j] + rate * (around - 4 * field[i, j])


@cuda.jit
def label(field, levels, labels):
    i, j = cuda.grid(2)
    if i < field.shape[0] and j < field.shape[1]:
        best, least = 0, math.inf
        for level in range(levels.size):
            distance = abs(field[i, j] - levels[level])
            if distance < least:
                best, least = level, distance
        labels[i, j] = best


def simulate(size, rounds):
    generator = np.random.default_rng(0)
    field = cuda.to_device(generator.random((size, size)))
    other = cuda.to_device(np.zeros((size, size)))
    weights = cuda.to_device(np.full((5, 5), 1 / 25))
    levels = cuda.to_device(np.linspace(0, 1, 32))
    labels = cuda.device_array((size, size), np.int32)
    block = (16, 16)
    grid = (math.ceil(size / 16), math.ceil(size / 16))
    for _ in range(rounds):
        blur[grid, block](field, weights, other)
        for _ in range(4):
            diffuse[grid, block](other, field, 0.2)
            diffuse[grid, block](field, other, 0.2)
        label[grid, block](field, levels, labels)
    return field.copy_to_host(), labels.copy_to_host()


if __name__ == "__main__":
    started = time.perf_counter()
    field, labels = simulate(4096, int(sys.argv[1]) if sys.argv[1:] else 3000)
    print(f"{time.perf_counter() - started:.2f} s", file=sys.stderr)
    print("checksum", hashlib.sha256(field.tobytes() + labels.tobytes()).hexdigest()[:16])
