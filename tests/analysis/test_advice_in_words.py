"""Advice that names an option or describes a change, and gives no lines, is followed as its words say."""

import re

import numpy as np
from numba import cuda

from codediff import call, cuda_stats
from examples.benchmark_kernels import mixer
from tests.support.cells import kernel

CALLING = """__device__ __noinline__ float twice(float v) { return 2 * v; }
__global__ void k(float* x) { x[threadIdx.x] = twice(x[threadIdx.x]); }"""
GREATEST = """
for j in range(i, x.size, cuda.gridsize(1)):
    cuda.atomic.max(top, j % 16, x[j])
"""
GREATEST_ONCE = """
own = x[i]
for j in range(i, x.size, cuda.gridsize(1)):
    own = max(own, x[j])
cuda.atomic.max(top, i % 16, own)
"""


def finding_of(stats, kind):
    return next((finding for finding in stats.findings if finding.kind == kind), None)


def test_the_named_cap_raises_the_occupancy_without_spills():
    def stats(**options):
        return cuda_stats(call(cuda.jit(mixer, **options))[1024, 256](*arrays), arch="sm_90")

    arrays = np.ones((2, 25, 1 << 18), np.uint64)
    before = stats()
    cap = re.search(r"Write `max_registers=(\d+)`", finding_of(before, "occupancy").by_hand)
    after = stats(max_registers=int(cap[1]))
    assert after.occupancy.ratio > before.occupancy.ratio and not after.spill_stores
    assert not finding_of(after, "occupancy")


def test_a_whole_program_takes_the_registers_that_were_promised():
    before = cuda_stats(CALLING, route="rdc")
    advice = finding_of(before, "relocatable")
    assert "Compile without `-rdc=true`" in advice.by_hand
    after = cuda_stats(CALLING, route="ptxas")
    assert f"against {after.registers} and" in advice.message and after.registers < before.registers
    assert not finding_of(after, "relocatable")


def test_one_slow_atomic_for_each_thread_is_quicker():
    def stats(body):
        return cuda_stats(call(kernel(body, "x, top"))[128, 256](x, np.zeros(16, "f4")), arch="sm_90")

    x = np.random.default_rng(0).random(1 << 21, "f4")
    before = stats(GREATEST)
    assert "make one atomic with it at the kernel's end" in finding_of(before, "slow_atomic").by_hand
    assert stats(GREATEST_ONCE).limit.seconds < before.limit.seconds / 2
