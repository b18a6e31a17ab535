"""Estimates the time of many like launches or copies from some of them, in constant memory."""

import functools
import random

from codediff.programs.stopwatch import Report

_ALWAYS_TIMED = 4
_LONGEST_GAP = 128
_LONG_SECONDS = 1e-3  # over ten times what a timing costs the host, so such work is timed every time
_gaps = random.Random(0)  # a fixed gap could fall in step with the program's own loop


class Series:
    __slots__ = ("_last_timed", "_next_timed", "_sums", "count")

    def __init__(self) -> None:
        self.count, self._next_timed, self._last_timed = 0, 1, 0
        self._sums = {True: [0.0, 0], False: [0.0, 0]}  # seconds and weights, by whether they can be trusted

    def count_unsampled(self) -> bool:
        """False, with nothing counted, if this one is to be sampled. Python switches threads only at calls and loops."""
        if self.count + 1 < self._next_timed:
            self.count += 1
            return True
        return False

    def count_one(self) -> Report | None:
        """If this one is to be sampled, what takes its time. It then stands for all since the sample before."""
        self.count += 1
        if self.count < self._next_timed:
            return None
        weight, self._last_timed = self.count - self._last_timed, self.count
        gap = min(_LONGEST_GAP, int(_LONG_SECONDS / (self.mean or 1e-9)) or 1)
        self._next_timed = self.count + (1 if self.count < _ALWAYS_TIMED else _gaps.randint(1, 2 * gap - 1))
        return functools.partial(self._add, weight)

    @property
    def mean(self) -> float | None:
        seconds, weight = self._sums[True] if self._sums[True][1] else self._sums[False]
        return seconds / weight if weight else None

    @property
    def total(self) -> float | None:
        mean = self.mean
        return None if mean is None else mean * self.count

    def _add(self, weight: int, seconds: float, is_trusted: bool) -> None:
        self._sums[is_trusted][0] += weight * seconds
        self._sums[is_trusted][1] += weight
