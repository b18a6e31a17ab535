"""Counts a program's launches and copies as they pass the hooks, and notes when the host made each."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from codediff.frontends.interception import Copy, Direction, Launched, Rehearsal, T
from codediff.model.code import Source
from codediff.programs import stopwatch
from codediff.programs.account import activity
from codediff.programs.account.correlation import OURS
from codediff.programs.account.events import NOBODY, Kind
from codediff.programs.account.ledger import Ledger
from codediff.programs.hooks import Listener, hooks, host_line
from codediff.programs.series import Series
from codediff.programs.typical_launch import Budget, TypicalLaunch
from codediff.toolchain.device import gpu_count

_LISTED_TRANSFERS = 1000  # later ones are added up by line
_MOST_KEYS = 1000
_recording: set["Recorder"] = set()  # none may take the copies that another makes for the program's


class SeenKernel:
    def __init__(self, number: int, first: Launched, can_be_served: bool, budget: Budget) -> None:
        self.number, self.name, self.signature, self.source = number, first.name, first.signature, host_line()
        # Launches of very different sizes are sampled separately, so that a rare large one is not missed.
        self.by_size: dict[int, Series] = {}
        self.typical = TypicalLaunch(first, self.by_size, budget)
        self.serving_cost = first.cost if can_be_served else math.inf  # seconds that a winner must save


class SeenCopies:
    """One copy; or, after the first thousand, a line's copies of about one size."""

    def __init__(self, number: int, first: Copy, source: Source | None) -> None:
        self.number, self.first, self.source = number, first, source
        self.series, self.bytes = Series(), 0


class _Thread(threading.local):
    timing: stopwatch.Timing | None = None  # of the launch under way
    launched = NOBODY, 0.0  # the number of the latest kernel, and when


class Recorder(Listener):
    captures = True

    def __init__(self, max_bytes: int) -> None:
        self.kernels: dict[Hashable, SeenKernel] = {}
        self.copies: dict[tuple[Direction, bool, Source | None, bool, int], SeenCopies] = {}
        trace = self.trace = activity.Trace()
        self.ledger = Ledger(awaits_records=lambda: trace.obstacle is None)
        self._by_key: dict[Hashable, SeenKernel] = {}
        self._conversion: Rehearsal | None = None
        self._budget, self._lock, self._thread = Budget(max_bytes), threading.RLock(), _Thread()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._by_key.clear)
            hooks.add(self)
            stack.callback(hooks.remove, self)
            _recording.add(self)
            stack.callback(_recording.discard, self)
            self.trace.start(self.ledger.add_records)
            self.ledger.open()
            try:
                yield
            finally:
                ended = time.perf_counter()
                self.trace.stop()
                stopwatch.collect(wait=True)
                self.ledger.close(time.perf_counter() if self.trace.obstacle else ended)

    def rehearsals(self) -> dict[int, Rehearsal]:
        """The rehearsals, by the owner of the dispatches that each is like."""
        found = {kernel.number: kernel.typical.rehearsal for kernel in self.kernels.values()}
        return {owner: one for owner, one in {**found, NOBODY: self._conversion}.items() if one}

    def counts(self, key: Hashable, size: int) -> bool:
        kernel = self._by_key.get(key)
        series = kernel.by_size.get(size.bit_length()) if kernel and type(size) is int else None
        if kernel and series and series.count_unsampled():
            self._thread.launched = kernel.number, time.perf_counter()
            return True
        return False

    def launched(self) -> None:
        number, started = self._thread.launched
        self.ledger.add_span(Kind.LAUNCH, started, number)

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T:
        size, thread = int(size).bit_length(), self._thread
        with self._lock:
            kernel = self._by_key.get(key) or self._meet(key, describe(), attempt is not None)
            series = kernel.by_size.get(size) or kernel.by_size.setdefault(size, Series())
            report = series.count_one()
        timing = thread.timing = report and self._sample(kernel, size, describe, report)
        thread.launched = kernel.number, time.perf_counter()
        try:
            return run()
        finally:
            self.launched()
            if timing:
                thread.timing = None
                timing.finish()

    def dispatched(self, started: float, rehearse: Callable[[], Rehearsal] | None) -> None:
        number, launched = self._thread.launched
        if rehearse and not self._conversion:
            self._conversion = rehearse()
        self.ledger.add_span(Kind.DISPATCH, started, number if launched >= started else NOBODY)

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        source = host_line()
        with self._lock:
            listed = len(self.copies)
            place = listed if listed < _LISTED_TRANSFERS else -copy.size.bit_length()
            key = copy.direction, copy.pinned, source, copy.hidden, place
            copies = self.copies.get(key) or self.copies.setdefault(key, SeenCopies(listed, copy, source))
            copies.bytes += copy.size
            report = copies.series.count_one()
        # The copies that a launch makes of host arrays are no part of the kernel's time.
        with self._interrupted(Kind.COPY, copies.number, resume=copy.direction == "host_to_device"):
            timing = report and self._stopwatch(copy.stream, report, hold=False)
            try:
                return run()
            finally:
                if timing:
                    timing.finish()
                    stopwatch.collect(wait=False)  # programs often end with a copy and `cuda.close()`

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return self._interrupted(Kind.COMPILE, NOBODY, resume=True)

    @contextlib.contextmanager
    def _interrupted(self, kind: Kind, owner: int, resume: bool) -> Iterator[None]:
        started, timing, self._thread.timing = time.perf_counter(), self._thread.timing, None
        if timing:
            timing.stop()
        try:
            yield
        finally:
            self.ledger.add_span(kind, started, owner)
        if timing and resume:
            timing.start()
            self._thread.timing = timing

    def _meet(self, key: Hashable, launched: Launched, can_be_served: bool) -> SeenKernel:
        identity = key if launched.identity is None else launched.identity
        if identity not in self.kernels:
            self.kernels[identity] = SeenKernel(len(self.kernels), launched, can_be_served, self._budget)
        if len(self._by_key) >= _MOST_KEYS:  # a program may make a kernel anew for each launch
            self._by_key.clear()
        self._by_key[key] = self.kernels[identity]
        return self.kernels[identity]

    def _sample(
        self, kernel: SeenKernel, size: int, describe: Callable[[], Launched], report: stopwatch.Report
    ) -> stopwatch.Timing | None:
        """Keeps this launch's arguments if they are more typical, and times it if CUPTI does not."""
        started, is_typical = time.perf_counter(), kernel.typical.is_bettered_by(size)
        if not (is_typical or self.trace.obstacle):
            return None
        launched = describe()
        if is_typical:
            kernel.typical.keep(size, launched)
            for recorder in list(_recording):
                recorder.ledger.add_span(Kind.CAPTURE, started, OURS)
        return self._stopwatch(launched.stream, report, hold=True)

    def _stopwatch(self, stream: int, report: stopwatch.Report, hold: bool) -> stopwatch.Timing | None:
        return stopwatch.start(stream, report, hold) if self.trace.obstacle and gpu_count() else None
