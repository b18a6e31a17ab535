"""Holds the predicted time, the first finding's promise and the lanes at work against a GPU.

python -m benchmarks.predictions [--lanes] [FILE.py ...]

Each file has CASES, as examples/everyday_kernels.py does, which is the default. --lanes needs ncu.
"""

import argparse
import runpy
import warnings

from benchmarks.counters import recorded
from codediff import bench, call, cuda_stats
from codediff.analysis import counters

THREADS_AN_INSTRUCTION = "smsp__thread_inst_executed_per_inst_executed.ratio"


def report(name, job, with_lanes):
    """Gives the predicted time over the measured one."""
    stats, seconds = cuda_stats(job), bench(job).time
    ratio = stats.limit.seconds / seconds
    line = f"{name}: {seconds * 1e6:.0f} µs; predicted {ratio:.2f} times that, by {stats.limit.by}"
    if (first := next(iter(stats.findings), None)) and first.fix and first.gain:
        gain = bench(job, rtol=1e-3, atol=1e-3, **first.fix).speedup
        line += f"; {first.kind} promises {first.gain:.2f} and gains {gain:.2f}"
    if with_lanes and stats.active_lanes:
        counted = counters.metrics_of(recorded(stats._compilation).metrics)[THREADS_AN_INSTRUCTION] / 32
        line += f"; lanes {stats.active_lanes:.0%}, counted {counted:.0%}"
    print(line, flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*", default=["examples/everyday_kernels.py"])
    parser.add_argument("--lanes", action="store_true")
    options, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for file in options.files:
        for name, case in runpy.run_path(file)["CASES"].items():
            kernel, grid, block, arguments = case()
            ratios.append(report(name, call(kernel)[grid, block](*arguments), options.lanes))
    print(f"{sum(0.5 <= ratio <= 2 for ratio in ratios)} of {len(ratios)} are within a factor of 2.")


if __name__ == "__main__":
    main()
