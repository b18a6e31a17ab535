"""Our search beside `triton.autotune`, over the same configs, on one GPU.

    python -m benchmarks.triton_tuning [--budget 64]

The autotuner runs first, so the baseline of our search is the config that it chose.
"""

import argparse

import torch
import triton
import triton.language as tl

from codediff import call, tune

TILES = [
    (64, 64, 32, 4, 4),
    (128, 64, 32, 4, 4),
    (128, 128, 32, 4, 4),
    (128, 128, 64, 8, 3),
    (128, 256, 64, 8, 3),
]


@triton.autotune(
    [triton.Config({"BM": m, "BN": n, "BK": k}, num_warps=w, num_stages=s) for m, n, k, w, s in TILES],
    ["size"],
)
@triton.jit
def matmul(a, b, c, size, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inner, total = tl.arange(0, BK), tl.zeros((BM, BN), tl.float32)
    for start in range(0, size, BK):
        left = tl.load(a + rows * size + start + inner[None, :])
        total += tl.dot(left, tl.load(b + (start + inner[:, None]) * size + columns))
    tl.store(c + rows * size + columns, total.to(tl.float16))


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2, 4, 8, 16)], ["width"])
@triton.jit
def softmax(x, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, columns < width, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + at, powers / tl.sum(powers), columns < width)


def jobs():
    size = 2048
    a, b, c = torch.randn(3, size, size, device="cuda", dtype=torch.float16)
    yield call(matmul)[lambda meta: (size // meta["BM"], size // meta["BN"])](a, b, c, size), 1e-2
    x = torch.randn(4096, 2000, device="cuda")
    yield call(softmax)[(len(x),)](x, torch.empty_like(x), x.shape[1], BLOCK=2048), 1e-7


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--budget", type=int, default=64)
    for job, atol in jobs():
        job.function[job.config](*job.args, **job.kwargs)
        job.args[-2].zero_()
        tuning = tune(job, "time", parser.parse_args().budget, rtol=1e-3, atol=atol)
        print(f"{job.function.fn.__name__}: the autotuner chose {job.function.best_config}")
        print(
            f"  Ours is {tuning.verdict}, {tuning.speedup:.3f} times its speed, with {tuning.best.controls}",
            flush=True,
        )


if __name__ == "__main__":
    main()
