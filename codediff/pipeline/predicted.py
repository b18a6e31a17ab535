"""The recipes that the performance model ranks first, with no GPU: `edits="predicted"`."""

import functools
import itertools
import logging
from collections.abc import Collection, Mapping
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.registry import edits, is_sensible, without_unsuited
from codediff.model.errors import Error
from codediff.model.recipe import Recipe, Step, named_values
from codediff.pipeline.choosing import refuse_overgrown, with_chosen
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.prediction import predict
from codediff.support import collector, process

# The settings whose effect the model sees, in the order in which they are decided, and how many offers of each
# are built. The first few cost little to build, and bring most of the gain. Uncoalesced loads would hide the rest.
QUICK_LEVERS = {"private_atomics": 1, "combine_atomics": 1, "block_shape": 2, "short_loops": 1}
MAIN_LEVERS = {**QUICK_LEVERS, "int32_loops": 2, "split_loop": 2, "stage": 1, "coarsen": 3}
LEVERS = {**MAIN_LEVERS, "unroll": 2, "max_registers": 1}
_RIVALS = ("split_loop", "stage")  # neither builds on the other, so their offers are predicted together
_ISSUE_WEIGHT = 0.2  # of two recipes that wait equally long for memory, the one with fewer instructions wins
_LEAST_GAIN = 1.02  # a smaller one is within the model's error
_MOST_STATEMENTS = 6000  # of a candidate's PTX; a prediction takes about a millisecond for each


class Ranking:
    """A greedy descent from one recipe: each lever in turn takes the offer that is predicted fastest."""

    def __init__(self, compilation: Compilation, start: Recipe, decided: Collection[str] = ()) -> None:
        """`decided` names the edits that stay as they are in `start`."""
        self._compilation, self._subject = compilation, Subject(compilation.original)
        self._kept, self._decided = tuple(decided), set(decided)
        self._costs: dict[Recipe, float] = {}
        self._guessed: set[Recipe] = set()
        self.best = self._start = start
        self._waiting = [start]  # it is predicted beside the first offers

    def descend(self, levers: Mapping[str, int] = LEVERS) -> Recipe:
        """The best recipe once these levers are decided too."""
        undecided = [name for name in levers if name in edits() and name not in self._decided]
        self._decided.update(undecided)
        for _, names in itertools.groupby(undecided, lambda name: name in _RIVALS or name):
            if self._waiting or self.best in self._costs:
                offers = [
                    step for name in names for step in _exact_offers(name, self._subject)[: levers[name]]
                ]
                for recipe in self._predict([_with(self.best, step, self._kept) for step in offers]):
                    if self.gain(recipe, self.best) > _LEAST_GAIN:
                        self.best = recipe
        return self.best

    def leaders(self, count: int) -> list[Recipe]:
        """The best, and then the others that were built, fastest first."""
        return list(dict.fromkeys((self.best, *sorted(self._costs, key=self._costs.__getitem__))))[:count]

    def gain(self, recipe: Recipe, over: Recipe) -> float:
        """1 where the model has no figure for either."""
        return self._costs[over] / self._costs[recipe] if {recipe, over} <= self._costs.keys() else 1

    def _predict(self, recipes: list[Recipe]) -> list[Recipe]:
        """Predicts the recipes that build and can be launched. NVVM and ptxas run side by side."""
        if sensible := list(filter(is_sensible, recipes)):
            batch, self._waiting = [*self._waiting, *sensible], []
            with collector.relaxed():
                process.in_parallel(*(functools.partial(self._note, recipe) for recipe in batch))
        # An edit may hide a loop's length from the model, and the guess would then pass for a gain.
        for recipe in () if self._start in self._guessed else self._guessed:
            self._costs.pop(recipe, None)
        return [recipe for recipe in recipes if recipe in self._costs]

    def _note(self, recipe: Recipe) -> None:
        process.check_stop()
        candidate, start = (self._compilation.varied(recipe=each) for each in (recipe, self._start))
        try:
            refuse_overgrown(candidate, start, _MOST_STATEMENTS)
            limit = predict(candidate)
        except Error as error:
            logging.getLogger("codediff").info("There is no prediction for %s: %s", recipe, error.cause)
        else:
            if limit:
                self._costs[recipe] = limit.seconds + _ISSUE_WEIGHT * limit.times["issue"]
                self._guessed.update([recipe] if limit.is_guess else ())


def likely_recipes(compilation: Compilation, start: Recipe) -> list[Recipe]:
    """With no prediction: the first offer of every quick lever at once, in each block that is worth a try."""
    subject = Subject(compilation.original)
    for name in (name for name in QUICK_LEVERS if name != "block_shape"):
        for step in _exact_offers(name, subject)[:1]:
            start = _with(start, step)
    blocks = _exact_offers("block_shape", subject)[: QUICK_LEVERS["block_shape"]]
    return list(filter(is_sensible, (*(_with(start, step) for step in blocks), start)))


def _exact_offers(name: str, subject: Subject) -> list[Step]:
    edit = edits()[name]
    return [edit.step(value) for value in edit.offers(subject) if edit.is_exact_with(value)]


def _with(recipe: Recipe, step: Step, kept: Collection[str] = ()) -> Recipe:
    return without_unsuited(recipe.with_steps(step), (*kept, step.name))


def recipe_for(compilation: Compilation, choice: Any) -> Recipe:
    """What `edits=choice` stands for."""
    values = named_values(choice)
    recipe = with_chosen(compilation, values, Subject(compilation.original))
    if not values.get("predicted"):
        return recipe
    if compilation.launch is None:
        raise Error('edits="predicted" needs a launch.', 'Write kernel[grid, block](...), or edits="exact".')
    return Ranking(compilation, recipe, values).descend()
