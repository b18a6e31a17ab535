"""What an inspection costs beside the compilers' own time, and what a repeated one costs.

python -m benchmarks.inspection
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from numba import cuda, float64

from codediff import call, code_for
from codediff.frontends.numba.gpu import driverless
from codediff.toolchain import tools
from examples.benchmark_kernels import lbm
from tests.support.cells import edited, kernel

TYPES = (float64[:, ::1], float64[:, ::1], float64)


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compilers_alone(function, folder):
    """Numba's own compile and link, then nvdisasm."""
    library = cuda.jit(function).compile(TYPES).library
    (folder / "k.cubin").write_bytes(bytes(library.get_cubin().code))
    subprocess.run([tools.find("nvdisasm").path, "-c", folder / "k.cubin"], capture_output=True, check=True)


def main(folder):
    os.environ["CODEDIFF_CACHE_DIR"] = str(folder / "cache")
    driverless.install()
    rounds = []
    for number in range(22):  # each round has a new kernel; the first warms both up
        function = edited(lbm, "1.5 *", f"1.{number + 1}1 *")
        job = call(cuda.jit(function))(*TYPES)
        alone = seconds(lambda: compilers_alone(function, folder))  # noqa: B023
        rounds.append((alone, *(seconds(lambda: code_for(job)) for _ in range(2))))  # noqa: B023
    figures = [(alone, first / alone, first / again) for alone, first, again in rounds[1:]]
    alone, overhead, gain = map(statistics.median, zip(*figures, strict=True))
    print(f"A first inspection takes {overhead:.2f} times the compilers' own {alone:.2f} s.")
    print(f"A repeat is {gain:.0f} times as fast as the first.")
    script = "import sys, codediff; print(sorted({'numba', 'compileiq', 'matplotlib'} & sys.modules.keys()))"
    print(
        "`import codediff` loads:", subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    )
    sizes = []
    for number in range(1001):
        code_for(call(kernel(f"x[i] *= {number}"))(float64[::1]) if number % 4 == 0 else job, "ptx").to_html()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    print(
        f"Memory after 200, 600 and 1,000 inspections: {sizes[200]:.0f}, {sizes[600]:.0f} and "
        f"{sizes[1000]:.0f} MB."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
