"""`coarsen` and `stage`: exactly the asked threads' work is done, on grids and sizes that they were not built for."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

from codediff import Error, call, code_diff, load, tune
from codediff.edits.base import Subject
from codediff.edits.registry import edit_named
from codediff.frontends.numba.gpu import driverless
from codediff.model.geometry import Launch, Regrid
from codediff.model.launch import dim3
from codediff.tuning.state import Check
from tests.support.cells import run_cell
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.remapped import assert_same_memory, compiled

SOURCE = """
from numba import cuda, float32, int32

@cuda.jit
def product(a, b, c):
    i, j = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] += total

@cuda.jit
def tiled(a, b, c):
    left, right = cuda.shared.array((4, 4), float32), cuda.shared.array((4, 4), float32)
    j, i = cuda.grid(2)
    x, y, total = cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for start in range(0, a.shape[1], 4):
        left[y, x] = a[i, start + x] if i < a.shape[0] and start + x < a.shape[1] else 0
        right[y, x] = b[start + y, j] if j < b.shape[1] and start + y < a.shape[1] else 0
        cuda.syncthreads()
        for k in range(4):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    if i < c.shape[0] and j < c.shape[1]:
        c[i, j] += total

@cuda.jit
def transpose(a, b, c):
    x, y = cuda.grid(2)
    if x >= c.shape[0] or y >= c.shape[1]:
        return
    c[x, y] = b[y, x] + a[x, y]

@cuda.jit
def strided_transpose(a, b, c):
    (left, top), (width, height) = cuda.grid(2), cuda.gridsize(2)
    for y in range(top, c.shape[1], height):
        for x in range(left, c.shape[0], width):
            c[x, y] = b[y, x]

@cuda.jit
def ragged(a, b, c):
    for i in range(cuda.grid(1), c.shape[0], cuda.gridsize(1)):
        total = float32(0)
        for k in range(i % 3, int32(b[0, i]) + 5):
            total += a[i, k]
        c[i, 0] += total

@cuda.jit
def counting(a, b, c):
    i = cuda.grid(1)
    if i < c.shape[0]:
        total, last, k, before = float32(0), float32(7), i % 3, -1
        stop = int32(b[1, i]) * 4 + 5
        while k < stop:
            last, before = a[i, k] + 2, k
            total += last
            k += 1
        c[i, 0], c[i, 1], c[i, 2] = total, last, 100 * before + k

@cuda.jit
def searching(a, b, c):
    i, seen = cuda.grid(1), cuda.local.array(2, float32)
    if i >= c.shape[0]:
        return
    c[i, 1] += 1
    seen[0] = seen[1] = k = 0
    while k < a.shape[1]:
        seen[k % 2] += a[i, k]
        if a[i, k] > 2:
            break
        if a[i, k] < -3:
            return
        k += 1
    c[i, 0] = k + seen[i % 2]
    cuda.atomic.add(c, (0, 2), 1)

@cuda.jit
def row_sums(a, b, c):
    part, t = cuda.shared.array(4, float32), cuda.threadIdx.x
    for i in range(cuda.blockIdx.x, c.shape[0], cuda.gridDim.x):
        part[t] = a[i, t]
        cuda.syncthreads()
        if t == 0:
            c[i, 0] += part[0] + part[1] + part[2] + part[3]
        cuda.syncthreads()

@cuda.jit
def shuffled(a, b, c):
    value = cuda.shfl_xor_sync(-1, a[cuda.blockIdx.x, cuda.threadIdx.x % 8], 1)
    if cuda.threadIdx.x == 0:
        c[cuda.blockIdx.x, 0] = value

@cuda.jit
def locked(a, b, c):
    lock = cuda.shared.array(1, int32)
    while cuda.atomic.exch(lock, 0, 1):
        pass
    c[0, 0] += 1
    cuda.atomic.exch(lock, 0, 0)

@cuda.jit
def in_step(a, b, c):
    part, t = cuda.shared.array(8, float32), cuda.threadIdx.x
    part[t] = a[0, t]
    c[0, t] = part[t + 1]

