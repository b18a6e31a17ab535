"""Six kernels that use many registers, as plain functions for `cuda.jit`, each with a launch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import cuda, float32, float64, uint64

C = np.array([(x, y, z) for x in (-1, 0, 1) for y in (-1, 0, 1) for z in (-1, 0, 1)], dtype=np.float64)
W = np.array([(8 / 27, 2 / 27, 1 / 54, 1 / 216)[int(np.abs(c).sum())] for c in C])


def lbm(src, dst, omega):
    """One collision step of a D3Q27 lattice Boltzmann fluid."""
    i = cuda.grid(1)
    if i >= src.shape[1]:
        return
    c = cuda.const.array_like(C)
    w = cuda.const.array_like(W)
    f = cuda.local.array(27, float64)
    rho = ux = uy = uz = 0.0
    for q in range(27):
        f[q] = src[q, i]
        rho += f[q]
        ux += f[q] * c[q, 0]
        uy += f[q] * c[q, 1]
        uz += f[q] * c[q, 2]
    ux /= rho
    uy /= rho
    uz /= rho
    uu = 1.5 * (ux * ux + uy * uy + uz * uz)
    for q in range(27):
        cu = 3.0 * (c[q, 0] * ux + c[q, 1] * uy + c[q, 2] * uz)
        dst[q, i] = f[q] + omega * (w[q] * rho * (1.0 + cu + 0.5 * cu * cu - uu) - f[q])


def gemm(a, b, out):
    """A matrix product in 128 by 128 tiles, each thread holding 8 by 8 sums."""
    sa = cuda.shared.array((8, 128), float32)
    sb = cuda.shared.array((8, 128), float32)
    acc = cuda.local.array((8, 8), float32)
    ra = cuda.local.array(8, float32)
    rb = cuda.local.array(8, float32)
    t = cuda.threadIdx.x
    tx, ty = t % 16, t // 16
    row0, col0 = cuda.blockIdx.y * 128, cuda.blockIdx.x * 128
    for i in range(8):
        for j in range(8):
            acc[i, j] = 0
    for k0 in range(0, a.shape[1], 8):
        for r in range(4):
            e = t + 256 * r
            sa[e % 8, e // 8] = a[row0 + e // 8, k0 + e % 8]
            sb[e // 128, e % 128] = b[k0 + e // 128, col0 + e % 128]
        cuda.syncthreads()
        for k in range(8):
            for i in range(8):
                ra[i] = sa[k, ty + 16 * i]
                rb[i] = sb[k, tx + 16 * i]
            for i in range(8):
                for j in range(8):
                    acc[i, j] += ra[i] * rb[j]
        cuda.syncthreads()
    for i in range(8):
        for j in range(8):
            out[row0 + ty + 16 * i, col0 + tx + 16 * j] = acc[i, j]


def nbody(pos, acc):
    """Gravity between all pairs of bodies, a tile at a time."""
    tile = cuda.shared.array((256, 4), float32)
    i = cuda.grid(1)
    t = cuda.threadIdx.x
    x, y, z = pos[i, 0], pos[i, 1], pos[i, 2]
    ax = ay = az = float32(0)
    for base in range(0, pos.shape[0], 256):
        for d in range(4):
            tile[t, d] = pos[base + t, d]
        cuda.syncthreads()
        for j in range(256):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            r = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(1e-3))
            s = tile[j, 3] * r * r * r
            ax += dx * s
            ay += dy * s
            az += dz * s
        cuda.syncthreads()
    acc[i, 0], acc[i, 1], acc[i, 2] = ax, ay, az


def stencil(u, out, k):
    """A 3-D stencil of radius 8 that marches along z."""
    x, y = cuda.grid(2)
    nz, ny, nx = u.shape
    if x < 8 or y < 8 or x >= nx - 8 or y >= ny - 8:
        return
    col = cuda.local.array(17, float64)
    for r in range(16):
        col[r + 1] = u[r, y, x]
    for z in range(8, nz - 8):
        for r in range(16):
            col[r] = col[r + 1]
        col[16] = u[z + 8, y, x]
        s = k[0] * col[8]
        for r in range(1, 9):
            s += k[r] * (
                col[8 - r] + col[8 + r] + u[z, y - r, x] + u[z, y + r, x] + u[z, y, x - r] + u[z, y, x + r]
            )
        out[z, y, x] = s


def matpow(m, out):
    """A polynomial of one 5 by 5 matrix per thread."""
    n = cuda.grid(1)
    if n >= m.shape[2]:
        return
    a = cuda.local.array((5, 5), float64)
    p = cuda.local.array((5, 5), float64)
    row = cuda.local.array(5, float64)
    for i in range(5):
        for j in range(5):
            a[i, j] = m[i, j, n]
            p[i, j] = a[i, j]
    for _ in range(2, 40):
        for i in range(5):
            for j in range(5):
                s = 0.0
                for k in range(5):
                    s += p[i, k] * a[k, j]
                row[j] = s
            for j in range(5):
                p[i, j] = row[j] + a[i, j]
    for i in range(5):
        for j in range(5):
            out[i, j, n] = p[i, j]


def mixer(seed, out):
    """48 rounds of a Keccak-like permutation per thread."""
    n = cuda.grid(1)
    if n >= seed.shape[1]:
        return
    s = cuda.local.array(25, uint64)
    c = cuda.local.array(5, uint64)
    for i in range(25):
        s[i] = seed[i, n]
    for rnd in range(48):
        for x in range(5):
            c[x] = s[x] ^ s[x + 5] ^ s[x + 10] ^ s[x + 15] ^ s[x + 20]
        for x in range(5):
            e = c[(x + 1) % 5]
            d = c[(x + 4) % 5] ^ ((e << uint64(1)) | (e >> uint64(63)))
            for y in range(5):
                v = s[x + 5 * y] ^ d
                r = uint64(1 + 2 * (x + 5 * y))
                s[x + 5 * y] = (v << r) | (v >> (uint64(64) - r))
        for y in range(5):
            for x in range(5):
                c[x] = s[x + 5 * y]
            for x in range(5):
                s[x + 5 * y] = c[x] ^ (~c[(x + 1) % 5] & c[(x + 2) % 5])
        s[0] ^= uint64(rnd)
    for i in range(25):
        out[i, n] = s[i]


class Case(NamedTuple):
    name: str
    function: Callable
    cap: int  # a register cap that a user might set
    grid: tuple[int, int]
    block: tuple[int, int]
    arguments: Callable[[], tuple]


def cases():
    """Each kernel with a launch that fills an H100."""
    rng = np.random.default_rng(7)
    f4, cells, items, square, bodies = np.float32, 1 << 21, 1 << 20, (2048, 2048), 132 * 256

    def lbm_arguments():
        return rng.random((27, cells)) + 0.5, np.zeros((27, cells)), 1.2

    def gemm_arguments():
        return rng.random(square, f4), rng.random(square, f4), np.zeros(square, f4)

    def nbody_arguments():
        return rng.random((bodies, 4), f4), np.zeros((bodies, 3), f4)

    def stencil_arguments():
        return rng.random((96, 512, 512)), np.zeros((96, 512, 512)), rng.random(9)

    def matpow_arguments():
        return rng.random((5, 5, items)) / 5, np.zeros((5, 5, items))

    def mixer_arguments():
        return rng.integers(0, 2**63, (25, items), dtype=np.uint64), np.zeros((25, items), np.uint64)

    return [
        Case("lbm", lbm, 64, (cells // 256, 1), (256, 1), lbm_arguments),
        Case("gemm", gemm, 128, (16, 16), (256, 1), gemm_arguments),
        Case("nbody", nbody, 32, (132, 1), (256, 1), nbody_arguments),
        Case("stencil", stencil, 64, (16, 64), (32, 8), stencil_arguments),
        Case("matpow", matpow, 96, (items // 128, 1), (128, 1), matpow_arguments),
        Case("mixer", mixer, 64, (items // 256, 1), (256, 1), mixer_arguments),
    ]
