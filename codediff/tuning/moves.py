"""One change to a candidate's controls, and what each change has been worth so far."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from codediff.model.job import Controls

# As fractions of the score.
_UNTRIED_GAIN = 0.06  # hoped for from the first move; those listed later promise less
_LEAST_SWING, _MOST_SWING = 0.02, 0.15
_OPTIMISM = 1.5


class Move(NamedTuple):
    """Sets a field of the controls, or takes it back to `otherwise` if it is set so already."""

    field: str
    value: Any
    otherwise: Any

    def is_in(self, controls: Controls) -> bool:
        return bool(getattr(controls, self.field) == self.value)

    def applied_to(self, controls: Controls) -> Controls:
        return replace(controls, **{self.field: self.otherwise if self.is_in(controls) else self.value})


class Flag(NamedTuple):
    """Gives ptxas a flag in place of its rivals, or takes it away if it is there already."""

    text: str
    rivals: tuple[str, ...]  # itself included

    def is_in(self, controls: Controls) -> bool:
        return self.text in controls.ptxas_options

    def applied_to(self, controls: Controls) -> Controls:
        others = tuple(flag for flag in controls.ptxas_options if flag not in self.rivals)
        return replace(controls, ptxas_options=others if self.is_in(controls) else (*others, self.text))


class Experience:
    """Learns from each two trials that differ by one move."""

    def __init__(self, moves: Sequence[Move | Flag]) -> None:
        self._ranks = {move: rank for rank, move in enumerate(moves)}
        self._scores: dict[Controls, float] = {}
        self._gains: dict[Move | Flag, list[float]] = defaultdict(list)

    def add(self, controls: Controls, score: float) -> None:
        self._scores[controls] = score
        for move in self._ranks:
            if (other := self._scores.get(move.applied_to(controls))) is not None:
                gain = (other - score) / (max(other, score) or 1)
                self._gains[move].append(gain if move.is_in(controls) else -gain)

    def promise(self, move: Move | Flag, controls: Controls) -> float:
        """The gain to hope for. What has swung the score either way may swing it again, under another ACF."""
        if not (gains := self._gains[move]):
            return _UNTRIED_GAIN / (1 + self._ranks[move] / 8)
        mean, swing = statistics.fmean(gains), max(map(abs, gains))
        swing = swing and min(max(swing, _LEAST_SWING), _MOST_SWING)  # none if the binary never changed
        return (-mean if move.is_in(controls) else mean) + _OPTIMISM * swing / math.sqrt(len(gains))
