"""Which candidate to try next.

The levers interact and none always helps, so they are searched in stages. First come the user's constants, then all
the facts at once with the performance model's favourites, then rounds of single moves from the leaders. After that
CompileIQ evolves ACFs on the best recipe, and beside each generation the leaders go on moving, since a good ACF
tends to stay good. While no ACF pays, the moves get ever more of the trials.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from codediff.edits.applying import source_part
from codediff.edits.base import PtxEdit
from codediff.edits.registry import edit_named
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.tuning.compileiq import AcfSource, Proposal
from codediff.tuning.moves import Choice, Decisions, Move, MoveHistory
from codediff.tuning.space import Space
from codediff.tuning.state import FAILED, LEAST_GAIN, Record, State

_OPENING = {"spills": (3,), "time": (11, 9, 8)}  # moves in each round before the first generation
_STILL_GAINING = 0.97  # a round that takes the best score below this earns another
_MOVES_PER_GENERATION = 6
_ROUND_WITHOUT_ACFS = 8
_LONGEST_PAUSE = 16  # rounds between two generations
_SPLIT_GENERATIONS = 2  # in which ACFs also get all the facts, whatever ptxas's defaults made of those
_LEADERS = 3
_COST_OF_A_SETTING = 0.01
_WORTH_COMBINING = 0.005


class _Round(NamedTuple):
    recipes: list[Recipe]
    is_awaited: bool = True  # if not, the next one is drawn up without its results, so that no core is idle


class Strategy:
    def __init__(
        self,
        state: State,
        space: Space,
        source: AcfSource | None,
        given_acfs: Sequence[bytes],
        predicted: Sequence[Callable[[], list[Recipe]]],
    ) -> None:
        """Each of `predicted` gives a round of the performance model's favourites."""
        self._state, self._space, self._source, self._given_acfs = state, space, source, given_acfs
        self._predicted = predicted
        self._history, self._known = MoveHistory(space.structural), list[Record]()
        self._size_costs: dict[int, float] = {}  # by the trial's number
        self._origins: dict[Recipe, tuple[Decisions, Choice]] = {}
        self._proposed: set[Recipe] = set()
        self._proposals: dict[Recipe, Proposal] = {}
        self._scored: set[str] = set()  # the binaries that CompileIQ has a score for
        # A resumed search replays its trials. A seed repeats an ACF's meaning, not its bytes, so those go by order.
        self._unreplayed = {record.recipe: record for record in state.records}
        given = {(acf, space.start.nvcc_acf) for acf in (space.start.acf, *given_acfs)}
        self._evolved = deque(r for r in _first_of_each_acf(state.records) if _acfs(r.recipe) not in given)
        self._rounds = self._plan()
        self._queue: deque[Recipe] = deque()
        # What is drawn up and not yet learnt from, in order: each a trial to replay, or None for a new one.
        self._pending: deque[Record | None] = deque()
        self._unawaited = self._generations = 0
        self._take_in(state.baseline)

    def propose(self) -> Recipe | None:
        """The next candidate; None while results are awaited, or, with none out, when nothing is left."""
        while not self._queue and self._has_awaited() and (drawn := next(self._rounds, None)):
            self._queue += (recipe for recipe in drawn.recipes if recipe not in self._unreplayed)
            self._pending += (self._unreplayed.pop(recipe, None) for recipe in drawn.recipes)
            self._unawaited = 0 if drawn.is_awaited else len(drawn.recipes)
        return self._queue.popleft() if self._queue else None

    def learn(self, recipe: Recipe, record: Record | None) -> None:
        """Learns from the oldest candidate's trial, which is None for a recipe that one of its edits refused."""
        while replayed := self._pending.popleft():
            self._take_in(replayed)
        if not record:  # it was no trial before either, so a replay goes on
            self._tell(recipe, FAILED)
            return
        while self._unreplayed:  # they came of other options
            self._take_in(self._unreplayed.pop(next(iter(self._unreplayed))))
        self._take_in(record)

    def _has_awaited(self) -> bool:
        """A replay takes in no more than the first run knew at this point."""
        while len(self._pending) > self._unawaited and (replayed := self._pending[0]):
            self._pending.popleft()
            self._take_in(replayed)
        return len(self._pending) <= self._unawaited

    def _take_in(self, record: Record) -> None:
        score = self._state.relative_score(record)
        self._known.append(record)
        self._size_costs[record.number] = self._space.size_cost(record)
        origin = self._origins.pop(record.recipe, None)
        self._history.add(self._space.decisions(record.recipe), self._score(record), origin)
        if record.number:
            self._proposed.add(record.recipe)
        if record.recipe in self._proposals:
            # One ACF stands for each binary, or its duplicates would crowd all others out of the population.
            self._tell(record.recipe, FAILED if record.identity in self._scored else score)
            self._scored.add(record.identity)

    def _tell(self, recipe: Recipe, score: float) -> None:
        if self._source and recipe in self._proposals:
            self._source.tell(self._proposals.pop(recipe), score)

    def _plan(self) -> Iterator[_Round]:
        yield _Round(self._new(self._space.parameter_starts()))
        plain = self._space.for_acfs(self._ranked()[0].recipe)
        first = self._space.with_facts(plain)
        yield from map(_Round, self._opening(plain, first))
        pause = 0  # rounds of moves between two generations
        while generation := self._generation(first):
            goes_on = self._acfs_pay()  # the next generation is bred from this one's results
            yield _Round(generation + self._new(self._moves(), _MOVES_PER_GENERATION), goes_on)
            moves = self._rounds_of_moves()
            yield from itertools.islice(moves, 0 if goes_on else 1)
            pause = 0 if self._acfs_pay() else min(2 * pause or 2, _LONGEST_PAUSE)
            yield from itertools.islice(moves, max(0, pause - (not goes_on)))
        yield from self._rounds_of_moves()

    def _opening(self, plain: Recipe, first: Recipe) -> Iterator[list[Recipe]]:
        """Each of these rounds builds on the results of the one before."""
        space, is_timed = self._space, self._state.objective == "time"
        fewer = space.with_facts(plain, PtxEdit, inexact=False), plain  # they seldom win where the facts pay
        yield self._new([first, space.with_facts(plain, inexact=False), *(() if is_timed else fewer)])
        if self._ranked()[0].recipe == plain:
            yield self._new(fewer)
        predicted = () if plain.parameters else self._predicted
        yield from (self._new(step()) for step in predicted[:-1])
        yield self._new(replace(self._base(), acf=acf) for acf in self._given_acfs)
        count, *later = _OPENING[self._state.objective]
        yield self._new(self._moves(), count)
        last = [recipe for step in predicted[-1:] for recipe in step()]  # it was ranked during those moves
        rounds = deque(later)
        while rounds:
            count, before = rounds.popleft(), self._best_score()
            yield self._new(last) + self._new(self._moves(), count) + self._new(() if rounds else fewer)
            if not rounds and self._best_score() < before * _STILL_GAINING:
                rounds.append(count)

    def _rounds_of_moves(self) -> Iterator[_Round]:
        """If no move is left, the results that are still to come may open more."""
        while (moves := self._new(self._moves(), _ROUND_WITHOUT_ACFS)) or self._pending:
            yield _Round(moves, is_awaited=self._state.objective == "spills")

    def _new(self, candidates: Iterable[Recipe | None], most: int | None = None) -> list[Recipe]:
        fresh: list[Recipe] = []
        for recipe in candidates:
            if recipe is not None and recipe not in self._proposed:
                self._proposed.add(recipe)
                fresh.append(recipe)
                if len(fresh) == most:
                    break
        return fresh

    def _generation(self, first: Recipe) -> list[Recipe]:
        while self._source:
            try:
                proposals = self._source.ask()
            except Error as error:
                self._state.notes.append(f"No ACFs were searched. {error.cause} {error.fix}")
                self._source = None
                break
            self._generations, fresh = self._generations + 1, []
            for proposal, base in zip(proposals, itertools.cycle(self._bases(first))):
                recipe = replace(base, acf=proposal.acf, nvcc_acf=proposal.nvcc_acf)
                recipe = self._evolved.popleft().recipe if self._evolved else recipe
                if self._new([recipe]):
                    self._proposals[recipe] = proposal
                    fresh.append(recipe)
                else:
                    earlier = (self._state.relative_score(r) for r in self._known if r.recipe == recipe)
                    self._source.tell(proposal, next(earlier, FAILED))
            if fresh or not proposals:
                return fresh
        return []

    def _acfs_pay(self) -> bool:
        """Against spills they are the main lever, though many generations may pass before one gains."""
        return self._state.objective == "spills" or self._ranked()[0].recipe.has_acf

    def _ranked(self) -> list[Record]:
        """An ACF or a flag leads only if it pays. The baseline comes last in a tie, since its compiler may be another."""
        ranked = self._state.ranked([*self._known[1:], self._known[0]])
        if self._state.objective == "spills":
            return ranked
        return sorted(ranked, key=lambda record: self._score(record) * LEAST_GAIN**record.recipe.controls)

    def _score(self, record: Record) -> float:
        return self._state.relative_score(record) * (1 + self._size_costs[record.number])

    def _best_score(self) -> float:
        return self._score(self._ranked()[0])

    def _bases(self, first: Recipe) -> list[Recipe]:
        """What a generation's ACFs are tried on, in turn. One that is poor alone may be the best with an ACF."""
        space, best = self._space, self._base()
        if self._generations > 1 and not self._acfs_pay():
            return self._leaders_by_structure()
        if self._generations <= _SPLIT_GENERATIONS:
            rivals = [r for r in self._ranked() if r.recipe == first and self._is_in_reach(r)]
            return list(
                dict.fromkeys((best, space.with_facts(best, inexact=False), *(r.recipe for r in rivals)))
            )
        decisions = space.decisions(best)
        edits = (
            m for m in space.moves_from(replace(self._ranked()[0], recipe=best)) if m.choice.kind == "edit"
        )
        promising = sorted(edits, key=lambda move: -self._history.expected_gain(move, decisions))[:6]
        other = space.after(best, promising[self._generations % len(promising)]) if promising else None
        return [best, best, best, best if other is None else other]

    def _leaders_by_structure(self) -> list[Recipe]:
        """The best with each set of edits that restructure the code. No ACF may suit one that is tiled, and many another."""
        leaders: dict[frozenset[str], Recipe] = {}
        for record in filter(self._is_in_reach, self._ranked()):
            names = (step.name for step in source_part(record.recipe).edits)
            structure = frozenset(name for name in names if not edit_named(name).is_fact)
            leaders.setdefault(structure, self._space.for_acfs(record.recipe))
        return list(leaders.values())[:_LEADERS]

    def _is_in_reach(self, record: Record) -> bool:
        """ACFs seldom make up for more than a quarter."""
        return self._score(record) < 1.25 * self._best_score()

    def _base(self) -> Recipe:
        """The leader's edits. A small gain from a setting is luck that other ACFs will not share."""

        def cost(record: Record) -> float:
            settings = sum(record.recipe.value_of(name) is not None for name in ("max_registers", "prefetch"))
            return self._score(record) * (1 + _COST_OF_A_SETTING * settings)

        return self._space.for_acfs(min(self._ranked(), key=cost).recipe)

    def _moves(self) -> Iterator[Recipe | None]:
        """All that has helped at once; then the leaders' neighbours, by the score that they promise; then everyone's."""
        ranked = self._ranked()
        yield self._combined(ranked[0])
        yield self._space.with_facts(
            ranked[0].recipe, inexact=False
        )  # some pay only together, or in other blocks
        for parents in (_first_of_each_acf(ranked)[:_LEADERS], *([record] for record in ranked)):
            forecasts = [each for parent in parents for each in self._forecasts(parent)]
            for _, recipe, move in sorted(forecasts, key=lambda each: each[0]):
                if (moved := self._space.after(recipe, move)) is not None and moved not in self._proposed:
                    self._origins[moved] = self._space.decisions(recipe), move.choice
                    yield moved

    def _forecasts(self, parent: Record) -> Iterator[tuple[float, Recipe, Move]]:
        score, decisions = self._score(parent), self._space.decisions(parent.recipe)
        for move in self._space.moves_from(parent):
            yield score * (1 - self._history.expected_gain(move, decisions)), parent.recipe, move

    def _combined(self, leader: Record) -> Recipe | None:
        recipe, decisions = leader.recipe, self._space.decisions(leader.recipe)
        gains = {move: self._history.gain(move, decisions) for move in self._space.moves_from(leader)}
        best = {
            move.choice: move
            for move in sorted(gains, key=gains.__getitem__)
            if gains[move] > _WORTH_COMBINING
        }
        for move in best.values():
            moved = self._space.after(recipe, move)
            recipe = recipe if moved is None else moved
        return None if recipe == leader.recipe else recipe


def _acfs(recipe: Recipe) -> tuple[bytes | None, bytes | None]:
    return recipe.acf, recipe.nvcc_acf


def _first_of_each_acf(records: Sequence[Record]) -> list[Record]:
    first: dict[object, Record] = {}
    for record in records:
        first.setdefault(_acfs(record.recipe), record)
    return list(first.values())
