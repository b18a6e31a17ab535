"""Three transposes: uncoalesced, then with bank conflicts, then with neither. Run it to profile them."""

import numpy as np
from numba import cuda, float32

import codediff

TILE = 32
PADDED = TILE + 1
ROWS = 8  # each thread moves TILE // ROWS elements


@cuda.jit
def naive(a, out):
    x, y = cuda.blockIdx.x * TILE + cuda.threadIdx.x, cuda.blockIdx.y * TILE + cuda.threadIdx.y
    for j in range(0, TILE, ROWS):
        value = a[y + j, x]
        out[x, y + j] = value


@cuda.jit
def tiled(a, out):
    tile = cuda.shared.array((TILE, TILE), float32)
    tx, ty, x, y = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for j in range(0, TILE, ROWS):
        tile[ty + j, tx] = a[y + ty + j, x + tx]
    cuda.syncthreads()
    for j in range(0, TILE, ROWS):
        out[x + ty + j, y + tx] = tile[tx, ty + j]


@cuda.jit
def padded(a, out):
    tile = cuda.shared.array((TILE, PADDED), float32)
    tx, ty, x, y = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for j in range(0, TILE, ROWS):
        tile[ty + j, tx] = a[y + ty + j, x + tx]
    cuda.syncthreads()
    for j in range(0, TILE, ROWS):
        out[x + ty + j, y + tx] = tile[tx, ty + j]


def launch(kernel, size=4096):
    a = np.random.default_rng(0).random((size, size), np.float32)
    return codediff.call(kernel)[(size // TILE, size // TILE), (TILE, ROWS)](a, np.zeros_like(a))


if __name__ == "__main__":
    for transpose in (naive, tiled, padded):
        codediff.profile(launch(transpose)).show()
