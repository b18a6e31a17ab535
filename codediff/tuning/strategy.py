"""Which candidate to try next.

ACFs and documented controls are searched together. CompileIQ evolves ACFs on top of the best register budget
so far. Between its generations, the best ACFs are tried on the other budgets, since a good one tends to stay
good, and the leaders get one documented flag changed at a time.
"""

import itertools
import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codediff.model.errors import Error
from codediff.model.job import Controls
from codediff.tuning.compileiq import AcfSource, Proposal
from codediff.tuning.documented import Space
from codediff.tuning.state import FAILED, Record, State

_CLEAR_GAIN = 0.99  # a smaller one may be noise
_MOVES_PER_GENERATION = 4
_ROUND_WITHOUT_ACFS = 8


class Strategy:
    def __init__(
        self, state: State, space: Space, source: AcfSource | None, ready_made: Sequence[bytes]
    ) -> None:
        self._state, self._space, self._source, self._ready_made = state, space, source, ready_made
        self._random = random.Random(state.seed)
        self._proposed = {record.controls for record in state.records}
        self._tickets: dict[Controls, Proposal] = {}
        self._rounds = self._plan()
        self._queue: deque[Controls] = deque()
        self._pending = 0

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
        if self._source and record.controls in self._tickets:
            self._source.tell(self._tickets.pop(record.controls), self._state.relative_score(record))

    def _plan(self) -> Iterator[list[Controls]]:
        """Rounds of candidates. Each is drawn up only when the one before has its results."""
        space = self._space
        yield self._new(space.shapes)
        yield self._new(replace(self._shape(), acf=acf) for acf in self._ready_made)
        yield self._new(itertools.islice(space.tweaks(self._shape(), spills=True), 3))
        for _ in range(1000):  # a resumed search passes quickly through the generations that it has seen
            if not self._source:
                break
            yield self._generation() + self._new(self._moves(), _MOVES_PER_GENERATION)
        while moves := self._new(self._moves(), _ROUND_WITHOUT_ACFS):
            yield moves

    def _new(
        self, candidates: Iterator[Controls] | Sequence[Controls], most: int | None = None
    ) -> list[Controls]:
        fresh: list[Controls] = []
        for controls in candidates:
            if controls not in self._proposed:
                self._proposed.add(controls)
                fresh.append(controls)
                if len(fresh) == most:
                    break
        return fresh

    def _generation(self) -> list[Controls]:
        assert self._source is not None
        known = {
            (record.controls.acf, record.controls.nvcc_acf): record
            for record in reversed(self._state.records)
        }
        while True:
            try:
                proposals = self._source.ask()
            except Error as error:
                self._state.notes.append(f"Only documented controls were searched. {error.cause} {error.fix}")
                self._source = None
                return []
            shape, fresh = self._shape(), []
            for proposal in proposals:
                controls = replace(shape, acf=proposal.acf, nvcc_acf=proposal.nvcc_acf)
                if record := known.get(proposal[:2]):
                    self._source.tell(proposal, self._state.relative_score(record))
                elif self._new([controls]):
                    self._tickets[controls] = proposal
                    fresh.append(controls)
                else:
                    self._source.tell(proposal, FAILED)
            if fresh or not proposals:
                return fresh

    def _shape(self) -> Controls:
        """The register budget that has done best, unless the first has done about as well."""
        return self._shapes()[0]

    def _shapes(self) -> list[Controls]:
        best: dict[Controls, float] = {}
        for record in self._state.records:
            shape = self._shape_of(record.controls)
            best[shape] = min(best.get(shape, FAILED), self._state.relative_score(record))
        first = self._space.shapes[0]
        return sorted(
            self._space.shapes, key=lambda s: best.get(s, FAILED) * (_CLEAR_GAIN if s == first else 1)
        )

    def _shape_of(self, controls: Controls) -> Controls:
        return replace(
            self._space.start,
            max_registers=controls.max_registers,
            max_threads=controls.max_threads,
            constants=controls.constants,
        )

    def _moves(self) -> Iterator[Controls]:
        """Neighbours of the leaders: crossings and tweaks in turn, the best leader's first."""
        ranked = self._state.ranked()
        by_acf: dict[object, Record] = {}
        for record in ranked:
            by_acf.setdefault((record.controls.acf, record.controls.nvcc_acf), record)
        shapes = self._shapes()[:3]
        for leaders in (list(by_acf.values())[:2], ranked):
            for record in leaders:
                controls = record.controls
                crossed = [
                    replace(
                        controls,
                        max_registers=s.max_registers,
                        max_threads=s.max_threads,
                        constants=s.constants,
                    )
                    for s in shapes
                ]
                tweaks = list(self._space.tweaks(controls, bool(record.resources.spills)))
                yield from crossed
                yield from tweaks[:5] if leaders is not ranked else self._random.sample(tweaks, len(tweaks))
