"""What each part of the winning recipe brings, measured by leaving it out."""

from collections.abc import Iterator
from dataclasses import replace

from codediff.edits.registry import edit_named, without_unsuited
from codediff.model.recipe import Recipe
from codediff.tuning import judging
from codediff.tuning.candidates import Builder
from codediff.tuning.deadline import Deadline, OutOfTime
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.state import Contribution, State

_NO_BAR = float("inf")


def measure(
    state: State, builder: Builder, evaluator: Evaluator | None, deadline: Deadline
) -> tuple[Contribution, ...]:
    """The largest first. Parts interact, so their gains need not multiply to the speed-up."""
    best, parts = state.best, _parts(state.best.recipe, state.baseline.recipe)
    started = [(part, recipe, builder.start(recipe)) for part, recipe in parts]
    whole = evaluator.measure(binary_of(best), _NO_BAR).ratio if evaluator else None
    measured = []
    for part, recipe, wait in started:
        try:
            record, gain = judging.record_of(state, recipe, deadline.call(wait)), None
        except OutOfTime:
            measured.append(part)
            continue
        if whole and record.identity == best.identity:
            gain = 1.0
        elif evaluator and whole and record.build and judging.can_launch(state, record):
            without = evaluator.measure(binary_of(record), _NO_BAR).ratio
            gain = without and without / whole
        measured.append(part._replace(gain=gain, spills=record.resources.spills))
    by_spills = state.objective == "spills"
    return tuple(sorted(measured, key=lambda part: -((part.spills if by_spills else part.gain) or 0)))


def _parts(best: Recipe, start: Recipe) -> Iterator[tuple[Contribution, Recipe]]:
    """Each thing that the search added, with the recipe that lacks it."""
    for step in best.edits:
        without = without_unsuited(best.reverted(step.name, start), [own.name for own in start.edits])
        if step not in start.edits:
            yield (
                Contribution(step.name, step.label, by_hand=edit_named(step.name).by_hand(step.value)),
                without,
            )
    if flags := [flag for flag in best.ptxas_options if flag not in start.ptxas_options]:
        yield Contribution("ptxas_options", " ".join(flags)), replace(best, ptxas_options=start.ptxas_options)
    if (best.acf, best.nvcc_acf) != (start.acf, start.nvcc_acf):
        yield Contribution("acf", "the ACF"), replace(best, acf=start.acf, nvcc_acf=start.nvcc_acf)
