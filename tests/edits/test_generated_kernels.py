"""Every exact edit, on random kernels and on arguments other than the tuned ones, against the original."""

import functools
import re
from dataclasses import replace

import pytest

from codediff.edits.registry import edit_named, edits
from codediff.model.recipe import Recipe
from tests.support.edit_checks import Case, Gpu, Interpreter, Report, check

QUICK_SEEDS = range(8)
GPU_KERNELS, SHARD = 500, 10
MACHINES = [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)]


@functools.cache
def machine(kind):
    return kind()


@functools.cache
def case(seed, kind):
    return Case(seed, machine(kind))


def test_exact_edits_change_no_result_in_the_interpreter():
    report = Report()
    for seed in QUICK_SEEDS:
        check(case(seed, Interpreter), report, most=3)
    wanted = {name for name, edit in edits().items() if edit.is_exact} - set(Interpreter.skipped)
    for seed in range(len(QUICK_SEEDS), 40):  # some edits apply to few kernels
        if missed := wanted - set(report.compared):
            check(case(seed, Interpreter), report, only=missed)
    assert report.differences == []
    assert wanted <= set(report.compared)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, GPU_KERNELS, SHARD))
def test_exact_edits_change_no_result_on_a_gpu(first):
    report = Report()
    for seed in range(first, first + SHARD):
        check(Case(seed, machine(Gpu)), report)
    assert not report.differences, "\n".join(report.differences)
    assert report.compared


def is_caught(kind, name, spoiled):
    """Whether some quick kernel shows a difference, once `spoiled` has had the edited module."""
    edit = edit_named(name)
    for each in (case(seed, kind) for seed in QUICK_SEEDS):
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
