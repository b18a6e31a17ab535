"""Which candidate to try next.

ACFs and documented controls are searched together. CompileIQ evolves ACFs, most of them on the best outline so
far: a register budget, with edits to the PTX. Beside each generation the leaders get one thing changed, since a
good ACF tends to stay good.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from codediff.model.errors import Error
from codediff.model.job import Controls
from codediff.tuning.compileiq import AcfSource, Proposal
from codediff.tuning.documented import Space
from codediff.tuning.moves import Experience, Flag, Move
from codediff.tuning.state import FAILED, Record, State

_OPENING = {"spills": (3,), "time": (5, 3)}  # moves in each round before the first generation
_MOVES_PER_GENERATION = 4
_ROUND_WITHOUT_ACFS = 8
_SPLIT_GENERATIONS = 2  # in which ACFs also get all the facts, whatever ptxas's defaults made of those
_LEADERS = 3
_COST_OF_AN_EDIT = 0.01


class Strategy:
    def __init__(
        self, state: State, space: Space, source: AcfSource | None, ready_made: Sequence[bytes]
    ) -> None:
        self._state, self._space, self._source, self._ready_made = state, space, source, ready_made
        self._experience = Experience((*space.details, *space.outline))
        for record in (state.baseline, *state.records):
            self._experience.add(record.controls, state.relative_score(record))
        self._proposed = {record.controls for record in state.records}
        self._tickets: dict[Controls, Proposal] = {}
        self._bred: set[str] = set()  # the binaries that CompileIQ has a score for
        # A resumed search replays its scores. A seed repeats an ACF's meaning, not its bytes, so they go by order.
        start = space.start
        given = {(acf, start.nvcc_acf) for acf in (start.acf, *ready_made)}
        evolved = [r for r in state.records if (r.controls.acf, r.controls.nvcc_acf) not in given]
        self._earlier = deque(_first_of_each_acf(evolved))
        self._rounds = self._plan()
        self._queue: deque[Controls] = deque()
        self._pending = self._generations = 0

    def propose(self) -> Controls | None:
        """The next candidate; None when all of this round are out, or, with none out, when nothing is left."""
        if not self._queue and not self._pending:
            self._queue.extend(next(filter(None, self._rounds), ()))
        if not self._queue:
            return None
        self._pending += 1
        return self._queue.popleft()

    def learn(self, record: Record) -> None:
        self._pending -= 1
        self._experience.add(record.controls, self._state.relative_score(record))
        if self._source and record.controls in self._tickets:
            self._source.tell(self._tickets.pop(record.controls), self._fitness(record))

    def _fitness(self, record: Record) -> float:
        """One ACF stands for each binary, or its twins would crowd all others out of the population."""
        is_twin = record.identity in self._bred
        self._bred.add(record.identity)
        return FAILED if is_twin else self._state.relative_score(record)

    def _plan(self) -> Iterator[list[Controls]]:
        """Rounds of candidates. Each is drawn up only when the one before has its results."""
        space = self._space
        yield self._new([space.first, *(move.applied_to(space.first) for move in space.outline), space.start])
        yield self._new(replace(self._outline(), acf=acf) for acf in self._ready_made)
        for count in _OPENING[self._state.objective] if not self._earlier else ():
            yield self._new(self._moves(), count)
        while generation := self._generation():
            yield generation + self._new(self._moves(), _MOVES_PER_GENERATION)
        while moves := self._new(self._moves(), _ROUND_WITHOUT_ACFS):
            yield moves

    def _new(self, candidates: Iterable[Controls], most: int | None = None) -> list[Controls]:
        fresh: list[Controls] = []
        for controls in candidates:
            if controls not in self._proposed:
                self._proposed.add(controls)
                fresh.append(controls)
                if len(fresh) == most:
                    break
        return fresh

    def _generation(self) -> list[Controls]:
        while self._source:
            try:
                proposals = self._source.ask()
            except Error as error:
                self._state.notes.append(f"Only documented controls were searched. {error.cause} {error.fix}")
                self._source = None
                break
            self._generations, fresh = self._generations + 1, []
            for proposal, outline in zip(proposals, itertools.cycle(self._outlines())):
                controls = replace(outline, acf=proposal.acf, nvcc_acf=proposal.nvcc_acf)
                if self._earlier:
                    self._source.tell(proposal, self._fitness(self._earlier.popleft()))
                elif self._new([controls]):
                    self._tickets[controls] = proposal
                    fresh.append(controls)
                else:
                    self._source.tell(proposal, FAILED)
            if fresh or not proposals:
                return fresh
        return []

    def _ranked(self) -> list[Record]:
        """The baseline comes last in a tie, since its compiler may not be the candidates'."""
        return self._state.ranked([*self._state.records, self._state.baseline])

    def _outlines(self) -> list[Controls]:
        """What a generation's ACFs are tried on, in turn. One that is poor alone may be the best with an ACF."""
        space, best = self._space, self._outline()
        if self._generations <= _SPLIT_GENERATIONS:
            return list(dict.fromkeys((best, space.with_all_facts(best), space.with_all_facts(space.first))))
        hopeful = [move for move in space.outline if self._experience.promise(move, best) > 0]
        if not hopeful:
            return [best]
        return [best, best, best, hopeful[self._generations % len(hopeful)].applied_to(best)]

    def _outline(self) -> Controls:
        """What the leader writes into the PTX. A small gain is luck that other ACFs will not share."""
        start = self._space.start

        def cost(record: Record) -> float:
            edits = sum(move.is_in(record.controls) for move in self._space.outline)
            return self._state.relative_score(record) * (1 + _COST_OF_AN_EDIT * edits)

        return replace(
            min(self._ranked(), key=cost).controls,
            acf=start.acf,
            nvcc_acf=start.nvcc_acf,
            ptxas_options=start.ptxas_options,
            shared_spills=start.shared_spills,
        )

    def _moves(self) -> Iterator[Controls]:
        """The leaders' neighbours, by the score that they promise; after those, everyone's."""
        ranked = self._ranked()
        for parents in (_first_of_each_acf(ranked)[:_LEADERS], *([record] for record in ranked)):
            hopes = {
                move.applied_to(parent.controls): self._hope(parent, move)
                for parent in parents
                for move in self._space.moves_from(parent.controls, bool(parent.resources.spills))
            }
            yield from sorted(hopes, key=hopes.__getitem__)

    def _hope(self, parent: Record, move: Move | Flag) -> float:
        return self._state.relative_score(parent) * (1 - self._experience.promise(move, parent.controls))


def _first_of_each_acf(records: Sequence[Record]) -> list[Record]:
    first: dict[object, Record] = {}
    for record in records:
        first.setdefault((record.controls.acf, record.controls.nvcc_acf), record)
    return list(first.values())
