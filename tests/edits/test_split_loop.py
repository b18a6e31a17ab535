"""`split_loop`: terms are combined in their old order, on grids and sizes that it was not built for."""

import functools
import re

import numpy as np
import pytest

from codediff import Error, call, code_diff
from codediff.edits.base import Subject
from codediff.edits.registry import edit_named
from codediff.frontends.numba.gpu import driverless
from tests.support.cells import run_cell
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.remapped import assert_same_memory, compiled

SOURCE = """
from numba import cuda, float32, int32

@cuda.jit
def sums(a, out):
    i = cuda.grid(1)
    if i >= a.shape[0]:
        return
    total, other = float32(0), 0.5
    for k in range(a.shape[1]):
        total += a[i, k] * a[0, k]
        if a[i, k] > 0:
            other -= a[1, k]
    out[i, 0] += total
    out[i, 1] = other

@cuda.jit
def nearest(a, out):
    for i in range(cuda.grid(1), a.shape[0], cuda.gridsize(1)):
        best, where = 1e9, -1
        for row in range(a.shape[0] - 1, -1, -1):
            if row == i:
                continue
            distance, other = 0.0, a[row]
            for k in range(i % 5):
                distance += abs(a[i, k] - other[k])
            if distance < best:
                best, where = distance, row
        out[i, 0], out[i, 1] = best, where

@cuda.jit
def ragged(a, out):
    x, y = cuda.grid(2)
    i, seen = y * cuda.gridsize(2)[0] + x, cuda.local.array(2, float32)
    if i < a.shape[0]:
        seen[0] = seen[1] = count = 0
        for k in range(i % 3, a.shape[1] - i, 1 + i % 2):
            seen[k % 2] += a[i, k]
            out[i, 0] = out[i, 0] / 2 + a[i, k]
            if out[i, 0] > 0:
                cuda.atomic.add(out, (0, 2), 1)
        for at, item in enumerate(a[i]):
            count += at if item > 0 else 1
        out[i, 1] = seen[i % 2] + count

@cuda.jit
def whiles(a, out):
    i, k, total = cuda.grid(1), 1, float32(0)
    if i < a.shape[0]:
        while k < a.shape[1]:
            total = a[i, k] - total
            k += 2
        k = a.shape[1] - 1
        while True:
            total -= a[i, k]
            if k <= i:
                break
            total += a[0, k]
            k -= 1
        out[i, 0], out[i, 1] = total, k

@cuda.jit
def searching(a, out):
    for k in range(a.shape[1]):
        if a[0, k] > 2:
            break
        out[0, 0] += a[1, k]

@cuda.jit
def chained(a, out):
    value = a[0, 0]
    for _ in range(a.shape[1]):
        value = value * value - 1
    out[0, 0] = value

@cuda.jit
def shuffled(a, out):
    for k in range(a.shape[1]):
        out[0, 0] += cuda.shfl_xor_sync(-1, a[0, k], 1)

@cuda.jit
def meeting(a, out):
    for k in range(a.shape[1]):
        out[0, 0] += a[0, k]
        cuda.syncthreads()
"""
BLOCKS = {"ragged": (3, 12), "nearest": 32}  # 5 threads for the others


@functools.cache
def kernels():
    driverless.install()
    return run_cell(SOURCE)


def arrays(rows=16, columns=40, is_whole=False):
    """Unless the items are whole numbers, every order rounds a sum in another way."""
    a = np.random.default_rng(rows).normal(0, 4, (rows, columns)).astype(np.float32)
    return a.round() if is_whole else a, np.ones((rows, 3), np.float32)


def edited(name, value, grid=4, **sizes):
    edits = {"exact": True, "split_loop": value} if value else {}
    return compiled(kernels()[name], grid, BLOCKS.get(name, 5), arrays(**sizes), edits)


@pytest.mark.parametrize("kind", [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sums", 8),
        ("sums", 32),
        ("sums", {"lanes": 4, "inexact": True}),
        ("nearest", 2),
        ("whiles", 4),
        ("ragged", 4),
    ],
    ids=str,
)
def test_memory_ends_as_the_original_leaves_it(kind, name, value):
    sizes = [((2, 1), 13, 37), ((3, 1), 23, 8), ((1, 1), 3, 5)]
    cases = [
        (grid if name == "ragged" else grid[0], arrays(*rest, type(value) is dict)) for grid, *rest in sizes
    ]
    assert_same_memory(kind(), *edited(name, value, columns=80), BLOCKS.get(name, 5), cases)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("searching", "whose number of trips is not known when it starts"),
        ("chained", "no terms that can be worked out apart from the trips before"),
        ("shuffled", r"warp operation at line \d+"),
        ("meeting", "shared memory or a barrier"),
    ],
)
def test_what_cannot_be_proved_is_refused_in_plain_words(name, reason):
    with pytest.raises(Error, match=reason):
        edited(name, 4)[1].build()


def test_a_bad_value_says_what_to_give():
    with pytest.raises(Error, match="2, 4, 8, 16 or 32"):
        edited("sums", 3)


def test_a_search_is_offered_lanes_only_for_few_threads_and_a_long_loop():
    def offers(**sizes):
        subject = Subject(edited("sums", None, **sizes)[0].frontend)
        return [setting for _, setting in edit_named("split_loop").offers(subject)]

    assert offers() == [(8, False), (4, False), (16, False), (32, True), (16, True), (8, True)]
    assert offers(grid=10**5) == offers(rows=8, columns=8) == []


def test_a_diff_keeps_the_lines_and_counts_for_each_thread_of_the_users_launch():
    target = call(kernels()["sums"])[4, 8](*arrays(columns=80))
    diff = code_diff(target, type="sass", edits_1="exact", edits_2={"exact": True, "split_loop": 4})
    assert "On the right, 4 threads do the work of one in your launch." in " ".join(str(diff).split())
    counts = re.search(r"from ([\d.]+) to ([\d.]+) .* each thread of your", diff.inner_loop).groups()
    before, after = map(float, counts)
    assert before < after < 8 * before  # each of the 4 lanes also fetches the terms, and adds them all
    products = {row.right.source.text.strip() for row in diff.rows if row.right and "FFMA" in row.right.text}
    assert products == {"total += a[i, k] * a[0, k]"}
