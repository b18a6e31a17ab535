"""The kernel of `codediff demo`. It holds more values than its register cap allows."""

import math
from typing import Any

import numpy as np
from numba import cuda, float64

SAMPLES = 24
SERIES = 1 << 18


def standardise(series: Any, scores: Any) -> None:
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


kernel = cuda.jit(standardise, max_registers=56)
launch = (SERIES // 256, 256)
arguments = (np.random.default_rng(0).random((SAMPLES, SERIES)), np.zeros((SAMPLES, SERIES)))
