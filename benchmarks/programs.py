"""What `capture` and `apply` add to a launch, and what whole programs gain. It needs a GPU.

python benchmarks/programs.py launches | example | stumpy [--budget N]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba import cuda

import codediff

EXAMPLE = Path(__file__).parents[1] / "examples" / "heat_program.py"
STUMPY_LENGTHS = (15_000,), (1_000_000, 10_000)  # a series against itself, and a long one against a short one
LAUNCHES, ROUNDS = 2000, 9
RAW = 'extern "C" __global__ void raw_axpy(const float* x, float* y, float a) { y[threadIdx.x] += a * x[threadIdx.x]; }'


@cuda.jit
def numba_axpy(x, y, a):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


def launchers():
    """For each compiler that is installed, a function that makes one small launch."""
    x, y = cuda.to_device(np.ones(1 << 15, np.float32)), cuda.to_device(np.ones(1 << 15, np.float32))
    yield "Numba", lambda: numba_axpy[128, 256](x, y, 2.0)
    with contextlib.suppress(ImportError):
        import torch
        import triton
        import triton.language as tl

        @triton.jit
        def triton_axpy(x, y, a, BLOCK: tl.constexpr):
            at = tl.arange(0, BLOCK)
            tl.store(y + at, tl.load(y + at) + a * tl.load(x + at))

        globals()["tl"] = tl  # where Triton looks for it
        p, q = torch.ones(256, device="cuda"), torch.ones(256, device="cuda")
        yield "Triton", lambda: triton_axpy[(1,)](p, q, 2.0, BLOCK=256)
    with contextlib.suppress(ImportError):
        import cupy

        raw, u, v = cupy.RawKernel(RAW, "raw_axpy"), cupy.ones(256, "f4"), cupy.ones(256, "f4")
        a = np.float32(2)
        yield "CuPy", lambda: raw((1,), (256,), (u, v, a))


def keep_a_winner(launch, folder):
    """These kernels are too small to gain, so a trial is made the winner, with its guards."""
    with codediff.capture() as run:
        launch()
    tuning = codediff.tune(run[0], objective="time", budget=4, search_space=False, confirm=False)
    state = tuning._state
    trial = max(
        (state.baseline, *(r for r in state.records if r.status == "ok")), key=lambda r: len(r.build.guards)
    )
    state.objective, state.records = "spills", [replace(trial, number=1)]
    state.baseline = replace(state.baseline, resources=replace(state.baseline.resources, spill_stores=4))
    tuning.save(Path(folder) / "winner.tuning")


def host_time(launch, context):
    with context as result:
        launch()
        cuda.synchronize()
        started = time.perf_counter()
        for _ in range(LAUNCHES):
            launch()
        seconds = time.perf_counter() - started
    cuda.synchronize()
    return seconds / LAUNCHES, result


def launches():
    print("Compiler  plain µs  capture  apply, served  apply, not served")
    for name, launch in launchers():
        with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as empty:
            keep_a_winner(launch, store)
            modes = (
                contextlib.nullcontext,
                codediff.capture,
                lambda: codediff.apply(store),
                lambda: codediff.apply(empty),
            )
            rounds = [[host_time(launch, mode()) for mode in modes] for _ in range(ROUNDS)]
        assert rounds[0][2][1].served == LAUNCHES + 1, rounds[0][2][1]
        plain, *others = (statistics.median(one[n][0] for one in rounds) for n in range(len(modes)))
        print(f"{name:8}  {plain * 1e6:8.1f}", *(f"{seconds / plain:10.2f}×" for seconds in others))


def run_example(rounds, *command):
    """A new process, timed from its start to its end."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *command, EXAMPLE, str(rounds)], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    print(f"python {' '.join(command)} {EXAMPLE.name} {rounds}: {seconds:.2f} s\n{done.stderr}", flush=True)
    done.check_returncode()
    return seconds, done.stdout


def example(budget, rounds):
    with tempfile.TemporaryDirectory() as store:
        run_example(20, "-m", "codediff", "run", "--tune", store, "--budget", str(budget))
        before, expected = run_example(rounds)
        after, output = run_example(rounds, "-m", "codediff", "run", "--apply", store)
    print(f"{before / after:.2f} times as fast from end to end; equal output: {output == expected}")


def matrix_profile(budget):
    """In one process, since stumpy spends many seconds of each on compiling its CPU functions."""
    import stumpy

    def timed(series, other=None):
        started = time.perf_counter()
        profile = stumpy.gpu_stump(series, 50, other, ignore_trivial=other is None)
        return time.perf_counter() - started, profile

    timed(np.random.default_rng(0).random(200))
    for lengths in STUMPY_LENGTHS:
        series = [np.random.default_rng(length).random(length) for length in lengths]
        before, expected = timed(*series)
        with codediff.capture() as run:
            timed(*series)
        print(run, flush=True)
        with tempfile.TemporaryDirectory() as store:
            print(codediff.tune(run, objective="time", budget=budget, store=store), flush=True)
            with codediff.apply(store) as applied:
                after, profile = timed(*series)
        print(applied)
        print(
            f"{lengths} points: {before:.2f} s, and {after:.2f} s with apply; {before / after:.2f} times as fast; "
            f"equal output: {np.array_equal(profile, expected)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("launches", "example", "stumpy"))
    parser.add_argument("--budget", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3000, help="of the example")
    parsed = parser.parse_args()
    if parsed.what == "launches":
        launches()
    elif parsed.what == "example":
        example(parsed.budget, parsed.rounds)
    else:
        matrix_profile(parsed.budget)
