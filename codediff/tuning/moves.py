"""One change to a recipe, and what each change has been worth so far."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

# As fractions of the score.
_LEAST_SWING, _MOST_SWING = 0.02, 0.15
_OPTIMISM = 1.5
_PRIOR_ELSEWHERE = 0.85  # the share of its prior that a move keeps, however it did in another structure


class Choice(NamedTuple):
    """One thing that a recipe decides."""

    kind: str  # edit, flag, parameter or acf
    name: str


Decisions = Mapping[
    Choice, Hashable
]  # a recipe's option for each choice; it lacks those left at their default


class Move(NamedTuple):
    choice: Choice
    option: Hashable  # None for the default
    prior: float  # the gain to hope for before it has been tried


class _Evidence(NamedTuple):
    gain: float
    structure: frozenset[Choice]


class MoveHistory:
    """Learns from each two trials that differ in one choice, and from moves that displace other edits."""

    def __init__(self, structural: Collection[Choice] = ()) -> None:
        """The `structural` choices make another kernel, for which a move's earlier losses say little."""
        self._structural = frozenset(structural)
        self._seen: list[tuple[set[tuple[Choice, Hashable]], Decisions, float]] = []
        self._evidence: dict[tuple[Choice, Hashable, Hashable], list[_Evidence]] = defaultdict(list)

    def add(self, decisions: Decisions, score: float, origin: tuple[Decisions, Choice] | None = None) -> None:
        """`origin` is the trial that a move made this one from, and that move's choice."""
        items = set(decisions.items())
        for other_items, other, other_score in self._seen:
            differing = {choice for choice, _ in items ^ other_items}
            gain = (other_score - score) / (max(other_score, score) or 1)
            if len(differing) == 1:
                (choice,) = differing
                self._note(choice, other, decisions, gain)
                self._note(choice, decisions, other, -gain)
            elif origin and origin[0] == other:
                self._note(origin[1], other, decisions, gain)
        self._seen.append((items, decisions, score))

    def gain(self, move: Move, decisions: Decisions) -> float:
        """What the move has brought on average; 0 if it is untried."""
        return statistics.fmean([each.gain for each in self._evidence_for(move, decisions)] or [0.0])

    def expected_gain(self, move: Move, decisions: Decisions) -> float:
        """The gain to hope for. What has swung the score either way may swing it again, in other company."""
        if not (evidence := self._evidence_for(move, decisions)):
            return move.prior
        structure = self._structure(move.choice, decisions)
        if gains := [each.gain for each in evidence if each.structure == structure]:
            return _hope(gains)
        return max(_hope([each.gain for each in evidence]), _PRIOR_ELSEWHERE * move.prior)

    def _note(self, choice: Choice, before: Decisions, after: Decisions, gain: float) -> None:
        evidence = _Evidence(gain, self._structure(choice, before))
        self._evidence[choice, before.get(choice), after.get(choice)].append(evidence)

    def _structure(self, changed: Choice, decisions: Decisions) -> frozenset[Choice]:
        return self._structural.intersection(decisions) - {changed}

    def _evidence_for(self, move: Move, decisions: Decisions) -> list[_Evidence]:
        return self._evidence.get((move.choice, decisions.get(move.choice), move.option), [])


def _hope(gains: list[float]) -> float:
    swing = max(map(abs, gains))
    swing = swing and min(max(swing, _LEAST_SWING), _MOST_SWING)  # none if the binary never changed
    return statistics.fmean(gains) + _OPTIMISM * swing / math.sqrt(len(gains))
