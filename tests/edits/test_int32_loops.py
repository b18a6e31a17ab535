"""`int32_loops`: the copy is narrow, and a thread whose indices leave its window goes on in the loop as it was."""

import numpy as np
import pytest

from codediff import Error, call, code_for, cuda_stats
from codediff.edits.base import Subject
from codediff.edits.registry import edit_named
from tests.support import bisection
from tests.support.cells import kernel, run_cell
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.fuzzing.variants import THREADS, Case, Pool, differences

EDGE = 2**29
BISECTION = Case(
    """
@cuda.jit
def k(table, out, bases):
    i = cuda.grid(1)
    low, high = bases[i], bases[i] + 40
    while True:
        middle = 1 + (low + high) // 2
        if middle - bases[i] >= table.size - 1 or low >= high:
            break
        if table[middle - bases[i]] < i * 100:
            low = middle
        else:
            high = middle - 1
    out[i] = middle
""",
    lambda pool, base: (pool.of(np.arange(64) * 20), pool.ints(THREADS), pool.of(base + np.arange(THREADS))),
    [(0,), (-30,), (EDGE - 44,), (EDGE - 20,), (-EDGE - 20,), (2**31 - 20,), (2**40,)],
)
WALK = Case(
    """
@cuda.jit
def k(table, out, step, factor):
    i = cuda.grid(1)
    at, total, left = i, 0, 12
    while left > 0:
        if -64 <= at < 64:
            total += table[at]
        at = at * factor + step
        left -= 1
    out[i] = total + at
""",
    lambda pool, step, factor: (pool.ints(64), pool.ints(THREADS), step, factor),
    [(3, 1), (-3, 1), (EDGE // 4, 1), (-EDGE // 4, 1), (2**32, 1), (1, 16), (1, -16), (2**32 + 1, 0)],
)


def job_of(case):
    return call(run_cell(case.source)["k"])[1, THREADS](*case.arguments(Pool(), *case.variants[0]))


def offers(job):
    return edit_named("int32_loops").offers(Subject(code_for(job, "ptx")._compilation.frontend))


@pytest.mark.parametrize("machine", [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", [BISECTION, WALK], ids=["bisection", "walk"])
def test_indices_that_outgrow_the_copy_change_no_result(case, machine):
    assert offers(job_of(case)) == ["unsigned", "signed"]
    found, compared = differences(case, machine())
    assert found == [] and compared >= len(case.variants)


def test_a_bisection_runs_under_two_thirds_of_its_instructions():
    job = call(kernel(bisection.BISECTION, "edges, x"))[64, 256](
        np.linspace(0, 1, 4096), np.random.default_rng(0).random(2**14)
    )
    exact, narrow = (cuda_stats(job, edits=edits) for edits in ("exact", ["exact", "int32_loops"]))
    assert narrow.limit.times["issue"] < 2 / 3 * exact.limit.times["issue"]
    assert "loops in unsigned 32 bits" in str(code_for(job, "ptx", edits="predicted")._compilation.job.recipe)


@pytest.mark.parametrize(
    "body",
    [
        "for j in range(x.size):\n    x[i] += x[j]",  # `int32` bounds this one
        "h = i\nfor j in range(x.size):\n    h = h * 31 + j\nx[i] = h",  # no index
        "j = i\nwhile x[j] > 0:\n    j += j\n    cuda.syncthreads()\nx[i] = j",  # the threads must stay together
    ],
)
def test_other_loops_are_left_alone(body):
    assert not offers(call(kernel(body))[1, 32](np.zeros(100)))


def test_a_wrong_value_is_an_error():
    with pytest.raises(Error, match='"unsigned" or "signed"'):
        code_for(job_of(WALK), "ptx", edits={"int32_loops": 32})
