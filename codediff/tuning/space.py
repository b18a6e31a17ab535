"""Every recipe that a search may try, as moves from one recipe to the next."""

import functools
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from codediff.analysis.occupancy import MAX_REGISTERS
from codediff.edits.base import Edit, PtxEdit, SourceEdit, Subject
from codediff.edits.launch.work_sharing import WorkSharingEdit
from codediff.edits.registry import edit_named, edits, is_sensible, without_unsuited
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.pipeline.choosing import ptx_under, with_accepted
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.predicted import MAIN_LEVERS, QUICK_LEVERS, Ranking
from codediff.toolchain import ptxas
from codediff.toolchain.tools import Tool
from codediff.tuning import flags
from codediff.tuning.moves import Choice, Decisions, Move
from codediff.tuning.parameters import Parameters, Values
from codediff.tuning.settings import Settings
from codediff.tuning.state import Record

log = logging.getLogger("codediff")
_ACF = Choice("acf", "")
_PREDICTED_LEADERS = 3
_FIRST_WITH_SHARED_SPILLS = (13, 0)
# What to hope for from each kind of untried move, as a fraction of the score. Later options promise less.
_PRIORS = {"parameter": 0.12, "setting": 0.10, "source fact": 0.08, "flag": 0.06, "fact": 0.04, "rare": 0.01}
_PRIOR_WITHOUT_AN_EDIT = 0.05
_COST_OF_A_STATEMENT = 0.01 / 1000  # of PTX


class _Usage(NamedTuple):
    """What a candidate takes, where that is not what the unedited kernel does."""

    registers: int | None = None
    threads: int | None = None


