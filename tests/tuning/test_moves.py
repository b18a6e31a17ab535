"""Which recipe leads a search for time, and which moves are made from it."""

import dataclasses

import pytest

from codediff.api.tuning import open_search
from codediff.edits.registry import edit_named
from codediff.pipeline.predicted import recipe_for
from codediff.tuning.space import Space
from codediff.tuning.strategy import Strategy
from tests.support.row_products import row_products
from tests.support.stand_in_gpu import StandInGpu

JOB = row_products(512, 256, block=16)


def search_of(monkeypatch, **options):
    StandInGpu(monkeypatch)
    search = open_search(JOB, "time", 0, arch="sm_90", search_space=False, **options)
    search.state.baseline = dataclasses.replace(search.state.baseline, time=1.0)
    return search, Space(search.compilation, search.settings, search._parameters, search.tool)


def trial(search, **edits):
    recipe = recipe_for(search.compilation, {"exact": True, **edits})
    return dataclasses.replace(search.state.baseline, recipe=recipe)


def moves(space, parent, name):
    own = (move for move in space.moves_from(parent) if move.choice.name == name and move.option)
    return sorted(own, key=lambda move: -move.prior)


def test_the_blocks_nearest_to_the_leaders_are_tried_first(monkeypatch):
    search, space = search_of(monkeypatch)
    nearest = moves(space, trial(search, block_shape=(4, 64)), "block_shape")[:3]
    assert [edit_named("block_shape").written(move.option) for move in nearest] == [(2, 64), (4, 32), (8, 32)]


@pytest.mark.parametrize(
    ("own", "budget", "name", "kept"),
    [
        (None, 32, "coarsen", None),
        (None, 32, "unroll", 32),
        (None, 255, "coarsen", 255),
        (40, 32, "coarsen", 40),
    ],
)
def test_a_budget_is_not_carried_over_to_other_work_for_a_thread(monkeypatch, own, budget, name, kept):
    search, space = search_of(monkeypatch, edits=own and {"max_registers": own})
    parent = trial(search, max_registers=budget)
    assert space.after(parent.recipe, moves(space, parent, name)[0]).value_of("max_registers") == kept


@pytest.mark.parametrize(("time", "leads"), [(0.495, False), (0.45, True)])
def test_far_larger_code_leads_only_if_it_is_clearly_faster(monkeypatch, time, leads):
    search, space = search_of(monkeypatch)
    module = search.state.module
    grown = dataclasses.replace(module, text=module.text + "ret;" * 3000)
    small = dataclasses.replace(trial(search), number=1, time=0.5)
    large = dataclasses.replace(trial(search, unroll=32), number=2, time=time, module=grown)
    strategy = Strategy(search.state, space, None, (), [lambda: [large.recipe], list])
    for record in (small, large):
        assert strategy.propose() == record.recipe
        strategy.learn(record.recipe, record)
    later = [strategy.propose() for _ in range(6)]
    assert any(recipe.value_of("unroll") == 32 for recipe in later) == leads
