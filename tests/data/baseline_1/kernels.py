import numpy as np
from numba import cuda

import codediff


@cuda.jit
def gather(x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = x[2 * i]


@cuda.jit("void(float32[::1])")
def scale(x):
    x[cuda.grid(1)] *= 0.1


@cuda.jit
def undeclared(x):
    x[0] = 1


example = codediff.call(gather)[4096, 256](np.zeros(1 << 25, "f4"), np.zeros(1 << 20, "f4"))
