"""The kernels of `codediff demo`."""

import math
from typing import Any

import numpy as np
from numba import cuda, float32, float64

from codediff.api.targets import call

SAMPLES = 24
SERIES = 1 << 18


def standardise(series: Any, scores: Any) -> None:
    """A kernel that holds more values than its register cap allows."""
    i = cuda.grid(1)
    if i < series.shape[1]:
        own = cuda.local.array(SAMPLES, float64)
        mean = spread = 0.0
        for k in range(SAMPLES):
            own[k] = series[k, i]
            mean += own[k] * (1 / SAMPLES)
        for k in range(SAMPLES):
            spread += (own[k] - mean) * (own[k] - mean)
        scale = math.sqrt(SAMPLES / spread)
        for k in range(SAMPLES):
            scores[k, i] = (own[k] - mean) * scale


def convolve(image: Any, weights: Any, out: Any) -> None:
    """Plain loops, in which Numba spends more on counting and indexing than on arithmetic."""
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        total = float32(0)
        for p in range(weights.shape[0]):
            for q in range(weights.shape[1]):
                total += image[i + p, j + q] * weights[p, q]
        out[i, j] = total


_random = np.random.default_rng(0).random
SPILLING = call(cuda.jit(standardise, max_registers=56))[SERIES // 256, 256](
    _random((SAMPLES, SERIES)), np.zeros((SAMPLES, SERIES))
)
LOOPING = call(cuda.jit(convolve))[(64, 256), (32, 8)](
    _random((2054, 2054), np.float32), _random((7, 7), np.float32), np.zeros((2048, 2048), np.float32)
)
