"""Gathers a capture's events, and folds them into sums whenever there are many, so that memory stays level."""

import array
import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from codediff.programs.account.correlation import assign_owners
from codediff.programs.account.events import CALL, SPAN, WORK, Events, Kind, Table, of_kind
from codediff.programs.account.intervals import Intervals
from codediff.programs.account.replay import Sample, Scales
from codediff.programs.account.timeline import Timeline

MOST_EVENTS = 200_000  # in one table. The later half stays at a fold, since records arrive late
_SAMPLED_WORK, _MOST_SAMPLES = 1000, 16


@dataclass(frozen=True)
class Total:
    count: int = 0
    seconds: float = 0.0
    bytes: int = 0

    def __add__(self, other: "Total") -> "Total":
        return Total(self.count + other.count, self.seconds + other.seconds, self.bytes + other.bytes)


class Ledger:
    def __init__(self, awaits_records: Callable[[], bool] = lambda: False) -> None:
        self._awaits_records = awaits_records
        self.timeline = Timeline()
        self.totals = collections.defaultdict[tuple[Kind, int, int], Total](Total)  # by kind, owner and label
        self._arrived = array.array("d"), array.array("d"), array.array("d")  # the rows of `Events`, flat
        self._held = Events(*(np.empty(0, columns) for columns in (SPAN, CALL, WORK)))
        self._samples: list[Sample] = []
        self._folding = threading.Lock()

    def open(self) -> None:
        self.timeline.resume(time.perf_counter())

    def add_span(self, kind: Kind, start: float, owner: int) -> None:
        """Records a span that ends now. CUPTI knows a thread by the low half of its identifier."""
        spans = self._arrived[0]
        spans.extend((start, time.perf_counter(), kind, threading.get_ident() & 0xFFFFFFFF, owner))
        if len(spans) * spans.itemsize > MOST_EVENTS * SPAN.itemsize:
            self._fold_earlier_half(0)

    def add_records(self, calls: Table, work: Table) -> None:
        for number, rows in (1, calls), (2, work):
            arrived = self._arrived[number]
            arrived.frombytes(rows.tobytes())
            if len(arrived) * arrived.itemsize > MOST_EVENTS * rows.itemsize:
                self._fold_earlier_half(number)

    def close(self, end: float) -> None:
        """The host's code ended then, and the GPU's work may have gone on."""
        with self._folding:
            self._take_arrivals()
            self._fold(float(np.max(self._held.work["end"], initial=end)), is_last=True)

    def replayed_seconds(self, scales: Scales) -> float:
        return sum(sample.seconds(scales) for sample in self._samples)

    def _fold_earlier_half(self, table: int) -> None:
        if self._folding.acquire(blocking=False):  # the thread that is folding may be waiting for this one
            try:
                self._take_arrivals()
                end = float(np.median(self._held[table]["end"]))
                if self._awaits_records():  # they come a buffer at a time, and must find their spans
                    end = min(end, float(np.max(self._held.work["end"], initial=0)))
                self._fold(max(self.timeline.end, end), is_last=False)
            finally:
                self._folding.release()

    def _take_arrivals(self) -> None:
        tables = []
        for held, arrived in zip(self._held, self._arrived, strict=True):
            taken = arrived[:]
            del arrived[: len(taken)]  # other threads go on adding
            tables.append(np.concatenate((held, np.frombuffer(taken, held.dtype))))
        self._held = Events(*tables)

    def _fold(self, end: float, is_last: bool) -> None:
        events, start = self._held, self.timeline.end
        assign_owners(events)
        self.timeline.extend(events, end)
        self._add_totals(events.work if is_last else events.work[events.work["end"] < end])
        self._add_sample(
            events.between(start, end), start, end, is_whole=is_last and len(events.work) < 2 * MOST_EVENTS
        )
        self._held = events.between(np.inf if is_last else end, np.inf)

    def _add_totals(self, work: Table) -> None:
        columns = [work[name].astype(np.int64) for name in ("kind", "owner", "label")]
        keys = (columns[0] << 60) + (columns[1] << 30) + columns[2]  # far quicker to sort than rows are
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        sums = (
            np.bincount(groups, weights) for weights in (None, work["end"] - work["start"], work["bytes"])
        )
        for first, count, seconds, size in zip(firsts, *sums, strict=True):
            kind, owner, label = (int(column[first]) for column in columns)
            self.totals[Kind(kind), owner, label] += Total(int(count), float(seconds), int(size))

    def _add_sample(self, events: Events, start: float, end: float, is_whole: bool) -> None:
        if not len(events.work):
            events = events.between(np.inf, np.inf)  # there is nothing to make faster
        ours = Intervals.of(of_kind(events.spans, Kind.CAPTURE))
        seconds = end - start - float(ours.before(end) - ours.before(start))
        if not is_whole and len(events.work) > 2 * _SAMPLED_WORK:
            middle = np.sort(events.work["start"])[len(events.work) // 2 :]
            start, end = float(middle[0]), float(middle[_SAMPLED_WORK])
        self._samples.append(Sample(events.between(start, end), start, end, seconds))
        if len(self._samples) > _MOST_SAMPLES:  # the lightest goes, and the one after it stands for both
            lightest = min(range(_MOST_SAMPLES), key=lambda number: self._samples[number].stands_for)
            gone, after = self._samples[lightest : lightest + 2]
            self._samples[lightest : lightest + 2] = [
                after._replace(stands_for=gone.stands_for + after.stands_for)
            ]