class Space:
    def __init__(
        self, compilation: Compilation, settings: Settings, parameters: Parameters, tool: Tool
    ) -> None:
        self._compilation, self._settings, self._parameters = compilation, settings, parameters
        self.start = compilation.job.recipe  # what the user asked for; every candidate builds on it
        self._edits = [edit for edit in edits().values() if self._is_searched(edit)]
        if tool.version < _FIRST_WITH_SHARED_SPILLS:  # an older ptxas only warns of the pragma
            self._edits = [edit for edit in self._edits if edit.name != "shared_spills"]
        self.structural = [Choice("edit", e.name) for e in self._edits if isinstance(e, WorkSharingEdit)]
        rows = flags.rows(settings.objective, settings.inexact)
        self._rows = tuple(
            filter(None, (tuple(f for f in row if ptxas.supports_flag(tool, f)) for row in rows))
        )
        self._subject = functools.cache(self._subject_for)
        self._offers = functools.cache(self._offers_of)

    def parameter_starts(self) -> list[Recipe]:
        return [
            self._with_values(self.start, values)
            for values in self._parameters.first_values(self._settings.seed)
        ]

    def with_facts(self, recipe: Recipe, kind: type = Edit, inexact: bool = True) -> Recipe:
        """A recipe with all that the compiler can be told about the kernel and its launch."""
        steps = [
            edit.step(value)
            for edit in self._edits
            if isinstance(edit, kind) and (edit.is_fact if edit.is_exact else inexact)
            for value in self._offers(edit, _constants(recipe), _Usage())[:1]
        ]
        return with_accepted(self._compilation, recipe, steps, [step.name for step in self.start.edits])

    def predicted_rounds(self) -> list[Callable[[], list[Recipe]]]:
        """What the performance model makes of the kernel with its own constants. Each step needs the one before.

        The last levers take a big kernel many seconds, so what the first ones bring is tried before.
        """

        @functools.cache
        def ranking() -> Ranking:
            return Ranking(self._compilation, self.with_facts(self.start), [s.name for s in self.start.edits])

        def leaders() -> list[Recipe]:
            ranking().descend(MAIN_LEVERS)
            return ranking().leaders(_PREDICTED_LEADERS)

        steps = [lambda: [ranking().descend(QUICK_LEVERS)], leaders, lambda: [ranking().descend()]]
        return steps if self._settings.objective == "time" else []

    def decisions(self, recipe: Recipe) -> Decisions:
        rows = (*self._rows, *flags.RARELY_USEFUL)
        return {
            _ACF: (recipe.acf, recipe.nvcc_acf),
            **{Choice("parameter", name): value for name, value in recipe.parameters},
            **{Choice("flag", row[0]): flag for row in rows for flag in row if flag in recipe.ptxas_options},
            **{Choice("edit", s.name): _is_on_or_off(edit_named(s.name)) or s.value for s in recipe.edits},
        }

    def size_cost(self, record: Record) -> float:
        """What a trial's code must gain to lead, as a fraction of its time: all that is built on it compiles as slowly."""
        statements = (record.module or self._compilation.module).text.count(";")
        return _COST_OF_A_STATEMENT * statements if self._settings.objective == "time" else 0

    def moves_from(self, parent: Record) -> list[Move]:
        decided = self.decisions(parent.recipe)
        moves = (*self._parameter_moves(parent.recipe), *self._edit_moves(parent), *self._flag_moves())
        return [move for move in moves if decided.get(move.choice) != move.option]

    def after(self, recipe: Recipe, move: Move) -> Recipe | None:
        """None if the tools would refuse the result, or it is sure to be the same code."""
        kind, name = move.choice
        if kind == "parameter":
            moved = self._refitted(self._with_values(recipe, {**dict(recipe.parameters), name: move.option}))
        elif kind == "flag":
            row = next(row for row in (*self._rows, *flags.RARELY_USEFUL) if row[0] == name)
            kept = (flag for flag in recipe.ptxas_options if flag not in row)
            moved = replace(recipe, ptxas_options=(*kept, str(move.option)) if move.option else tuple(kept))
        elif move.option is None:
            moved = self._without_unsuited(recipe.reverted(name, self.start))
        else:
            edit = edit_named(name)
            values = (
                self._offers(edit, _constants(recipe), _Usage())[:1] if _is_on_or_off(edit) else [move.option]
            )
            moved = self._without_unsuited(recipe.with_steps(*map(edit.step, values)), name)
            if isinstance(edit, PtxEdit) and edit.is_fact and self._is_same_code(moved, recipe):
                return None
        if self._work_sharing(moved) != self._work_sharing(recipe):
            moved = self._with_registers_free(moved)
        return moved if is_sensible(moved) else None

    def for_acfs(self, recipe: Recipe) -> Recipe:
        """Without the flags and the ACF that were found for it: what they gained, another ACF will not share."""
        start = self.start
        plain = replace(recipe, acf=start.acf, nvcc_acf=start.nvcc_acf, ptxas_options=start.ptxas_options)
        return plain if start.value_of("shared_spills") else plain.without("shared_spills")

    def reorderings(self, recipe: Recipe) -> dict[str, Recipe]:
        """By the edit's name, the recipe with the likeliest value of each that would reorder sums."""
        found = {}
        for edit in (edit for edit in self._edits if edit.may_reorder):
            offers = self._all_offers(edit, _constants(recipe), _Usage())
            if value := next((value for value in offers if not edit.is_exact_with(value)), None):
                base = self.with_facts(self.for_acfs(recipe), SourceEdit, inexact=False)
                found[edit.name] = self._without_unsuited(base.with_steps(edit.step(value)), edit.name)
        return found

    def _is_searched(self, edit: Edit[Any]) -> bool:
        settings = self._settings
        is_allowed = (edit.is_exact or settings.tries_inexact_edits) and (
            settings.specialize or not edit.specializes
        )
        is_users_own = edit.is_fact and self.start.value_of(edit.name) is not None
        return is_allowed and settings.objective in edit.objectives and not is_users_own

    def _parameter_moves(self, recipe: Recipe) -> Iterator[Move]:
        for name, options in self._parameters.options.items() if recipe.parameters else ():
            current = dict(recipe.parameters).get(name)
            at = options.index(current) if current in options else 0
            for index, option in enumerate(options):
                yield Move(Choice("parameter", name), option, _prior("parameter", 2 * abs(index - at)))

    def _edit_moves(self, parent: Record) -> Iterator[Move]:
        recipe, size_cost = parent.recipe, self.size_cost(parent)
        # A budget is chosen around what the kernel takes when it is left alone.
        registers = None if recipe.value_of("max_registers") else parent.resources.registers
        usage = _Usage(registers, parent.real_launch.threads if parent.real_launch else None)
        for edit in self._edits:
            choice, is_switch = Choice("edit", edit.name), _is_on_or_off(edit)
            if edit.name == "shared_spills" and not (parent.resources.spills or recipe.value_of(edit.name)):
                continue
            if offers := self._offers(edit, _constants(recipe), _Usage() if is_switch else usage):
                kind = (
                    "setting" if not is_switch else "source fact" if isinstance(edit, SourceEdit) else "fact"
                )
                if (value := recipe.value_of(edit.name)) is not None:
                    offers = edit.offers_near(offers, value)
                for rank, option in enumerate([True] if is_switch else offers):
                    yield Move(choice, option, _prior(kind, rank))
            yield Move(choice, None, self._prior_without(edit, size_cost))

    def _prior_without(self, edit: Edit[Any], size_cost: float) -> float:
        """An edit before PTX often costs registers, and seldom time. One that is no fact also copies code."""
        if not isinstance(edit, SourceEdit):
            return _PRIORS["fact"]
        if self._settings.objective == "spills":
            return _PRIORS["source fact"]
        return _PRIOR_WITHOUT_AN_EDIT + (0 if edit.is_fact else size_cost)

    def _flag_moves(self) -> Iterator[Move]:
        for kind, rows in (("flag", self._rows), ("rare", flags.RARELY_USEFUL)):
            for position, row in enumerate(rows):
                for rank, flag in enumerate((*row, None)):
                    yield Move(Choice("flag", row[0]), flag, _prior(kind, 2 * rank + position / 2))

    def _with_values(self, recipe: Recipe, values: Values) -> Recipe:
        asked = self._compilation.frontend.launch()
        assert asked is not None
        return self._parameters.applied(recipe, values, asked)

    def _refitted(self, recipe: Recipe) -> Recipe:
        """Other constants make another kernel, for which each edit must be offered afresh."""
        for step in set(recipe.edits) - set(self.start.edits):
            edit = edit_named(step.name)
            offers = self._offers(edit, _constants(recipe), _Usage())
            if step.value not in offers:
                again = map(edit.step, offers[:1] if _is_on_or_off(edit) else ())
                recipe = recipe.without(step.name).with_steps(*again)
        return recipe

    def _without_unsuited(self, recipe: Recipe, *kept: str) -> Recipe:
        return without_unsuited(recipe, (*kept, *(step.name for step in self.start.edits)))

    def _work_sharing(self, recipe: Recipe) -> list[Hashable]:
        return [recipe.value_of(choice.name) for choice in self.structural]

    def _with_registers_free(self, recipe: Recipe) -> Recipe:
        """A budget was chosen for other code, and would make this spill. The user's own stays."""
        if recipe.value_of("max_registers") == MAX_REGISTERS:
            return recipe
        return recipe.reverted("max_registers", self.start)

    def _is_same_code(self, first: Recipe, second: Recipe) -> bool:
        return ptx_under(self._compilation, first) == ptx_under(self._compilation, second)

    def _subject_for(self, constants: Recipe, usage: _Usage) -> Subject:
        resources = self._compilation.build().resources
        frontend = self._compilation.varied(recipe=constants).frontend
        return Subject(
            frontend,
            replace(resources, registers=usage.registers or resources.registers),
            constants.launch,
            usage.threads,
        )

    def _offers_of(self, edit: Edit[Any], constants: Recipe, usage: _Usage) -> Sequence[Hashable]:
        offers = self._all_offers(edit, constants, usage)
        return tuple(offers if self._settings.tries_inexact_edits else filter(edit.is_exact_with, offers))

    def _all_offers(self, edit: Edit[Any], constants: Recipe, usage: _Usage) -> Sequence[Hashable]:
        try:
            return edit.offers(self._subject(constants, usage))
        except Error as error:  # the kernel does not compile with these constants, as its own trial says
            log.info("The edit %s is not offered: %s", edit.name, error.cause)
            return ()


def _constants(recipe: Recipe) -> Recipe:
    return Recipe(parameters=recipe.parameters, launch=recipe.launch)


def _is_on_or_off(edit: Edit[Any]) -> bool:
    """Whether its value follows from the call, and is no choice."""
    return edit.is_fact or not edit.is_exact


def _prior(kind: str, rank: float) -> float:
    return _PRIORS[kind] / (1 + rank / 4)
