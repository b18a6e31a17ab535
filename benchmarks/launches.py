"""The host's time for a launch under `apply`, against the compiler's own. It needs a GPU.

python benchmarks/launches.py numba | served | memory
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import cupy
import numpy as np
import psutil
import torch
import triton
import triton.language as tl
from numba import cuda

import codediff
from codediff.api.options import one_side
from codediff.tuning.state import Check

LAUNCHES, ROUNDS, SIZE = 400, 5, 4096
RAW = 'extern "C" __global__ void raw_axpy(const float* x, float* y, float a) { y[threadIdx.x] += a * x[threadIdx.x]; }'


@cuda.jit
def add(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i] + y[i]


# It has the parameters of stumpy's `gpu_stump`.
@cuda.jit(
    "(i8, f8[:], f8[:], i8, f8[:], f8[:], f8[:], f8[:], f8[:], f8[:], f8[:], b1[:], b1[:], i8, b1, i8, f8[:, :], "
    "f8[:], f8[:], i8[:, :], i8[:], i8[:], b1, i8[:], i8, i8)"
)
def wide(step, a, b, m, c, d, e, f, g, h, j, p, q, w, flag, zone, r, s, t, u, v, x, again, y, levels, k):
    i = cuda.grid(1)
    if i < w and flag and again and not (p[i] or q[i]):
        c[i] = d[i] + a[i + m] * b[step % m] + e[i] + f[i] * g[i] - h[i] * j[i]
        r[i, k - 1] = s[i] = t[i] = c[i]
        u[i, k - 1] = v[i] = x[i] = step + zone + y[levels]


@triton.jit
def triton_axpy(x, y, a, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at) + a * tl.load(x + at))


def numba_launches():
    """Each kind of launch, and whether it is measured tuned as well."""
    x, y, out = (cuda.to_device(np.ones(SIZE, "f4")) for _ in range(3))
    yield "3 device arrays", lambda: add[128, 32](x, y, out), True
    yield "3 device arrays, forall", lambda: add.forall(SIZE)(x, y, out), False
    tensors, arrays = (
        [torch.ones(SIZE, device="cuda") for _ in range(3)],
        [cupy.ones(SIZE, "f4") for _ in range(3)],
    )
    yield "3 tensors", lambda: add[128, 32](*tensors), True
    many = itertools.cycle([[*rows] for rows in torch.ones(1000, 3, SIZE, device="cuda")])
    yield "3 tensors, at new addresses", lambda: add[128, 32](*next(many)), True
    yield "3 tensors, as_cuda_array", lambda: add[128, 32](*map(cuda.as_cuda_array, tensors)), False
    yield "3 CuPy arrays", lambda: add[128, 32](*arrays), True
    yield "3 CuPy arrays, as_cuda_array", lambda: add[128, 32](*map(cuda.as_cuda_array, arrays)), False
    numbers = iter((50, 1000, True, 13, True, 1, 1))
    rest = [
        cuda.to_device(np.zeros((SIZE, 1)[: kind.ndim], str(kind.dtype)))
        if hasattr(kind, "ndim")
        else next(numbers)
        for kind in wide.signatures[0][1:]
    ]
    steps = itertools.count()
    yield "stumpy's 26, with a counter", lambda: wide[128, 32](next(steps), *rest), True
    small, large = ([np.ones(size, "f4") for _ in range(3)] for size in (SIZE, 1 << 20))
    yield "3 NumPy arrays of 16 KB", lambda: add[128, 32](*small), False
    yield "3 NumPy arrays of 4 MB", lambda: add[4096, 256](*large), False


def other_launches():
    p, q = torch.ones(256, device="cuda"), torch.ones(256, device="cuda")
    yield "Triton", lambda: triton_axpy[(1,)](p, q, 2.0, BLOCK=256), True
    raw, u, v, a = cupy.RawKernel(RAW, "raw_axpy"), cupy.ones(256, "f4"), cupy.ones(256, "f4"), np.float32(2)
    yield "CuPy", lambda: raw((1,), (256,), (u, v, a)), True


def keep_a_winner(launch, folder):
    """These kernels are too small to gain, so their build with all exact edits is made the winner. Gives its guards."""
    with codediff.capture() as run:
        launch()
    tuning = codediff.tune(run[0], objective="spills", budget=0, search_space=False, confirm=False)
    state, edited = tuning._state, one_side(run[0], {"edits": "exact"}, "cuda").compilation
    winner = replace(
        state.baseline, number=1, time=0.5, recipe=edited.job.recipe, build=edited.build(), check=Check(1)
    )
    state.records = [winner]
    state.baseline = replace(
        state.baseline, time=1.0, resources=replace(state.baseline.resources, spill_stores=4)
    )
    tuning.save(Path(folder) / "winner.tuning")
    return len(winner.build.guards)


def host_time(launch, context):
    with context as result:
        for _ in range(12):
            launch()
        cuda.synchronize()
        started, count = time.perf_counter(), 0
        while count < LAUNCHES and time.perf_counter() - started < 0.02:
            for _ in range(20):
                launch()
            count += 20
        seconds = time.perf_counter() - started
    cuda.synchronize()
    return seconds / count, result


def compare(launches, untuned):
    print(f"{'':30} own µs  untuned  tuned")
    for name, launch, is_tuned in launches:
        with tempfile.TemporaryDirectory() as store:
            modes = [contextlib.nullcontext, untuned] + [lambda: codediff.apply(store)] * is_tuned
            guards = is_tuned and keep_a_winner(launch, store)
            rounds = [[host_time(launch, mode()) for mode in modes] for _ in range(ROUNDS)]
        own, *others = (statistics.median(one[n][0] for one in rounds) for n in range(len(modes)))
        last = rounds[-1][-1][1]
        remark = f"{guards} guards; {last.served} served" if is_tuned else f"{last.quick} quick"
        ratios = "".join(f"{seconds / own:8.2f}" for seconds in others)
        print(f"{name:30}{own * 1e6:7.1f}{ratios:16}  {remark} of {last.launches}", flush=True)


def memory(launches):
    """Every launch has new tensors, of a size that changes."""
    with codediff.apply() as applied:
        for step in range(launches):
            x = torch.empty(SIZE - step % 1000, device="cuda")
            add[128, 32](x, x, x[:])
            if (step + 1) % (launches // 5) == 0:
                host, gpu = psutil.Process().memory_info().rss, torch.cuda.memory_reserved()
                free = cuda.current_context().get_memory_info().free
                print(
                    f"{step + 1:9,}: host {host >> 10:,} KB, PyTorch {gpu >> 10:,} KB, free {free >> 20:,} MB"
                )
    print(f"{applied.quick:,} quick")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", choices=("numba", "served", "memory"))
    wanted = parser.parse_args().what
    warnings.simplefilter("ignore")
    if "numba" in wanted:
        compare(numba_launches(), codediff.apply)
    if "served" in wanted:
        with tempfile.TemporaryDirectory() as empty:
            compare(other_launches(), lambda: codediff.apply(empty))
    if "memory" in wanted:
        memory(1_000_000)
