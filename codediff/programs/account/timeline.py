"""Gives each instant of a capture to one part, so that the parts add up to the wall time."""

import numpy as np

from codediff.programs.account.events import Events, Floats, Kind, of_kind
from codediff.programs.account.intervals import Intervals

# An instant goes to the first part that is under way in it.
PARTS = ("gpu", "capturing", "copies", "compiling", "launching", "waiting", "host")
_POINTS = 1024


class Timeline:
    def __init__(self) -> None:
        self.wall, self.end = 0.0, 0.0  # its length, and its end on the events' clock
        self._totals = np.zeros((len(PARTS), _POINTS))  # each part's seconds so far, at even steps of `wall`

    def resume(self, now: float) -> None:
        """The time since its end is left out, as when a capture is entered again."""
        self.end = now

    def extend(self, events: Events, end: float) -> None:
        times = np.linspace(self.end, end, _POINTS)
        covered, so_far = Intervals(np.empty(0), np.empty(0)), [np.zeros(_POINTS)]
        for part in _intervals(events):
            covered |= part
            so_far.append(covered.before(times))
        added = np.diff([*so_far, times], axis=0)
        totals = np.hstack((self._totals, added - added[:, :1] + self._totals[:, -1:]))
        steps = np.concatenate((np.linspace(0, self.wall, _POINTS), self.wall + (times - self.end)))
        self.wall, self.end = float(steps[-1]), end
        self._totals = _resampled(totals, steps, _POINTS)

    def split(self) -> dict[str, float]:
        """Seconds by part."""
        return dict(zip(PARTS, np.maximum(self._totals[:, -1], 0).tolist(), strict=True))

    def shares(self, bins: int) -> dict[str, list[float]]:
        """Each part's share of each of so many equal stretches."""
        seconds = np.diff(_resampled(self._totals, np.linspace(0, self.wall, _POINTS), bins + 1))
        return dict(zip(PARTS, np.clip(seconds * bins / (self.wall or 1), 0, 1).tolist(), strict=True))


def _resampled(totals: Floats, steps: Floats, points: int) -> Floats:
    return np.array([np.interp(np.linspace(0, steps[-1], points), steps, row) for row in totals])


def _intervals(events: Events) -> list[Intervals]:
    """The intervals of each part but the last."""
    spans, calls, work = events
    return [
        Intervals.of(of_kind(work, Kind.LAUNCH)),
        Intervals.of(of_kind(spans, Kind.CAPTURE)),
        Intervals.of(*(of_kind(table, Kind.COPY) for table in events)),
        Intervals.of(of_kind(spans, Kind.COMPILE)),
        Intervals.of(of_kind(spans, Kind.LAUNCH, Kind.DISPATCH), of_kind(calls, Kind.LAUNCH)),
        Intervals.of(of_kind(calls, Kind.WAIT)),
    ]
