"""How far a verdict can be trusted. It needs a GPU.

python -m benchmarks.verdicts
"""

from collections import Counter

import numpy as np
from numba import cuda, float32

from codediff import bench, call
from codediff.api.tuning import open_search
from codediff.gpu import timing
from codediff.gpu.workload import Binary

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


if __name__ == "__main__":
    main()
