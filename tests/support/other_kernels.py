"""`y = a * x + y` for each back end. `scale` makes a variant that differs in one constant."""

import numpy as np
import pytest

from codediff import call
from codediff.model.errors import Error
from codediff.toolchain import tools
from tests.support.cells import run_cell

N = 1 << 16
CUDA = """
template <typename T> __device__ T times(T a, T b) { return a * b; }
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = times(a, x[i]) + SCALE * y[i];
}
"""
OPENCL = """
__kernel void saxpy(float a, __global const float* x, __global float* y) {
    __local float tile[64];
    int i = get_global_id(0);
    tile[i & 63] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = a * tile[63 - (i & 63)] + SCALE * y[i];
}
"""
SLANG = """
RWStructuredBuffer<float> y;
StructuredBuffer<float> x;
[shader("compute")]
[numthreads(64, 1, 1)]
void saxpy(uint3 id : SV_DispatchThreadID, uniform float a) {
    uint i = id.x;
    y[i] = a * x[i] + SCALE * y[i];
}
"""
TRITON = """
import triton
import triton.language as tl

@triton.jit
def saxpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(y + i, a * tl.load(x + i, mask=inside) + SCALE * tl.load(y + i, mask=inside), mask=inside)
"""
HELION = """
import helion
import helion.language as hl
import torch

@helion.kernel(config=helion.Config(block_sizes=[1024]))
def saxpy(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] + SCALE * y[i]
    return out
"""
MLIR = """
from numba_cuda_mlir import cuda

@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = a * x[i] + float32(SCALE) * y[i]
"""
CPU = """
@njit
def saxpy(a, x, y):
    for i in range(x.size):
        y[i] = a * x[i] + np.float32(SCALE) * y[i]
"""


def arrays():
    return tuple(np.random.default_rng(seed).random(N, np.float32) for seed in (0, 1))


def needs_tools(*names):
    for name in names:
        try:
            tools.find(name)
        except Error:
            pytest.skip(f"{name} is not installed")


def cuda_cpp(scale=3):
    return call(CUDA.replace("SCALE", f"{scale}.0f"))[N // 256, 256](2.0, *arrays(), N)


def cupy(scale=3):
    kernel = pytest.importorskip("cupy").RawKernel(CUDA.replace("SCALE", f"{scale}.0f"), "saxpy")
    return call(kernel)((N // 256,), (256,), (np.float32(2), *arrays(), np.int32(N)))


def opencl(scale=3):
    needs_tools("clang", "spirv-dis")
    return OPENCL.replace("SCALE", f"{scale}.0f")


def slang(scale=3):
    pytest.importorskip("slangpy")
    return SLANG.replace("SCALE", f"{scale}.0")


def triton(scale=3):
    pytest.importorskip("triton")
    return call(run_cell(TRITON.replace("SCALE", f"{scale}.0"))["saxpy"])[(N // 1024,)](
        2.0, *arrays(), N, BLOCK=1024
    )


def helion(scale=3):
    torch = pytest.importorskip("torch")
    pytest.importorskip("helion", exc_type=ImportError)
    return call(run_cell(HELION.replace("SCALE", f"{scale}.0"))["saxpy"])(*map(torch.from_numpy, arrays()))


def mlir(scale=3):
    types = pytest.importorskip("numba_cuda_mlir.types")
    kernel = run_cell(MLIR.replace("SCALE", str(scale)), {"__name__": "__main__", "float32": types.float32})[
        "saxpy"
    ]
    return call(kernel)[N // 256, 256](np.float32(2), *arrays())


def cpu(scale=3):
    return call(run_cell(CPU.replace("SCALE", str(scale)))["saxpy"])(np.float32(2), *arrays())


def numba_cuda(scale=3):
    source = MLIR.replace("SCALE", str(scale)).replace("numba_cuda_mlir", "numba")
    return call(run_cell(source)["saxpy"])[N // 256, 256](np.float32(2), *arrays())
