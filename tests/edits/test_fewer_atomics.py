"""`private_atomics` and `combine_atomics`: tables end as they did, on grids and sizes that they were not built for."""

import functools
import re

import numpy as np
import pytest

from codediff import Error, call, code_diff, load, tune
from codediff.edits.base import Subject
from codediff.edits.registry import edit_named
from codediff.frontends.numba.gpu import driverless
from codediff.model.geometry import Launch
from tests.support.cells import run_cell
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.remapped import assert_same_memory, compiled
from tests.support.stand_in_gpu import StandInGpu

SOURCE = """
import math
from numba import cuda, int32

@cuda.jit
def histogram(x, table):
    i = cuda.grid(1)
    if i >= x.size:
        return
    cuda.atomic.add(table, x[i] % table.size, 1)

@cuda.jit
def wide_sums(x, table):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.add(table, x[i] % 7, x[i] * 0x7654321)
        if x[i] > 5:
            cuda.atomic.sub(table, -1, x[i])

@cuda.jit
def extremes(x, table):
    i = cuda.grid(1)
    if i < x.size:
        value = x[i] if x[i] % 5 else math.nan
        cuda.atomic.min(table, 0, value)
        cuda.atomic.max(table, 1, value)
        cuda.atomic.nanmin(table, 2, value)
        cuda.atomic.nanmax(table, 3, value)

@cuda.jit
def bits(x, table):
    i = cuda.grid(1)
    if i < x.size and x[i] > 0:
        cuda.atomic.max(table, 0, x[i])
        cuda.atomic.min(table, 1, -x[i])
        cuda.atomic.and_(table, 2, ~(1 << x[i] % 9))
        cuda.atomic.or_(table, 3, x[i])
        cuda.atomic.xor(table, 4, x[i])

@cuda.jit
def rows(x, table):
    column, row = cuda.grid(2)
    if row < table.size:
        for i in range(column, x.size, cuda.gridsize(2)[0]):
            cuda.atomic.add(table, row, x[i] * row + cuda.blockIdx.x)

@cuda.jit
def neighbours(x, table):
    part, t = cuda.shared.array(8, int32), cuda.threadIdx.x
    part[t] = x[cuda.grid(1) % x.size]
    cuda.syncthreads()
    cuda.atomic.max(table, t % 3, part[7 - t] + cuda.gridDim.x)

@cuda.jit
def energy(x, table):
    i = cuda.grid(1)
    if i < x.size:
        cuda.atomic.add(table, 0, x[i] * x[i])
        cuda.atomic.sub(table, 1, x[i])

@cuda.jit
def compacting(x, table):
    x[cuda.atomic.add(table, 0, 1)] = 1

@cuda.jit
def peeking(x, table):
    cuda.atomic.add(table, x[0], 1)
    x[1] = table[1]

@cuda.jit
def swapping(x, table):
    cuda.atomic.exch(table, 0, x[0])

@cuda.jit
def locked(x, table):
    while cuda.atomic.exch(x, 0, 1):
        pass
    cuda.atomic.add(table, 0, 1)

@cuda.jit
def leaves_early(x, table):
    if cuda.grid(1) >= x.size:
        return
    cuda.atomic.add(table, 0, cuda.shfl_xor_sync(-1, x[cuda.grid(1)], 1))
"""
EDITS = ["private_atomics", "combine_atomics"]
BLOCKS = {"rows": (8, 5), "neighbours": 8, "wide_sums": 32}  # a warp and a part of one for the others
TYPES = {"wide_sums": np.int64, "extremes": np.float32, "energy": np.float64, "bits": np.int64}


@functools.cache
def kernels():
    driverless.install()
    return run_cell(SOURCE)


def arrays(name, items=100, bins=12):
    random = np.random.default_rng(items)
    table = random.integers(-9, 9, bins).astype(TYPES.get(name, np.int32))
    if name == "extremes":
        table[[1, 2]] = np.nan
    return random.integers(-50, 50, items, np.int32), table


def edited(name, edits, grid=(4, 4), **sizes):
    grid = grid if name == "rows" else grid[0]
    return compiled(kernels()[name], grid, BLOCKS.get(name, 40), arrays(name, **sizes), edits)


