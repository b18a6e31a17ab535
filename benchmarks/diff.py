"""How few rows one-line edits give, and how fast the diff is, beside difflib.

python -m benchmarks.diff
"""

import difflib
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from numba import cuda, float32, float64, uint64

from codediff import call, code_diff, code_for
from codediff.dialects.registry import read
from codediff.diff.comparison import compare
from codediff.model.code import Code
from examples import benchmark_kernels as kernels
from tests.support.cells import edited
from tests.support.diffs import mutants, programs

TYPES = {
    "stencil": (float64[:, :, ::1], float64[:, :, ::1], float64[::1]),
    "lbm": (float64[:, ::1], float64[:, ::1], float64),
    "nbody": (float32[:, ::1],) * 2,
    "gemm": (float32[:, ::1],) * 3,
    "matpow": (float64[:, :, ::1],) * 2,
    "mixer": (uint64[:, ::1],) * 2,
}
EDITS = [
    ("stencil", "        out[z", "        s *= s\n        out[z"),
    ("stencil", "out[z, y, x] = s", "out[z, y, x] = s + 1.0"),
    ("stencil", "s = k[0] * col[8]", "s = k[0] * col[7]"),
    ("stencil", "or y >= ny - 8", "or y >= ny - 9"),
    ("lbm", "uu = 1.5 *", "uu = 1.25 *"),
    ("lbm", "    uu = ", "    ux *= ux\n    uu = "),
    ("lbm", "if i >= src", "if i > src"),
    ("nbody", "ax, ay, az\n", "ax, ay, az * az\n"),
    ("nbody", "x, y, z = pos[i, 0],", "x, y, z = pos[i, 3],"),
    ("gemm", "        cuda.syncthreads()\n    for i", "    for i"),
    ("matpow", "range(2, 40)", "range(2, 41)"),
    ("matpow", "    for _ in", "    p[0, 0] += 1.0\n    for _ in"),
    ("mixer", "s[0] ^= uint64(rnd)", "s[0] += uint64(rnd)"),
    ("mixer", "    for rnd in", "    s[3] ^= s[4]\n    for rnd in"),
]
TIMED_DIFF = """
import pathlib, re, sys, time, codediff
codediff.code_diff("NOP;\\n", "EXIT;\\n", language="sass").to_html()  # what is imported late
start = time.process_time()
codediff.code_diff(*sys.argv[1:]).to_html()
print(time.process_time() - start, re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def edits():
    print(f"{'kernel':8} {'edit':36} {'lines':>6} {'ours':>5} {'moved':>6} {'difflib':>8}")
    for name, old, new in EDITS:
        function = getattr(kernels, name)
        diff = code_diff(
            *(call(cuda.jit(f))(*TYPES[name]) for f in (function, edited(function, old, new))), arch="sm_90"
        )
        texts = (side.text.split("\n") for side in (diff.left, diff.right))
        marked = sum(line[0] in "+-" for line in difflib.unified_diff(*texts, n=0)) - 2
        ours = diff.counts.added + diff.counts.removed + diff.counts.changed
        edit = new.strip().split("\n")[0] if "gemm" not in name else "(one barrier less)"
        print(
            f"{name:8} {edit:36} {len(diff.left.lines):6} {ours:5} {diff.counts.moved:6} {max(marked, 0):8}"
        )


def ours_seconds(left, right):
    start = time.process_time()
    code_diff(left, right).to_html()
    return time.process_time() - start


def real_pair(length):
    """`stencil` before and after `s *= s`, each repeated with its own labels until it is long enough."""
    name, old, new = EDITS[0]
    jobs = (call(cuda.jit(f))(*TYPES[name]) for f in (kernels.stencil, edited(kernels.stencil, old, new)))
    diff, texts = code_diff(*jobs, arch="sm_90", cleanup=False), []
    for side in (diff.left, diff.right):
        rows = [
            re.sub(r"/\*.*?\*/", "", line.text).rstrip()
            for line in side.lines
            if line.instruction or line.role == "label"
        ]
        copies = (
            "\n".join(rows).replace(".L_x_", f".L_x_{copy}_") for copy in range(length // len(rows) + 1)
        )
        lines = "\n".join(copies).split("\n")
        body = (
            row if row.endswith(":") else f"        /*{16 * n:04x}*/ {row}" for n, row in enumerate(lines)
        )
        texts.append('\t.target sm_90\n\t.section .text.k,"ax",@progbits\n' + "\n".join(body) + "\n")
    return texts


def speed():
    left, right = real_pair(20_000)
    ours = min(ours_seconds(left, right) for _ in range(2))
    start = time.process_time()
    difflib.HtmlDiff().make_table(left.split("\n"), right.split("\n"))
    print(
        f"20,000 instructions: {ours:.2f} s, {(time.process_time() - start) / ours:.1f} times as fast "
        "as difflib.HtmlDiff"
    )


def scaling():
    """The best of three, each in a process of its own, so that neither warms the other's caches."""
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for length in (10_000, 100_000):
            paths = [Path(folder, f"{side}.sass") for side in "ab"]
            for path, text in zip(paths, real_pair(length), strict=True):
                path.write_text(text)
            command = [sys.executable, "-c", TIMED_DIFF, *paths]
            figures.append(min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(3)))
    (small, _), (large, kilobytes) = figures
    print(
        f"{large:.1f} s: 100,000 take {large / small:.1f} times as long as 10,000, in {kilobytes / 1024:.0f} MB"
    )


def branches():
    """Code in which two lines of five are a branch or a label, against a renamed copy with one more instruction."""
    for language in ("sass", "ptx"):
        seconds = {}
        for length in (12_500, 25_000, 50_000, 100_000):
            steps = programs.branchy(length)
            other = [*steps[: length // 2], programs.Step("mul", 30, 30, n=3), *steps[length // 2 :]]
            texts = [programs.text(own, language) for own in (steps, programs.renamed(other, 0))]
            start = time.process_time()
            compare(*(read(Code(text, language)) for text in texts))
            seconds[length] = time.process_time() - start
        times = ", ".join(f"{length:,} lines {spent:.1f} s" for length, spent in seconds.items())
        print(
            f"{language}: {times}; 8 times the lines take {seconds[100_000] / seconds[12_500]:.1f} times as long"
        )


def mutations():
    """The test's mutants, ten times as many."""
    for language, kind in itertools.product(("sass", "ptx"), mutants.KINDS):
        builds = itertools.product(("sm_90", "sm_120"), mutants.KERNELS)
        total = sum(
            (mutants.trial(language, *build, kind, mutants.COUNTS[kind] * 10, 1)[0] for build in builds),
            Counter(),
        )
        print(
            f"{language:5} {kind:10}",
            *(f"{total[name]:5} {name}" for name in ("reported", "harmless", "hidden")),
        )


def reading():
    """Files of real size and of a hundred times that."""
    for language in ("ptx", "sass"):
        seconds = []
        for length in (10_000, 1_000_000):
            text, start = programs.text(programs.program(0, length), language), time.process_time()
            code_for(text, language)
            seconds.append((time.process_time() - start) / length)
        print(
            f"{language}: each of 1,000,000 lines takes {seconds[1] / seconds[0]:.1f} times as long as each of 10,000"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (edits, scaling, branches, speed, reading, mutations)}
    for name in sys.argv[1:] or parts:
        parts[name]()
