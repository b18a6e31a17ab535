"""Predicts the wall time with faster kernels and launches, by replaying the capture on one host and one queue.

A shorter launch gains nothing while the host would only wait longer for the GPU, nor a faster kernel while
the GPU would only idle longer. The replay finds which holds, between each wait and the next.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from codediff.programs.account.correlation import OURS, calls_of
from codediff.programs.account.events import Events, Floats, Kind, Table, of_kind
from codediff.programs.account.intervals import Intervals, accumulated

_BETWEEN_KERNELS = 1e-6  # seconds that a GPU with a full queue takes to start the next
_LONGEST_LAUNCH = 50e-6  # a launch call that takes longer is waiting for room in the queue


class Scales(NamedTuple):
    """The new time over the captured one, by the owner. Those that are not named keep their time."""

    kernels: Mapping[int, float]
    dispatches: Mapping[int, float]


class Sample(NamedTuple):
    """The events from `start` to `end`, which stand for a stretch of the capture that may be longer."""

    events: Events
    start: float
    end: float
    stands_for: float  # seconds, without those of codediff's own copying

    def seconds(self, scales: Scales) -> float:
        return self.stands_for * self._replayed(scales) / (self._replayed(Scales({}, {})) or 1)

    def _replayed(self, scales: Scales) -> float:
        queued_at, durations = _queue(self.events, scales)
        waits = _waits(self.events)
        times = np.clip(np.concatenate((queued_at, waits, [self.start, self.end])), self.start, self.end)
        *clock, start, end = _host_clock(self.events, scales, times).tolist()
        steps = [*durations.tolist(), *[None] * len(waits)]
        waited, gpu_free = 0.0, start
        for index in np.argsort(times[:-2], kind="stable").tolist():
            now, duration = clock[index] + waited, steps[index]
            if duration is None:
                waited += max(0.0, gpu_free - now)
            else:
                gpu_free = max(gpu_free + _BETWEEN_KERNELS, now) + duration
        return float(max(end + waited, gpu_free) - start)


def _queue(events: Events, scales: Scales) -> tuple[Floats, Floats]:
    """When the host queued each piece of work that it did not wait for, and how long that takes."""
    work = events.work[events.work["owner"] != OURS]
    work = work[np.argsort(work["correlation"], kind="stable")]
    is_found, calls = calls_of(work, events.calls)
    queued_at, is_awaited = work["start"].copy(), np.zeros(len(work), bool)
    queued_at[is_found] = np.minimum(calls["end"], queued_at[is_found])
    queued_at = np.minimum.accumulate(queued_at[::-1])[::-1]  # none was queued after a later one
    is_awaited[is_found] = (calls["kind"] == Kind.COPY) & (work["end"][is_found] <= calls["end"])
    durations = work["end"] - work["start"]
    busy = Intervals.of(work)
    durations *= np.sum(busy.ends - busy.starts) / (np.sum(durations) or 1)  # streams overlap
    durations *= np.where(work["kind"] == Kind.LAUNCH, _scale(work, scales.kernels), 1)
    return queued_at[~is_awaited], durations[~is_awaited]


def _waits(events: Events) -> Floats:
    """When the host began to wait: in a synchronisation, or in a copy that was done when it returned."""
    copies = of_kind(events.work, Kind.COPY)
    is_found, calls = calls_of(copies, events.calls)
    blocking = calls[copies["end"][is_found] <= calls["end"]]
    starts = np.concatenate((of_kind(events.calls, Kind.WAIT)["start"], blocking["start"]))
    ours = Intervals.of(of_kind(events.spans, Kind.CAPTURE))
    return np.asarray(starts[np.searchsorted(ours.starts, starts) == np.searchsorted(ours.ends, starts)])


def _host_clock(events: Events, scales: Scales, times: Floats) -> Floats:
    """The host's own work before each time: less its waits for kernels, and with its dispatches scaled."""
    spans, calls, work = events
    launches = of_kind(calls, Kind.LAUNCH)
    slow = launches[launches["end"] - launches["start"] > _LONGEST_LAUNCH]
    blocked = Intervals.of(of_kind(calls, Kind.WAIT, Kind.COPY), slow)
    running, ours = Intervals.of(of_kind(work, Kind.LAUNCH)), Intervals.of(of_kind(spans, Kind.CAPTURE))

    def working(times: Floats, excluded: Intervals) -> Floats:
        """Less `excluded` and the intersection of `blocked` and `running`."""
        either = (excluded | blocked).before(times) + (excluded | running).before(times)
        return times - either + (excluded | blocked | running).before(times)

    dispatches = of_kind(spans, Kind.DISPATCH)
    dispatches = dispatches[np.argsort(dispatches["start"])]
    unscaled = ours | Intervals.of(of_kind(spans, Kind.COMPILE))
    starts, ends = working(dispatches["start"], unscaled), working(dispatches["end"], unscaled)
    saved = (ends - starts) * (1 - _scale(dispatches, scales.dispatches))
    return working(times, ours) - accumulated(working(times, unscaled), starts, ends, saved)


def _scale(table: Table, by_owner: Mapping[int, float]) -> Floats:
    scales = np.ones(len(table))
    for owner, scale in by_owner.items():
        scales[table["owner"] == owner] = scale
    return scales
