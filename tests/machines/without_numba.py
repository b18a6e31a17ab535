"""Checks for the environment of .ci/check-other-machines that has a NumPy too new for Numba."""

import importlib.util

import numpy as np
import pytest
import triton
import triton.language as tl
from numba_cuda_mlir import cuda

from codediff import Error, call, code_for, cuda_stats
from codediff.ui.cli.main import main

X = np.zeros(64, np.float32)


@cuda.jit
def total(x, y):
    for j in range(x.size):
        y[cuda.grid(1)] += x[j]


@triton.jit
def double(x):
    at = x + tl.arange(0, 64)
    tl.store(at, 2 * tl.load(at))


def test_the_other_compilers_work():
    assert importlib.util.find_spec("numba") is None
    job = call(total)[1, 64](X, X.copy())
    assert "FADD" in code_for(job).text
    assert code_for(job, edits="exact").text != code_for(job).text
    assert cuda_stats(call(double)[(1,)](X)).registers


def test_whatever_needs_numba_names_the_extra(capsys):
    with pytest.raises(Error, match=r'pip install "\.\[numba\]"'):
        code_for(call(lambda x: x + 1)(1), "native")
    for command in ("doctor", "demo"):
        main([command])
        assert ".[cu13]" in "".join(capsys.readouterr())
