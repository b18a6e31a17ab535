"""The recipes that the performance model ranks first, with no GPU: `edits="predicted"`."""

import functools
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
LEVERS = {
    **QUICK_LEVERS,
    "int32_loops": 2,
    "split_loop": 2,
    "stage": 1,
    "coarsen": 3,
    "unroll": 2,
    "max_registers": 1,
}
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
        self.best = self._start = start
        self._waiting = [start]  # it is predicted beside the first offers

    def descend(self, levers: Mapping[str, int] = LEVERS) -> Recipe:
        """The best recipe once these levers are decided too."""
        for name, count in levers.items():
            if name in edits() and name not in self._decided and (self._waiting or self.best in self._costs):
                self._decided.add(name)
                edit = edits()[name]
                offers = list(filter(edit.is_exact_with, edit.offers(self._subject)))[:count]
                for recipe in self._predict([self._with(edit.step(value)) for value in offers]):
                    if self.gain(recipe, self.best) > _LEAST_GAIN:
                        self.best = recipe
        return self.best

    def leaders(self, count: int) -> list[Recipe]:
        """The best, and then the others that were built, fastest first."""
        return list(dict.fromkeys((self.best, *sorted(self._costs, key=self._costs.__getitem__))))[:count]

    def gain(self, recipe: Recipe, over: Recipe) -> float:
        """1 where the model has no figure for either."""
        return self._costs[over] / self._costs[recipe] if {recipe, over} <= self._costs.keys() else 1

    def _with(self, step: Step) -> Recipe:
        return without_unsuited(self.best.with_steps(step), (*self._kept, step.name))

    def _predict(self, recipes: list[Recipe]) -> list[Recipe]:
        """Predicts the recipes that build and can be launched. NVVM and ptxas run side by side."""
        if sensible := list(filter(is_sensible, recipes)):
            batch, self._waiting = [*self._waiting, *sensible], []
            with collector.paused():
                process.in_parallel(*(functools.partial(self._note, recipe) for recipe in batch))
        return [recipe for recipe in recipes if recipe in self._costs]

    def _note(self, recipe: Recipe) -> None:
        candidate, start = (self._compilation.varied(recipe=each) for each in (recipe, self._start))
        try:
            refuse_overgrown(candidate, start, _MOST_STATEMENTS)
            limit = predict(candidate)
        except Error as error:
            logging.getLogger("codediff").info("There is no prediction for %s: %s", recipe, error.cause)
        else:
            if limit:
                self._costs[recipe] = limit.seconds + _ISSUE_WEIGHT * limit.times["issue"]


def recipe_for(compilation: Compilation, choice: Any) -> Recipe:
    """What `edits=choice` stands for."""
    values = named_values(choice)
    recipe = with_chosen(compilation, values, Subject(compilation.original))
    if not values.get("predicted"):
        return recipe
    if compilation.launch is None:
        raise Error('edits="predicted" needs a launch.', 'Write kernel[grid, block](...), or edits="exact".')
    return Ranking(compilation, recipe, values).descend()
