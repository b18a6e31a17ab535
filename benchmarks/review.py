"""How a review's time grows with the number of kernels in a package.

python -m benchmarks.review
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KERNELS_IN_A_MODULE = 10
KERNEL = """
@cuda.jit("void(float32[::1])")
def kernel_{number}(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] = x[i] * float32({number}.5) + float32(1)
"""


def write_package(folder: Path, count: int) -> None:
    (folder / "lib").mkdir()
    (folder / "lib/__init__.py").touch()
    for first in range(0, count, KERNELS_IN_A_MODULE):
        kernels = (KERNEL.format(number=number) for number in range(first, first + KERNELS_IN_A_MODULE))
        (folder / f"lib/module_{first}.py").write_text("from numba import cuda, float32\n" + "".join(kernels))


def timed(title: str, folder: Path, *arguments: str) -> tuple[float, float]:
    """Runs the command line with the folder's own cache, and returns its wall time and CPU time."""
    variables = {**os.environ, "CODEDIFF_CACHE_DIR": str(folder / ".cache")}
    used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    command = [sys.executable, "-m", "codediff", *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)
    wall, cpu = time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    lines = done.stderr.count("kernels built")
    print(
        f"{title}: {wall:.1f} s, {cpu:.1f} s of CPU, {cpu / wall:.2f} cores, {lines} lines of progress",
        flush=True,
    )
    return wall, cpu


def main() -> None:
    times = []
    for count in (20, 200):
        with tempfile.TemporaryDirectory() as name:
            write_package(Path(name), count)
            times.append(timed(f"{count} kernels", Path(name), "stats", "lib"))
    wall, cpu = (many / few for few, many in zip(*times, strict=True))
    print(f"Ten times the kernels take {wall:.1f} times as long, and {cpu:.1f} times the CPU time.")


if __name__ == "__main__":
    main()
