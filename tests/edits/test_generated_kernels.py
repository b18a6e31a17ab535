"""Every exact edit, on random kernels and on arguments other than the tuned ones, against the original."""

import functools
import re
from dataclasses import replace

import pytest

from codediff.edits.registry import edit_named, edits
from codediff.model.recipe import Recipe
from tests.support.fuzzing.comparison import Case, Report, check
from tests.support.fuzzing.machines import Gpu, Interpreter

QUICK_SEEDS = range(8)
EXTRA_TOPICS = [["atomics", "tiles"], ["barriers"], ["cold"], ["block indices", "tiles"]]
GPU_KERNELS, SHARD = 500, 10
MACHINES = [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)]


@functools.cache
def machine(kind):
    return kind()


@functools.cache
def case(seed, kind):
    return Case(seed, machine(kind), ["indexing", *EXTRA_TOPICS[seed % len(EXTRA_TOPICS)]])


def test_exact_edits_change_no_result_in_the_interpreter():
    report = Report()
    for seed in QUICK_SEEDS:
        check(each := case(seed, Interpreter), each.recipes(), report, most=3)
    wanted = {name for name, edit in edits().items() if edit.is_exact} - set(Interpreter.skipped)
    for seed in range(len(QUICK_SEEDS), 40):  # some edits apply to few kernels
        for name in wanted - set(report.compared):
            check(each := case(seed, Interpreter), each.recipes_with(name)[:1], report)
    assert report.differences == []
    assert wanted <= set(report.compared)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, GPU_KERNELS, SHARD))
def test_exact_edits_change_no_result_on_a_gpu(first):
    report = Report()
    for seed in range(first, first + SHARD):
        check(each := Case(seed, machine(Gpu)), each.one_recipe(), report)
    assert not report.differences, "\n".join(report.differences)
    assert report.compared


def is_caught(kind, name, spoiled):
    """Whether one of the first kernels shows a difference, once `spoiled` has had the edited module."""
    edit = edit_named(name)
    for each in (case(seed, kind) for seed in range(16)):
        for value in each.offers(edit)[:1]:
            report = Report()
            each.compare(spoiled(each.module(Recipe((edit.step(value),)))[0]), [name], report)
            if any("with other nothing" not in difference for difference in report.differences):
                return True
    return False


@pytest.mark.parametrize("kind", MACHINES)
def test_a_planted_unsound_edit_is_caught(kind):
    def without_any_sign_test(module):
        return replace(module, text=re.sub(r"(shr\.s64\s+%\w+, )%\w+(, 63;)", r"\g<1>0\2", module.text))

    assert is_caught(kind, "sign_tests", without_any_sign_test)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((Interpreter, name) for name in ("read_only", "shapes", "aligned")),
        pytest.param(Gpu, "shapes", marks=pytest.mark.gpu),
    ],
)
def test_a_planted_missing_guard_is_caught(kind, name):
    assert is_caught(kind, name, lambda module: replace(module, guards=()))
