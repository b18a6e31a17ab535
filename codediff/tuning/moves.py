"""One change to a recipe, and what each change has been worth so far."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

# As fractions of the score.
_LEAST_SWING, _MOST_SWING = 0.02, 0.15
_OPTIMISM = 1.5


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


class MoveHistory:
    """Learns from each two trials that differ in one choice."""

    def __init__(self) -> None:
        self._seen: list[tuple[set[tuple[Choice, Hashable]], Decisions, float]] = []
        self._gains: dict[tuple[Choice, Hashable, Hashable], list[float]] = defaultdict(list)

    def add(self, decisions: Decisions, score: float) -> None:
        items = set(decisions.items())
        for other_items, other, other_score in self._seen:
            if len(differing := {choice for choice, _ in items ^ other_items}) == 1:
                (choice,) = differing
                gain = (other_score - score) / (max(other_score, score) or 1)
                self._gains[choice, other.get(choice), decisions.get(choice)].append(gain)
                self._gains[choice, decisions.get(choice), other.get(choice)].append(-gain)
        self._seen.append((items, decisions, score))

    def gain(self, move: Move, decisions: Decisions) -> float:
        """What the move has brought on average; 0 if it is untried."""
        return statistics.fmean(self._gains_of(move, decisions) or [0.0])

    def expected_gain(self, move: Move, decisions: Decisions) -> float:
        """The gain to hope for. What has swung the score either way may swing it again, in other company."""
        if not (gains := self._gains_of(move, decisions)):
            return move.prior
        swing = max(map(abs, gains))
        swing = swing and min(max(swing, _LEAST_SWING), _MOST_SWING)  # none if the binary never changed
        return statistics.fmean(gains) + _OPTIMISM * swing / math.sqrt(len(gains))

    def _gains_of(self, move: Move, decisions: Decisions) -> list[float]:
        return self._gains.get((move.choice, decisions.get(move.choice), move.option), [])
