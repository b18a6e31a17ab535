"""How far a verdict can be trusted, and what a tuned kernel's launch costs. It needs a GPU.

python -m benchmarks.verdicts
"""

import time
from collections import Counter

import numpy as np
from numba import cuda, float32

from codediff import bench, call, code_for
from codediff.api.tuning import open_search
from codediff.gpu import timing
from codediff.gpu.workload import Binary
from codediff.model.artifact import Artifact
from codediff.runtime.dispatch import tuned_kernel

SIZE = 1 << 20
LAUNCH = (SIZE // 256, 256)


@cuda.jit
def iterate(x, out, steps):
    i = cuda.grid(1)
    value = x[i]
    for _ in range(steps):
        value = value * float32(0.999) + float32(0.001)
    out[i] = value


def self_comparisons(job, count):
    """Each comparison loads the binary afresh on both sides."""
    search = open_search(job, "time")
    build = search.state.baseline.build
    with search.gpu() as session:
        samples = (session.compare([Binary(build.cubin, build.entry)], seconds=0.2) for _ in range(count))
        return Counter(timing.speedup(*sample.times).verdict for sample in samples)


def most_guarded(job):
    """A tuned kernel with every assumption that a launch can have to check."""
    plain = code_for(job)._compilation
    edited = code_for(job, edits=["aligned", "read_only", "shapes", "fixed_block"])._compilation
    baseline, artifact = (
        Artifact(side.build().cubin, side.build().entry, side.module.arch, side.build().guards)
        for side in (plain, edited)
    )
    return tuned_kernel(plain.frontend.interface(), plain.module, [artifact], baseline)


def launch_seconds(kernel, arguments, count=500):
    """Few enough that the driver's queue never fills, so this is the host's time alone."""
    configured = kernel[1, LAUNCH[1]]
    cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        configured(*arguments)
    return (time.perf_counter() - start) / count


def launch_cost(job, x, out):
    tuned, arguments = most_guarded(job(x, out, 1)), (cuda.to_device(x), cuda.to_device(out), 1)
    rounds = [[launch_seconds(kernel, arguments) for kernel in (iterate, tuned)] for _ in range(20)]
    numba_time, tuned_time = map(min, zip(*rounds, strict=True))
    print(f"A tuned launch takes {tuned_time / numba_time:.2f} times Numba's {numba_time * 1e6:.1f} µs.")


def main():
    x, out = np.random.default_rng(0).random(SIZE, np.float32), np.zeros(SIZE, np.float32)
    job = call(iterate)[LAUNCH]
    for steps in (1, 2000):
        verdicts = self_comparisons(job(x, out, steps), 100)
        print(f"{steps} steps, 100 comparisons with itself: {dict(verdicts)}")
    planted = bench(job(x, out, 2000), job(x, out, 2064), rtol=1.0)
    low, high = planted.interval
    print(
        f"3.2% more steps: {planted.verdict}, speed-up {planted.speedup:.4f} ({low:.4f} to "
        f"{high:.4f}) on {planted.gpu}"
    )
    launch_cost(job, x, out)


if __name__ == "__main__":
    main()
