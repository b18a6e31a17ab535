"""Leaves out of a winner each ACF and flag that does not pay. They rest on testing alone, and so are all risk."""

from collections.abc import Iterator
from dataclasses import replace

from codediff.model.recipe import Recipe
from codediff.tuning import judging
from codediff.tuning.candidates import Builder
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.state import LEAST_GAIN, Record, State

_NO_BAR = float("inf")


class Pruner:
    def __init__(self, state: State, builder: Builder, evaluator: Evaluator | None, cap: int | None) -> None:
        """`cap` is the user's own limit on registers, where it must hold."""
        self._state, self._builder, self._evaluator, self._cap = state, builder, evaluator, cap

    def pruned(self, winner: Record) -> Record:
        for recipe in _with_one_less(winner.recipe, self._state.baseline.recipe):
            simpler = self._trial(recipe)
            if simpler.status == "ok" and not self._pays(winner, simpler):
                return self.pruned(self._adopted(simpler))
        return winner

    def best_without_controls(self, winner: Record) -> Record:
        """The winner's own edits may not have been tried by themselves. The baseline if nothing beats it."""
        state, bare = self._state, self._trial(winner.recipe.without_controls())
        others = [r for r in state.improvements() if not r.recipe.controls and r.build and not r.obstacle]
        ranked = state.ranked([state.baseline, *others[:1], *([] if bare.obstacle else [bare])])
        return self._adopted(ranked[0])

    def _pays(self, winner: Record, simpler: Record) -> bool:
        if self._state.objective == "spills" or self._evaluator is None:
            return (winner.resources.spills or 0) < (simpler.resources.spills or 0)
        with_it, without = (self._evaluator.measure(binary_of(r), _NO_BAR).ratio for r in (winner, simpler))
        return not (with_it and without) or without > LEAST_GAIN * with_it

    def _trial(self, recipe: Recipe) -> Record:
        """The earlier trial with this recipe's binary, or else a new one."""
        state, candidate = self._state, self._builder.start(recipe)()
        gpu = self._evaluator if state.objective == "time" else None
        record = judging.judge(state, recipe, candidate, gpu, self._cap)
        if record.status != "duplicate":
            return record
        first = state.first_like(record)
        if first.status != "ok" or (first.build and (first.recipe == recipe or not first.recipe.controls)):
            return first
        return replace(record, status="ok", reason="", time=first.time, build=candidate.build)

    def _adopted(self, record: Record) -> Record:
        """A new trial counts only if it becomes the winner."""
        if record.number > len(self._state.records):
            self._state.records.append(record)
        else:
            self._state.update(record)
        return record


def _with_one_less(recipe: Recipe, start: Recipe) -> Iterator[Recipe]:
    """What the user gave by hand stays."""
    if (recipe.acf, recipe.nvcc_acf) != (start.acf, start.nvcc_acf):
        yield replace(recipe, acf=start.acf, nvcc_acf=start.nvcc_acf)
    for flag in (flag for flag in recipe.ptxas_options if flag not in start.ptxas_options):
        yield replace(recipe, ptxas_options=tuple(own for own in recipe.ptxas_options if own != flag))
