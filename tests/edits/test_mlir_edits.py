"""The edits before NVVM on numba-cuda-mlir's kernels."""

import numpy as np
import pytest
from numba import cuda

from codediff import call, code_for
from examples.everyday_kernels import convolve
from tests.support.cells import kernel
from tests.support.fuzzing.edge_cases import CASES
from tests.support.fuzzing.machines import Interpreter
from tests.support.fuzzing.variants import differences

pytest.importorskip("numba_cuda_mlir")
IMAGE = np.zeros((64, 64), np.float32)


def edited(target, stage="ptx", **options):
    return code_for(target, stage, frontend="numba_mlir", edits="exact", **options)


@pytest.mark.parametrize("name", ["range of int64", "range of int32", "rows of int32", "flat index"])
def test_exact_edits_change_no_result(name):
    found, compared = differences(CASES[name], Interpreter(), each_alone=False, frontend="numba_mlir")
    assert found == []
    assert compared


@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])  # LLVM 7 has typed pointers, and later ones have none
def test_a_convolution_gets_the_loop_that_cpp_has(arch):
    target = call(cuda.jit(convolve))[(2, 8), (32, 8)](IMAGE, IMAGE[:7, :7].copy(), IMAGE.copy())
    listing = edited(target, "sass", arch=arch)
    steps = {step.name for step in listing._compilation.job.recipe.edits}
    assert {"loops", "signs", "int32", "no_alias", "contiguous"} <= steps
    assert "selp" not in listing._compilation.module.text and "LDG.E.CONSTANT" in listing.text
    fused = [line for line in listing.lines if "FFMA" in line.text]
    assert fused and all("total += image" in line.source.text for line in fused)


def test_a_grid_stride_loop_loses_its_test_for_a_step_of_zero():
    body = """
        tile = cuda.shared.array(32, float32)
        for j in range(i, x.size, cuda.gridsize(1)):
            tile[j % 32] = x[j]
            y[j] = tile[j % 32] * x[0] + y[j]
    """
    target = call(kernel(body, "x, y"))[2, 32](IMAGE[0], IMAGE[1])
    listing = edited(target)
    assert "atom" not in listing.text and "ld.global.nc" in listing.text
    assert "getelementptr" in code_for(target, "llvm", frontend="numba_mlir").text
