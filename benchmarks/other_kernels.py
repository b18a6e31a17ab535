"""Six more kernels, which played no part in choosing how the search works."""

import math

import numpy as np
from numba import cuda, float32, float64, uint32

from examples.benchmark_kernels import Case

DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8).astype(np.float32)


def kmeans(points, centres, labels):
    """The nearest centre to each point, in 16 dimensions."""
    i = cuda.grid(1)
    if i >= points.shape[0]:
        return
    nearest, least = 0, float32(math.inf)
    for c in range(centres.shape[0]):
        distance = float32(0)
        for d in range(16):
            step = points[i, d] - centres[c, d]
            distance += step * step
        if distance < least:
            nearest, least = c, distance
    labels[i] = nearest


def dct(image, out):
    """JPEG's transform, of one 8 by 8 tile per thread."""
    x, y = cuda.grid(2)
    basis = cuda.const.array_like(DCT)
    rows = cuda.local.array((8, 8), float32)
    for r in range(8):
        for u in range(8):
            s = float32(0)
            for c in range(8):
                s += image[8 * y + r, 8 * x + c] * basis[u, c]
            rows[r, u] = s
    for v in range(8):
        for u in range(8):
            s = float32(0)
            for r in range(8):
                s += rows[r, u] * basis[v, r]
            out[8 * y + v, 8 * x + u] = s


def spheres(scene, picture):
    """The brightness of the first sphere that each pixel's ray meets."""
    x, y = cuda.grid(2)
    dx, dy = float32(x / picture.shape[1] - 0.5), float32(y / picture.shape[0] - 0.5)
    length = dx * dx + dy * dy + float32(1)
    depth, shade = float32(math.inf), float32(0)
    for s in range(scene.shape[0]):
        cx, cy, cz, radius = scene[s, 0], scene[s, 1], scene[s, 2], scene[s, 3]
        along = cx * dx + cy * dy + cz
        inside = along * along - length * (cx * cx + cy * cy + cz * cz - radius * radius)
        if inside > 0:
            t = (along - math.sqrt(inside)) / length
            if t < depth:
                depth, shade = t, (cz - t) / radius
    picture[y, x] = shade


def lorenz(start, end):
    """200 midpoint steps of Lorenz's 1996 weather model, with 12 variables per thread."""
    n = cuda.grid(1)
    x, probe = cuda.local.array(12, float64), cuda.local.array(12, float64)
    slope = cuda.local.array(12, float64)
    for i in range(12):
        x[i] = start[i, n]
    for _ in range(200):
        for i in range(12):
            probe[i] = x[i] + 0.005 * ((x[(i + 1) % 12] - x[(i + 10) % 12]) * x[(i + 11) % 12] - x[i] + 8.0)
        for i in range(12):
            slope[i] = (probe[(i + 1) % 12] - probe[(i + 10) % 12]) * probe[(i + 11) % 12] - probe[i] + 8.0
        for i in range(12):
            x[i] += 0.01 * slope[i]
    for i in range(12):
        end[i, n] = x[i]


def bilateral(image, out):
    """A 5 by 5 blur that keeps edges."""
    x, y = cuda.grid(2)
    centre = image[y + 2, x + 2]
    total = weights = float32(0)
    for j in range(5):
        for i in range(5):
            value = image[y + j, x + i]
            spread = float32((i - 2) * (i - 2) + (j - 2) * (j - 2))
            weight = math.exp(float32(-8) * (value - centre) * (value - centre) - float32(0.2) * spread)
            total += weight * value
            weights += weight
    out[y, x] = total / weights


def edits(words, query, out):
    """Levenshtein's distance from a query of 32 letters to each word."""
    n = cuda.grid(1)
    row = cuda.local.array(33, uint32)
    for j in range(33):
        row[j] = j
    for i in range(words.shape[0]):
        letter, diagonal = words[i, n], row[0]
        row[0] = i + 1
        for j in range(32):
            best = min(uint32(min(row[j], row[j + 1]) + 1), uint32(diagonal + (letter != query[j])))
            diagonal = row[j + 1]
            row[j + 1] = best
    out[n] = row[32]


def cases():
    """Each kernel with a launch that fills an H100."""
    rng, f4, items, side = np.random.default_rng(11), np.float32, 1 << 18, 2048

    def kmeans_arguments():
        return rng.random((items, 16), f4), rng.random((64, 16), f4), np.zeros(items, np.int32)

    def dct_arguments():
        return rng.random((2 * side, side), f4), np.zeros((2 * side, side), f4)

    def spheres_arguments():
        scene = rng.random((48, 4), f4) * f4([4, 4, 4, 0.4]) + f4([-2, -2, 4, 0.1])
        return scene, np.zeros((side // 2, side), f4)

    def lorenz_arguments():
        return rng.random((12, items)), np.zeros((12, items))

    def bilateral_arguments():
        return rng.random((side + 4, side + 4), f4), np.zeros((side, side), f4)

    def edits_arguments():
        words, query = (rng.integers(0, 4, shape, np.uint8) for shape in ((64, items), 32))
        return words, query, np.zeros(items, np.uint32)

    line = (items // 256, 1), (256, 1)
    return [
        Case("kmeans", kmeans, 32, *line, kmeans_arguments),
        Case("dct", dct, 64, (side // 256, side // 16), (32, 4), dct_arguments),
        Case("spheres", spheres, 32, (side // 32, side // 16), (32, 8), spheres_arguments),
        Case("lorenz", lorenz, 64, *line, lorenz_arguments),
        Case("bilateral", bilateral, 32, (side // 32, side // 8), (32, 8), bilateral_arguments),
        Case("edits", edits, 48, *line, edits_arguments),
    ]
