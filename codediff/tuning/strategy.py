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
        # A resumed search replays its scores. A seed repeats an ACF's meaning, not its bytes, so they go by order.
        start = space.start
        given = {(acf, start.nvcc_acf) for acf in (start.acf, *ready_made)}
        evolved = [r for r in state.records if (r.controls.acf, r.controls.nvcc_acf) not in given]
        self._earlier = deque(_first_of_each_acf(evolved))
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
        while generation := self._generation():
            yield generation + self._new(self._moves(), _MOVES_PER_GENERATION)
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
        while self._source:
            try:
                proposals = self._source.ask()
            except Error as error:
                self._state.notes.append(f"Only documented controls were searched. {error.cause} {error.fix}")
                self._source = None
                break
            shape, fresh = self._shape(), []
            for proposal in proposals:
                controls = replace(shape, acf=proposal.acf, nvcc_acf=proposal.nvcc_acf)
                if self._earlier:
                    self._source.tell(proposal, self._state.relative_score(self._earlier.popleft()))
                elif self._new([controls]):
                    self._tickets[controls] = proposal
                    fresh.append(controls)
                else:
                    self._source.tell(proposal, FAILED)
            if fresh or not proposals:
                return fresh
        return []

    def _shape(self) -> Controls:
        """The register budget that has done best, unless the first has done about as well."""
        return self._shapes()[0]

    def _shapes(self) -> list[Controls]:
        best = dict.fromkeys(self._space.shapes, FAILED)
        for record in self._state.records:
            shape = self._shape_of(record.controls)
            best[shape] = min(best.get(shape, FAILED), self._state.relative_score(record))
        best[self._space.shapes[0]] *= _CLEAR_GAIN
        return sorted(best, key=best.__getitem__)

    def _shape_of(self, controls: Controls) -> Controls:
        """What the controls write into the PTX, which stays while ACFs and flags vary."""
        start = self._space.start
        return replace(
            controls,
            acf=start.acf,
            nvcc_acf=start.nvcc_acf,
            ptxas_options=start.ptxas_options,
            shared_spills=False,
        )

    def _moves(self) -> Iterator[Controls]:
        """Neighbours of the leaders: hints, crossings, then flags, the best leader's first."""
        ranked = self._state.ranked([*self._state.records, self._state.baseline])
        shapes = self._shapes()[:3]
        for leaders in (_first_of_each_acf(ranked)[:2], ranked):
            for record in leaders:
                controls = record.controls
                crossed = [replace(shape, acf=controls.acf, nvcc_acf=controls.nvcc_acf) for shape in shapes]
                tweaks = list(self._space.tweaks(controls, bool(record.resources.spills)))
                hints = len(self._space.hints)
                yield from (*tweaks[:hints], *crossed)
                yield from (
                    tweaks[hints : hints + 3]
                    if leaders is not ranked
                    else self._random.sample(tweaks, len(tweaks))
                )


def _first_of_each_acf(records: Sequence[Record]) -> list[Record]:
    first: dict[object, Record] = {}
    for record in records:
        first.setdefault((record.controls.acf, record.controls.nvcc_acf), record)
    return list(first.values())