@pytest.mark.parametrize("kind", [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "edits"),
    [
        *((name, {edit: 2}) for name in ("wide_sums", "extremes", "bits", "neighbours") for edit in EDITS),
        *(("rows", {"exact": True, edit: 8}) for edit in EDITS),
        *(("energy", {edit: {"blocks": 3, "inexact": True}}) for edit in EDITS),
        ("histogram", {"exact": True, "coarsen": 2, "private_atomics": 2}),
        ("energy", {edit: {"blocks": n, "inexact": True} for n, edit in enumerate(EDITS, 2)}),
    ],
    ids=str,
)
def test_memory_ends_as_the_original_leaves_it(kind, name, edits):
    sizes = [((5, 3), 170, 12), ((3, 5), 99, 30), ((1, 1), 3, 7)]  # a table of 30 outgrows its copy
    cases = [(grid if name == "rows" else grid[0], arrays(name, *rest)) for grid, *rest in sizes]
    assert_same_memory(kind(), *edited(name, edits), BLOCKS.get(name, 40), cases)


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("compacting", "combine_atomics", r"uses the result of its atomic at line \d+"),
        ("peeking", "private_atomics", r"also uses the array of its atomic at line \d+ in another way"),
        ("swapping", "combine_atomics", "depends on the order of the threads"),
        ("locked", "private_atomics", "as a spin lock does"),
        ("leaves_early", "combine_atomics", "warp operation .* not every thread of a block is sure to reach"),
        ("energy", "combine_atomics", "whose sum would be rounded in another way"),
    ],
)
def test_what_cannot_be_proved_is_refused_in_plain_words(name, edit, reason):
    with pytest.raises(Error, match=reason):
        edited(name, {edit: 4})[1].build()


def test_a_table_that_does_not_fit_is_refused():
    with pytest.raises(Error, match="no room for 80,000 more bytes"):
        edited("histogram", {"private_atomics": 4}, bins=20_000)[1].build()


@pytest.mark.parametrize("value", [0, 2.0, "8", {"blocks": 8, "inexact": 1}, {"lanes": 8}])
def test_a_bad_value_says_what_to_give(value):
    with pytest.raises(Error, match="Give the number of blocks"):
        edited("histogram", {"private_atomics": value})


def test_the_table_must_overlap_no_other_argument_and_the_grid_shrinks():
    varied = edited("histogram", "private_atomics", grid=(10**5,))[1]
    assert sum("do not overlap" in str(guard) for guard in varied.module.guards) == 1
    assert varied.launch == Launch((2**18 // 40, 1, 1), (40, 1, 1))


def test_each_edit_is_offered_where_it_may_pay():
    def exactness(name, edit, **sizes):
        subject, edit = Subject(edited(name, {}, **sizes)[0].frontend), edit_named(edit)
        return [edit.is_exact_with(value) for value in edit.offers(subject)]

    assert [exactness("histogram", edit, bins=256) for edit in EDITS] == [[True], []]
    assert [exactness("rows", edit, bins=20_000) for edit in EDITS] == [[], [True]]
    assert exactness("energy", "combine_atomics") == [False]


def test_a_diff_ties_the_new_atomics_to_the_line_of_the_old():
    target = call(kernels()["histogram"])[4, 40](*arrays("histogram"))
    rows = code_diff(target, type="sass", edits_2="private_atomics").rows
    lines = [row.right for row in rows if row.right and re.search(r"\b(ATOM|RED)", row.right.text)]
    assert any("ATOMS" in line.text for line in lines)
    assert {line.source.text.strip() for line in lines} == {"cuda.atomic.add(table, x[i] % table.size, 1)"}


def test_a_name_alone_never_reorders_floats():
    with pytest.raises(
        Error, match=re.escape('edits={"combine_atomics": {"blocks": 3276, "inexact": True}}')
    ):
        edited("energy", "combine_atomics")


def test_a_search_reorders_floats_only_if_allowed_and_else_says_what_that_would_gain(monkeypatch, tmp_path):
    StandInGpu(monkeypatch, lambda binary: binary.launch.grid[0] * 1e-8)
    target = call(kernels()["energy"])[2**14, 256](*arrays("energy"))
    options = {"arch": "sm_90", "search_space": False}
    exact = tune(target, "time", 5, **options)
    assert not any(set(EDITS) & set(trial.edits) for trial in exact.trials)
    assert re.search(r"inexact=True .* combine_atomics .* ran 3\d\.\d times as fast", " ".join(exact.notes))
    loose = tune(target, "time", 8, inexact=True, rtol=1e-4, **options)
    assert set(EDITS) & set(loose.best.edits) and "times as fast" not in " ".join(loose.notes)
    assert re.search(r'"inexact": True}.*rtol=0.0001', loose.decorator)
    loaded = load(loose.save(tmp_path / "energy.tuning"))._state
    assert loaded.artifact(loaded.best) == loose._state.artifact(loose._state.best)
    assert loaded.best.recipe == loose._state.best.recipe
