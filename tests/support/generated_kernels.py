"""`y = a * x + scale * y` for the compilers that generate or trace their kernels."""

import numpy as np
import pytest

from codediff import call, code_for
from codediff.model.artifact import Artifact
from codediff.runtime.dispatch import tuned_kernel
from tests.support.cells import run_cell
from tests.support.other_kernels import N, arrays

CUPY_JIT = """
from cupyx import jit

@jit.rawkernel(device=True)
def times(a, b):
    return a * b

@jit.rawkernel()
def saxpy(a, x, y):
    i = jit.blockIdx.x * jit.blockDim.x + jit.threadIdx.x
    if i < x.size:
        y[i] = times(a, x[i]) + SCALE * y[i]
"""
WARP = """
import warp as wp

@wp.kernel(module="unique")
def saxpy(a: float, x: wp.array(dtype=float), y: wp.array(dtype=float)):
    i = wp.tid()
    product = a * x[i]
    y[i] = product + SCALE * y[i]
"""
CUTE = """
import cutlass
from cutlass import cute

@cute.kernel
def saxpy(a: cutlass.Float32, x: cute.Tensor, y: cute.Tensor):
    i = cute.arch.block_idx()[0] * 256 + cute.arch.thread_idx()[0]
    if i < cute.size(x):
        y[i] = a * x[i] + SCALE * y[i]

@cute.jit
def run(a: cutlass.Float32, x: cute.Tensor, y: cute.Tensor):
    saxpy(a, x, y).launch(grid=((cute.size(x) + 255) // 256, 1, 1), block=(256, 1, 1))
"""
CUTILE = """
import cuda.tile as ct

@ct.kernel
def saxpy(a, x, y, TILE: ct.Constant[int]):
    at = (ct.bid(0),)
    ct.store(y, at, a * ct.load(x, at, (TILE,)) + SCALE * ct.load(y, at, (TILE,)))
"""
# In the form in which Inductor writes a kernel.
INDUCTOR = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

GPU = DeviceProperties(type="cuda", index=0, multi_processor_count=132, cc=90, major=9, warp_size=32)
ALIGNED = {(n,): [["tt.divisibility", 16]] for n in range(3)}

@triton_heuristics.pointwise(
    size_hints={"x": 65536},
    filename="generated.py",
    triton_meta={
        "signature": {"y": "*fp32", "x": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": GPU, "constants": {}, "configs": [ALIGNED],
    },
    inductor_meta={"grid_type": "Grid1D", "kernel_name": "triton_poi_fused_0", "autotune_local_cache": False},
)
@triton.jit
def triton_poi_fused_0(y, x, xnumel, XBLOCK: tl.constexpr):
    i = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(y + i, 2.0 * tl.load(x + i) + SCALE * tl.load(y + i))
"""


def cell(source, scale=3):
    return run_cell(source.replace("SCALE", f"{scale}.0"))


def own_binary(job):
    """A tuned kernel that is sure to launch a binary of ours, whatever a search would find."""
    compilation = code_for(job)._compilation
    build, module = compilation.build(), compilation.module
    artifact = Artifact(build.cubin, build.entry, module.arch)
    return tuned_kernel(compilation.frontend.interface(), module, [artifact], artifact)


def elementwise(scale=3):
    cupy = pytest.importorskip("cupy")
    kernel = cupy.ElementwiseKernel("T a, T x", "T y", f"y = a * x + {scale}.0f * y", "saxpy")
    return call(kernel)(2.0, *arrays())


def reduction(scale=3):
    cupy = pytest.importorskip("cupy")
    kernel = cupy.ReductionKernel("T x, T y", "T z", f"x + {scale}.0f * y", "a + b", "z = a", "0", "saxpy")
    return call(kernel)(*(array.reshape(256, -1) for array in arrays()), axis=0)


def cupy_jit(scale=3):
    pytest.importorskip("cupy")
    return call(cell(CUPY_JIT, scale)["saxpy"])[N // 256, 256](np.float32(2), *arrays())


def warp(scale=3):
    pytest.importorskip("warp")
    return call(cell(WARP, scale)["saxpy"])[N](2.0, *arrays())


def cute(scale=3):
    pytest.importorskip("cutlass")
    return call(cell(CUTE, scale)["run"])(2.0, *arrays())


def cutile(scale=3):
    pytest.importorskip("cuda.tile")
    return call(cell(CUTILE, scale)["saxpy"])[(N // 256,)](2.0, *arrays(), 256)


def inductor(scale=3):
    pytest.importorskip("triton")
    pytest.importorskip("torch")
    x, y = arrays()
    return call(cell(INDUCTOR, scale)["triton_poi_fused_0"])(y, x, N)
