"""Holds a capture's account and its expected gain to what is measured. It needs a GPU, and PyTorch for its profiler.

python benchmarks/account.py MODULE NAME [--budget N]

MODULE has `PROGRAMS`, whose entry NAME sets a program up and returns a function that runs it and gives an array.
"""

import argparse
import contextlib
import importlib
import statistics
import tempfile
import time

import numpy as np

import codediff


def timed(program, context):
    """With the start and the end of the context."""
    started = time.perf_counter()
    with context() as result:
        output = program()
    return time.perf_counter() - started, output, result


def profiled_kernels(program):
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        program()
        torch.cuda.synchronize()
    events = profile.profiler.kineto_results.events()
    names = [event.name() for event in events if event.device_type().name == "CUDA"]
    return sum(not name.startswith(("Memcpy", "Memset")) for name in names)


def medians(program, contexts, rounds):
    """They take turns, so that a change in the machine's speed falls on all alike."""
    results = [[timed(program, context) for context in contexts] for _ in range(rounds)]
    return [
        (statistics.median(one[n][0] for one in results), *results[-1][n][1:]) for n in range(len(contexts))
    ]


def main(program, budget, rounds):
    with codediff.capture():  # it compiles, and shows codediff what a library loads into CuPy
        program()
    (plain, _, _), (captured, _, run) = medians(program, (contextlib.nullcontext, codediff.capture), rounds)
    print(run, f"\nRESULT {plain:.3f} s; under capture {captured / plain:.2f} times that", flush=True)
    with tempfile.TemporaryDirectory() as store:
        tuned = codediff.tune(run, objective="time", budget=budget, store=store, search_space=False)
        print(tuned, flush=True)
        contexts = contextlib.nullcontext, lambda: codediff.apply(store)
        (plain, expected, _), (applied, output, served) = medians(program, contexts, rounds)
    print(served)
    print(
        f"RESULT {plain:.3f} s, and {applied:.3f} s under apply: {plain / applied:.2f} times as fast, and "
        f"{tuned.program_speedup:.2f} expected; equal output: {np.array_equal(output, expected)}",
        flush=True,
    )
    count = sum(kernel.launches for kernel in (*run.kernels, *run.others))
    print(f"RESULT {count:,} kernels, and {profiled_kernels(program):,} by PyTorch's profiler")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module")
    parser.add_argument("name")
    parser.add_argument("--budget", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3)
    parsed = parser.parse_args()
    main(importlib.import_module(parsed.module).PROGRAMS[parsed.name](), parsed.budget, parsed.rounds)
