"""What whole programs gain. It needs a GPU.

python benchmarks/programs.py jacobi | example | stumpy [--budget N]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numba import cuda

import codediff

EXAMPLE = Path(__file__).parents[1] / "examples" / "heat_program.py"
STUMPY_LENGTHS = (15_000,), (1_000_000, 10_000)  # a series against itself, and a long one against a short one


@cuda.jit
def relax(old, new):
    j, i = cuda.grid(2)
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
        new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]) * np.float32(0.25)


def jacobi():
    """On two NumPy arrays of 4 MB, which each launch copies."""
    old = np.zeros((1024, 1024), np.float32)
    old[0] = 1
    new = old.copy()
    for _ in range(200):
        relax[(32, 128), (32, 8)](old, new)
        old, new = new, old
    return old


def quick_launches(name, program, rounds=3):
    """With no search. The time under `apply` includes its start and its end."""
    program()
    times, outputs = {contextlib.nullcontext: [], codediff.apply: []}, []
    for context in [*times] * rounds:
        started = time.perf_counter()
        with context():
            outputs.append(program())
        times[context].append(time.perf_counter() - started)
    before, after = map(statistics.median, times.values())
    print(
        f"{name}: {before:.3f} s, and {after:.3f} s under apply(); {before / after:.2f} times as fast; "
        f"equal output: {all(np.array_equal(output, outputs[0]) for output in outputs)}",
        flush=True,
    )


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
        quick_launches(f"{lengths} points", lambda series=series: timed(*series)[1])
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
    parser.add_argument("what", choices=("jacobi", "example", "stumpy"))
    parser.add_argument("--budget", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3000, help="of the example")
    parsed = parser.parse_args()
    if parsed.what == "jacobi":
        quick_launches("Jacobi", jacobi)
    elif parsed.what == "example":
        example(parsed.budget, parsed.rounds)
    else:
        matrix_profile(parsed.budget)
