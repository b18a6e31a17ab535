"""How a review's time grows with the number of kernels, and what a second run against one revision saves.

taskset -c 0,1 python -m benchmarks.review [scaling] [revision]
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


def timed(title: str, folder: Path, *arguments: str) -> float:
    """Runs the command line with the folder's own cache, and returns its wall time."""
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
    return wall


def scaling() -> None:
    times = []
    for count in (20, 200):
        with tempfile.TemporaryDirectory() as name:
            write_package(Path(name), count)
            times.append(timed(f"{count} kernels", Path(name), "stats", "lib"))
    print(f"Ten times the kernels take {times[1] / times[0]:.1f} times as long.")


def revision() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_package(folder := Path(name), 20)
        author = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
        for arguments in (("init",), ("add", "lib"), (*author, "commit", "--message", "Add the kernels")):
            subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
        for title in ("First run", "Second run"):
            module = folder / "lib/module_0.py"
            module.write_text(module.read_text().replace(".5)", ".55)", 1))
            timed(title, folder, "diff", "--git", "HEAD", "lib")


if __name__ == "__main__":
    for measure in (scaling, revision):
        if measure.__name__ in sys.argv or len(sys.argv) == 1:
            measure()
