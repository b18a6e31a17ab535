"""The dot products of all pairs of rows: a kernel whose accesses scatter along both axes of its launch."""

import numpy as np

from codediff import call
from tests.support.cells import kernel

_BODY = """
a, b = cuda.grid(2)
total = float32(0)
for k in range(x.shape[1]):
    total += x[a, k] * y[b, k]
out[a, b] = total
"""


def row_products(rows, length, block):
    arrays = *np.ones((2, rows, length), "f4"), np.zeros((rows, rows), "f4")
    return call(kernel(_BODY, "x, y, out"))[(rows // block, rows // block), (block, block)](*arrays)
