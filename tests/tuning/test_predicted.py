"""The recipes that the performance model ranks, for `edits="predicted"` and for the start of a search."""

import re

import numpy as np
import pytest

from codediff import call, code_for
from codediff.api.options import one_side
from codediff.edits.registry import edit_named
from codediff.frontends.numba.nvvm.linking import Target
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.values import values_of
from codediff.model.errors import Refused
from codediff.model.recipe import Recipe
from codediff.pipeline.choosing import refuse_overgrown
from codediff.pipeline.predicted import Ranking, recipe_for
from codediff.pipeline.prediction import predict
from tests.support.cells import kernel
from tests.support.row_products import row_products

SPREAD = """
source, receiver = cuda.grid(2)
for point in range(x.size):
    sample = int32(there[point, source] + back[point, receiver])
    cuda.atomic.add(traces, (source * 64 + receiver, sample), x[point])
"""
SERIES = "for k in range(x.shape[1]):\n    x[i, 0] = math.exp(math.sin(x[i, 0]) * x[i, k])"


def test_staging_the_indices_of_atomics_does_not_hide_their_cost():
    times = np.random.default_rng(0).uniform(0, 300, (2, 512, 64)).astype("f4")
    arguments = np.ones(512, "f4"), *times, np.zeros((64 * 64, 600), "f4")
    job = call(kernel(SPREAD, "x, there, back, traces"))[(4, 4), (16, 16)](*arguments)
    compilation = one_side(job, {}, "cuda").compilation
    exact, staged = (recipe_for(compilation, {"exact": True, "stage": trips}) for trips in (False, 32))
    plain, tiled = (predict(compilation.varied(recipe=recipe)) for recipe in (exact, staged))
    assert plain.by == tiled.by == "atomics" and not tiled.is_guess
    assert tiled.times["atomics"] == pytest.approx(plain.times["atomics"], rel=0.05)


def test_an_overgrown_candidate_is_turned_down_but_the_user_may_ask_for_it():
    job = call(kernel(SERIES))[64, 256](np.ones((64 * 256, 100)))
    start, edits = one_side(job, {}, "cuda").compilation, {"exact": True, "unroll": 32}
    large = start.varied(recipe=recipe_for(start, edits))
    with pytest.raises(Refused, match="grows"):
        refuse_overgrown(large, start, 1000)
    refuse_overgrown(large, large, 1000)
    assert code_for(job, "ptx", edits=edits).text.count(";") > 1000


@pytest.mark.parametrize("frontend", ["numba_cuda", "numba_mlir"])
def test_code_that_unrolling_makes_far_too_large_is_not_compiled(frontend, monkeypatch):
    if frontend == "numba_mlir":
        pytest.importorskip("numba_cuda_mlir")
    job = call(kernel(SERIES))[64, 256](np.ones((64 * 256, 100)))
    start = one_side(job, {"frontend": frontend}, "cuda").compilation
    recipe = recipe_for(start, "exact").with_steps(edit_named("unroll").step(32))
    large, compiled, real = start.varied(recipe=recipe).frontend, [], Target.compile
    monkeypatch.setattr(Target, "compile", lambda self, texts: compiled.extend(texts) or real(self, texts))

    def factors():
        return {int(factor) for text in compiled for factor in re.findall(r'unroll.count", i32 (\d+)', text)}

    forecast = large.ptx_size(1000)
    assert factors() == {4, 8}
    assert large.ptx_size(forecast) == large.ptx_size() == pytest.approx(forecast, rel=0.1)
    assert 32 in factors()


def test_where_both_axes_scatter_a_warp_gets_a_few_rows_of_each():
    compilation = one_side(row_products(256, 64, block=32), {}, "cuda").compilation
    recipe = Ranking(compilation, Recipe()).descend({"block_shape": 2})
    assert recipe.value_of("block_shape")[1] == (4, 64, 1)


def test_a_prediction_is_the_same_after_many_other_functions_were_read():
    job = call(kernel("if i + 1 < x.size:\n    x[i] += x[i + 1]"))[8, 128](np.ones(1024))
    compilation = one_side(job, {}, "cuda").compilation
    first = predict(compilation)
    for function in parse("".join(f".func f{number} {{ ret; }}\n" for number in range(100))).functions:
        values_of(function)
    assert predict(compilation) == first
