"""What `cuda_stats` costs on the everyday kernels, against another checkout, and on arrays of two sizes.

git worktree add ../release a375a91
python -m benchmarks.findings ../release [--wall]

It counts CPU time, with that of the tools; --wall takes the clock's instead.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parents[1]
# It runs in each checkout, with an empty cache.
SCRIPT = """
import json, os, runpy, sys, time, warnings
import numpy as np
warnings.simplefilter("ignore")
from codediff import call, cuda_stats

def clock():
    return time.perf_counter() if sys.argv[2:] else time.process_time() + sum(os.times()[2:4])

def seconds(job, repeats=1):
    start = clock()
    for _ in range(repeats):
        cuda_stats(job)
    return (clock() - start) / repeats

kernels, times = runpy.run_path(sys.argv[1]), {}
cuda_stats(call(kernels["matmul"])[1, (16, 16)](*[np.zeros((16, 16))] * 3))  # imports are not measured
for name, case in kernels["CASES"].items():
    kernel, grid, block, arguments = case()
    job = call(kernel)[grid, block](*arguments)
    times[name] = seconds(job), seconds(job, 10)
for n in (256, 16384):
    jobs = (call(kernels["matmul"])[(n // 16, n // 16 + k), (16, 16)](*[np.zeros((n, n), "f4")] * 3) for k in range(6))
    times[f"matmul of {n}"] = min(map(seconds, jobs))
print(json.dumps(times))
"""


def measured(checkout):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPATH": str(checkout), "CODEDIFF_CACHE_DIR": cache}
        command = [sys.executable, "-c", SCRIPT, HERE / "examples" / "everyday_kernels.py", *sys.argv[2:]]
        return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))


def main(other):
    before, after = measured(other), measured(HERE)
    small, large = after.pop("matmul of 256"), after.pop("matmul of 16384")
    for name, times in after.items():
        first, repeat = (
            f"{new:.2f} s, {new / old:.2f} times" for new, old in zip(times, before[name], strict=True)
        )
        print(f"{name}: a first call takes {first}; a repeat {repeat}")
    for position, kind in enumerate(("First calls", "Repeats")):
        ratio = sum(after[name][position] for name in after) / sum(before[name][position] for name in after)
        print(f"{kind} together take {ratio:.2f} times as long.")
    print(f"Arrays 4,096 times as large take {large / small:.2f} times as long.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
