"""A guard for your own test suite: it fails when a kernel starts to spill. It needs no GPU.

pytest examples/test_no_spills.py
"""

import pytest
from numba import cuda, float32

import codediff


@cuda.jit(max_registers=32)
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += a * x[i]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_saxpy_does_not_spill(arch):
    stats = codediff.cuda_stats(codediff.call(saxpy)(float32, float32[::1], float32[::1]), arch=arch)
    assert stats.spill_stores == 0, str(stats)