@cuda.jit
def leaves_early(a, b, c):
    if cuda.grid(1) >= c.shape[0]:
        return
    cuda.syncthreads()
    c[cuda.grid(1), 0] = 1

@cuda.jit
def some_meet(a, b, c):
    i, total = cuda.grid(1), float32(0)
    if cuda.threadIdx.x < 2:
        cuda.syncwarp()
    for k in range(a.shape[1]):
        total += b[0, k]
    if i < c.shape[0]:
        c[i, 0] = total
"""
BLOCKS = {
    "product": (4, 4),
    "tiled": (4, 4),
    "transpose": (4, 6),
    "strided_transpose": (3, 2),
    "shuffled": (32,),
}  # 4 threads for the others


@functools.cache
def kernels():
    driverless.install()
    return run_cell(SOURCE)


def launch_of(name, grid):
    block = dim3(BLOCKS.get(name, 4), "block")
    return Launch(dim3(grid[: len(BLOCKS.get(name, (4,)))], "grid"), block)


def arguments(rows, columns):
    """a, b and c. Their items are small integers, so no sum is rounded."""
    shapes = enumerate([(rows, 21), (21, 21), (rows, columns)])
    return [np.random.default_rng(n).integers(-4, 4, shape).astype(np.float32) for n, shape in shapes]


def edited(name, edits, grid=(4, 4)):
    launch = launch_of(name, grid)
    return compiled(kernels()[name], launch.grid, launch.block, arguments(16, 16), edits)


def merged(factors, merge):
    return {"exact": True, "coarsen": {"factors": factors, "merge": merge}}


@pytest.mark.parametrize("kind", [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "edits"),
    [
        (
            "product",
            merged((2, 3), ("neighbours", "blocks")) | {"block_shape": {"block": (8, 2), "axes": "yx"}},
        ),
        ("tiled", merged((2, 2), "blocks")),
        ("tiled", merged((2, 2), "strided")),
        ("ragged", merged(2, "neighbours")),
        ("searching", {"coarsen": 3}),
        ("row_sums", merged(2, "blocks")),
        ("shuffled", merged(2, "blocks")),
        ("product", {"exact": True, "stage": 8}),
        ("product", merged((2, 2), "blocks") | {"stage": 6}),
        ("transpose", {"exact": True, "stage": True}),
        ("strided_transpose", {"exact": True, "stage": True}),
        ("ragged", {"exact": True, "stage": 4}),
        ("some_meet", {"exact": True, "stage": 4}),
        ("counting", {"exact": True, "stage": 4}),
        ("counting", merged(2, "blocks") | {"stage": 5}),
    ],
    ids=str,
)
def test_memory_ends_as_the_original_leaves_it(kind, name, edits):
    sizes = [((3, 3), 11, 13), ((4, 2), 21, 8), ((1, 1), 3, 3)]
    cases = [(launch_of(name, grid).grid, arguments(*shape)) for grid, *shape in sizes]
    assert_same_memory(kind(), *edited(name, edits), BLOCKS.get(name, 4), cases)


def test_merged_blocks_share_the_tiles_that_they_would_fill_alike():
    _, varied = edited("tiled", merged((2, 4), "blocks"))
    assert varied.build().resources.shared == (4 + 2) * 4 * 4 * 4
    assert varied.launch == Launch((2, 1, 1), (4, 4, 1))


@pytest.mark.parametrize(
    ("name", "edits", "reason"),
    [
        ("locked", {"coarsen": 2}, "may wait for another thread, as a spin lock does"),
        ("shuffled", merged(2, "strided"), r"warp operation at line \d+, and merging threads"),
        ("in_step", merged(2, "neighbours"), "with no barrier in between"),
        ("leaves_early", merged(2, "blocks"), "not every thread of a block is sure to reach"),
        ("some_meet", merged(2, "blocks"), r"warp operation at line \d+ that not every thread"),
        ("leaves_early", merged(2, "strided"), "may not all reach together"),
        ("ragged", merged(3, "strided"), "which 3 does not divide"),
        ("searching", {"exact": True, "stage": 8}, "no access that threads repeat or scatter"),
        ("product", {"exact": True, "stage": 1024, "coarsen": (2, 2)}, "bytes of shared memory"),
    ],
    ids=str,
)
def test_what_cannot_be_proved_is_refused_in_plain_words(name, edits, reason):
    with pytest.raises(Error, match=reason):
        edited(name, edits)[1].build()


@pytest.mark.parametrize(
    "value", [1, (0, 2), (2, 2, 2, 2), (16, 16), "2", 2.0, {"factors": 2, "merge": "up"}, {"x": 2}]
)
def test_a_bad_value_says_what_to_give(value):
    with pytest.raises(Error, match=re.escape("such as (2, 4)")):
        edited("ragged", {"coarsen": value})


def test_staging_is_guarded_against_arrays_that_overlap():
    module = edited("transpose", {"signs": True, "stage": True})[1].module
    assert sum("do not overlap" in str(guard) for guard in module.guards) == 2


def test_a_search_is_offered_factors_only_where_threads_are_plenty():
    def offers(grid):
        return edit_named("coarsen").offers(Subject(edited("tiled", {}, grid)[0].frontend))

    assert offers((4, 4)) == []
    assert offers((512, 512))[0] == ((4, 4, 1), ((4, 4, 1), ("blocks",) * 3))


def test_a_diff_keeps_the_lines_and_counts_for_each_thread_of_the_users_launch():
    target = call(kernels()["product"])[(4, 4), (4, 4)](*arguments(16, 16))
    diff = code_diff(target, type="sass", edits_1="exact", edits_2=merged((2, 2), "blocks"))
    before, after = map(
        float, re.search(r"from ([\d.]+) to ([\d.]+) .* each thread of your", diff.inner_loop).groups()
    )
    assert 1 < after < 0.8 * before
    assert "On the right, one thread does the work of 4 in your launch." in " ".join(str(diff).split())
    products = {row.right.source.text.strip() for row in diff.rows if row.right and "FFMA" in row.right.text}
    assert products == {"total += a[i, k] * b[k, j]"}


def saved_and_loaded(path):
    """A tuning whose winner is coarsened and in other blocks, which takes two steps of mapping."""
    target = call(kernels()["product"])[(4, 4), (4, 4)](*arguments(16, 16))
    varied = edited("product", merged((2, 3), "blocks") | {"block_shape": (8, 2)})[1]
    tuning = tune(target, objective="spills", budget=0, search_space=False, confirm=False)
    state, build = tuning._state, varied.build()
    made = {"recipe": varied.job.recipe, "build": build, "module": varied.module, "reshape": build.reshape}
    state.records = [winner := replace(state.baseline, number=1, time=0.5, check=Check(1), **made)]
    state.baseline = replace(state.baseline, time=1.0, resources=replace(build.resources, spill_stores=4))
    tuning.save(path)
    return winner, load(path)


def test_a_mapping_is_saved_and_loaded(tmp_path):
    given, loaded = saved_and_loaded(tmp_path / "product.tuning")
    (record,) = loaded._state.records
    assert (record.recipe, record.reshape, len(record.reshape.steps)) == (given.recipe, given.reshape, 2)
    assert loaded._state.artifact(record).launched_as(Launch((5, 4, 1), (4, 4, 1)))[0] == Launch(
        (2, 4, 1), (8, 2, 1)
    )


@pytest.mark.gpu
def test_a_loaded_mapping_is_served_on_another_grid(tmp_path, monkeypatch):
    tuned = saved_and_loaded(tmp_path / "product.tuning")[1].kernel
    a, b, c = arguments(19, 14)
    expected = c + a @ b[:, :14]
    mapped, parameters = [], Regrid.parameters
    monkeypatch.setattr(
        Regrid, "parameters", lambda *given: mapped.append(given[1].grid) or parameters(*given)
    )
    tuned[(5, 4), (4, 4)](a, b, c)
    assert np.array_equal(c, expected)
    assert (5, 4, 1) in mapped
