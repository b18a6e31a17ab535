"""Occupancy, held against NVIDIA's own calculator, and the figures that go into it."""

import itertools
import subprocess
from pathlib import Path

import pytest
from numba import float32

from codediff import call, cuda_stats
from codediff.analysis.occupancy import limits, occupancy
from codediff.toolchain import nvrtc, ptxas, tools
from tests.support.cells import kernel

CALCULATOR = """
#include <cstdio>
#include "cuda_occupancy.h"
int main() {
  cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
  int warps, most, reserved, shared, threads;
  while (scanf("%d %d %d %d %d %d %d %d %d %d", &gpu.computeMajor, &gpu.computeMinor, &warps, &most, &reserved,
               &kernel.numRegs, &shared, &threads, &kernel.numBlockBarriers, &state.carveoutConfig) == 10) {
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    gpu.maxThreadsPerMultiprocessor = 32 * warps;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.warpSize = 32; gpu.numSms = 1; gpu.sharedMemPerBlock = 49152;
    gpu.sharedMemPerMultiprocessor = most; gpu.reservedSharedMemPerBlock = reserved;
    gpu.sharedMemPerBlockOptin = most - reserved;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN; kernel.maxDynamicSharedSizeBytes = shared;
    int failed = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared);
    printf("%d\\n", failed ? -1 : result.activeBlocksPerMultiprocessor);
  }
}
"""


def test_it_agrees_with_cuda_occupancy_h(tmp_path):
    folder = next(f for f in nvrtc.include_folders() if Path(f, "cuda_occupancy.h").exists())
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["c++", f"-I{folder}", "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    cases = list(
        itertools.product(
            ptxas.architectures(tools.find("ptxas")),
            (16, 33, 72, 168, 255),
            (0, 1000, 9000, 33_000, 65_536, 102_000, 232_448, 240_000),
            (32, 96, 256, 1000),
            (1, 3, 16),
            (-1, 0, 30, 100),
        )
    )
    rows = [
        (arch[3:-1], arch[-1], limits(arch).warps, limits(arch).shared, limits(arch).reserved_shared, *rest)
        for arch, *rest in cases
    ]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    theirs = subprocess.check_output(tmp_path / "main", input=text, text=True).split()
    pairs = zip(cases, map(int, theirs), strict=True)
    assert [case for case, blocks in pairs if occupancy(*case).blocks != blocks] == []


def test_what_limits_it():
    assert occupancy("sm_75", 32, 0, 1024).ratio == 1
    assert occupancy("sm_86", 32, 0, 1024).ratio == pytest.approx(2 / 3)
    assert occupancy("sm_90", 32, 0, 32).limit == "blocks"
    assert occupancy("sm_90", 32, 100_000, 256).limit == "shared memory"
    assert occupancy("sm_107", 32, 0, 256).blocks == 4
    assert occupancy("sm_107", 32, 160_000, 32).blocks == 2


def test_named_barriers_count():
    filled = cuda_stats(
        '__global__ void k() { asm("bar.sync 15, 32;"); __syncwarp(); }', block=32, arch="sm_90"
    )
    assert (filled.occupancy.blocks, filled.occupancy.limit) == (4, "barriers")


def test_the_carveout_and_dynamic_shared_memory_count():
    job = call(kernel("x[i] = cuda.shared.array(0, float32)[i]"))[4096, 64, 0, 20_000](float32[::1])
    table = cuda_stats(job, shared_memory_carveout_2=25, arch="sm_90")
    assert [(side.shared, side.shared_dynamic, side.occupancy.blocks) for side in table] == [
        (0, 20_000, 11),
        (0, 20_000, 3),
    ]
    assert "20,000 B" in str(table)
