"""`edits="predicted"` on the everyday kernels, and whole programs under `codediff run --optimize`. It needs a GPU.

python -m benchmarks.optimize [predicted [KERNEL ...] | program | short]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import codediff
from examples.everyday_kernels import CASES

PROGRAM = Path(__file__).parents[1] / "examples" / "heat_program.py"
OPTIMIZED = ("-m", "codediff", "run", "--optimize")


def predicted(*names):
    gains = []
    for name in names or CASES:
        kernel, grid, block, arguments = CASES[name]()
        job, started = codediff.call(kernel)[grid, block](*arguments), time.perf_counter()
        chosen = codediff.cuda_stats(job, edits="predicted")
        seconds = time.perf_counter() - started
        timing = codediff.bench(job, chosen)
        gains.append(timing.speedup)
        recipe = chosen._compilation.job.recipe
        print(f"{name:15} {timing.speedup:5.2f}  equal: {timing.outputs_match}  {seconds:4.1f} s  {recipe}")
    print(f"geometric mean  {statistics.geometric_mean(gains):5.2f}")


def program(rounds="3000"):
    """The whole process's wall time: plain, from an empty cache, and a second time."""
    with tempfile.TemporaryDirectory() as cache:
        plain, expected = _wall_time([PROGRAM, rounds], cache)
        print(f"plain Python {plain:5.2f} s")
        for run in ("first", "second"):
            seconds, output = _wall_time([*OPTIMIZED, PROGRAM, rounds], cache)
            print(
                f"{run:6} run   {seconds:5.2f} s  {plain / seconds:4.2f} times  equal: {output == expected}"
            )


def short(runs=5):
    """Ten rounds, whose kernels take under 0.1 s. The two ways take turns, and each run has an empty cache."""
    times = {(): [], OPTIMIZED: []}
    for _ in range(int(runs)):
        for way, own in times.items():
            with tempfile.TemporaryDirectory() as cache:
                own.append(_wall_time([*way, PROGRAM, "10"], cache)[0])
    plain, optimized = map(statistics.median, times.values())
    print(f"plain Python {plain:.2f} s, and {optimized - plain:.2f} s more under --optimize, in the medians")


def _wall_time(words, cache):
    started = time.perf_counter()
    environment = {**os.environ, "CODEDIFF_CACHE_DIR": cache}
    done = subprocess.run([sys.executable, *words], env=environment, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, done.stdout


if __name__ == "__main__":
    part, *rest = sys.argv[1:] or ["predicted"]
    {"predicted": predicted, "program": program, "short": short}[part](*rest)
