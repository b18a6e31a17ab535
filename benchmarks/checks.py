"""Whether the checks find faults in code that the given call skips. It needs a GPU.

    python -m benchmarks.checks [--kernels N] [--first SEED] [--jobs N]

Each generated kernel gets a fault before one of its cold lines. The faulty kernel then stands for a binary with an
ACF. So does the sound one, which shows how often a sound ACF would be withheld.
"""

import argparse
import multiprocessing
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from codediff import call
from codediff.api.options import one_side
from codediff.pipeline.launching import Measuring, workload_of
from codediff.tuning.checks.checking import Checks
from codediff.tuning.checks.standalone import built_kernel, session_on
from tests.support.cells import run_cell
from tests.support.fuzzing.kernels import random_kernel
from tests.support.fuzzing.launches import random_launches


def with_fault(kernel):
    lines = kernel.source.splitlines()
    places = [n - 1 for n in kernel.cold_lines if not lines[n - 1].lstrip().startswith(("else", "elif"))]
    at = random.Random(kernel.seed).choice(places)
    indent = lines[at][: -len(lines[at].lstrip())]
    return "\n".join([*lines[:at], f"{indent}cuda.atomic.add(totals, 1, 1)", *lines[at:]])


def built(seed):
    """A kernel's first call, its binary, and the faulty one."""
    kernel = random_kernel(seed, ["indexing", "cold", *["math"] * (seed % 2)], on_gpu=True)
    first = random_launches(kernel, False)[0]
    shape = first.launch.grid, first.launch.block
    calls = (
        call(run_cell(source)["k"])[shape](*first.arguments) for source in (kernel.source, with_fault(kernel))
    )
    sound, faulty = (one_side(each, {}, "cuda").compilation for each in calls)
    return workload_of([sound], Measuring()), built_kernel(sound), built_kernel(faulty)


def outcomes(seed):
    (copied, own, faulty), words = built(seed), []
    with session_on(copied, own) as gpu:
        checks, start = Checks(own, [gpu], seed), time.monotonic()
        for each in (faulty, own):
            result = checks.check(each)
            words.append("rejected" if result.fault else "withheld" if result.unreached else "passed")
    print(f"seed {seed}: faulty {words[0]}, sound {words[1]}, {time.monotonic() - start:.1f} s", flush=True)
    return words


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kernels", type=int, default=50)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        faulty, sound = zip(
            *pool.map(outcomes, range(options.first, options.first + options.kernels)), strict=True
        )
    print(f"Faulty kernels: {dict(Counter(faulty))}. Sound ones: {dict(Counter(sound))}.")


if __name__ == "__main__":
    main()
