"""Counts and times a program's launches and copies, and keeps the arguments of a typical launch."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

from codediff.frontends.interception import Copy, Direction, Launched, T
from codediff.model.code import Source
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.programs import stopwatch
from codediff.programs.arguments import Arguments
from codediff.programs.hooks import Listener, host_line
from codediff.programs.records import CapturedKernel, Transfer
from codediff.programs.series import Series
from codediff.toolchain.device import gpu_count

_LISTED_TRANSFERS = 1000  # later ones are added up by line
_MOST_KEYS = 1000
_COPYING_SHARE = 0.03  # of the program's time, for copying a kernel's arguments again
_NOT_COMPUTED = Error(
    "It was captured without a GPU, so its arguments were never computed.",
    "Running it needs an NVIDIA GPU: capture the program on a machine with one.",
)
# What the driver, the system, NumPy and PyTorch raise for an array that they cannot read or make.
_UNCOPIED = (Error, OSError, ValueError, TypeError, RuntimeError)
_log = logging.getLogger("codediff")


class _Kernel:
    def __init__(self, launched: Launched, source: Source | None) -> None:
        self.name, self.signature, self.source = launched.name, launched.signature, source
        # Launches of very different sizes are timed separately, so that a rare large one is not missed.
        self.by_size: dict[int, Series] = {}
        call = launched.call
        self.call = replace(call, args=None, kwargs={}) if isinstance(call, Call) else call
        self.kept_size, self.kept_after = -1, 0  # the launch that `call` is
        self.kept_bytes, self.copying_seconds = 0, 0.0
        self.host_seconds = float("inf")  # of the quickest launch

    def weight(self, size: int) -> float:
        series = self.by_size.get(size)
        return series.count * 2**size if series else 0

    def record(self) -> CapturedKernel:
        series = list(self.by_size.values())
        times = [total for one in series if (total := one.total) is not None]
        launches = sum(one.count for one in series)
        seconds = sum(times) if times else None
        return CapturedKernel(
            self.name, self.signature, launches, seconds, self.source, self.call, None, self.host_seconds
        )


class _Thread(threading.local):
    timing: stopwatch.Timing | None = None  # of the launch under way


class Recorder(Listener):
    captures = True

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._by_key: dict[Hashable, _Kernel] = {}
        self._kernels: dict[Hashable, _Kernel] = {}
        self._transfers: dict[tuple[Direction, bool, Source | None, bool, int], tuple[Series, list[int]]] = {}
        self._lock, self._thread = threading.RLock(), _Thread()
        self._started, self._copying_seconds = time.perf_counter(), 0.0

    def kernels(self) -> list[CapturedKernel]:
        with self._lock:
            records = [kernel.record() for kernel in self._kernels.values()]
        total = sum(record.time or 0 for record in records)
        return [replace(one, share=one.time / total) if one.time else one for one in records]

    def transfers(self) -> list[Transfer]:
        with self._lock:
            return [
                Transfer(direction, size, pinned, series.total, source, series.count, is_hidden)
                for (direction, pinned, source, is_hidden, _), (series, (size,)) in self._transfers.items()
            ]

    def finish(self) -> None:
        self._by_key.clear()
        stopwatch.collect(wait=True)

    def passes(self, key: Hashable, size: int) -> bool:
        kernel = self._by_key.get(key)
        series = kernel and kernel.by_size.get(int(size).bit_length())
        if series and series.count + 1 < series.next_timed:
            series.count += 1  # Python switches threads only at calls and loops, so this needs no lock
            return True
        return False

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T:
        size = int(size).bit_length()
        with self._lock:
            kernel = self._by_key.get(key) or self._meet(key, describe())
            series = kernel.by_size.get(size) or kernel.by_size.setdefault(size, Series())
            series.count += 1
            report = series.sample() if series.count >= series.next_timed else None
        if report is None:
            return run()
        launched = describe()
        has_gpu = gpu_count() > 0
        if self._is_more_typical(kernel, size) and (not has_gpu or stopwatch.is_live(launched.stream)):
            self._keep(kernel, size, launched, has_gpu)
        self._thread.timing = timing = stopwatch.start(launched.stream, report) if has_gpu else None
        started = time.perf_counter()
        try:
            return run()
        finally:
            kernel.host_seconds = min(kernel.host_seconds, time.perf_counter() - started)
            self._thread.timing = None
            if timing:
                timing.finish()

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        direction, size, pinned, stream, hidden = copy
        place = direction, pinned, host_line(), hidden
        with self._lock:
            listed = len(self._transfers)
            key = *place, listed if listed < _LISTED_TRANSFERS else -size.bit_length()
            series, total = self._transfers.setdefault(key, (Series(), [0]))
            series.count += 1
            total[0] += size
            report = series.sample() if series.count >= series.next_timed else None
        # The copies that a launch makes of host arrays are no part of the kernel's time.
        with self._interrupted(resume=direction == "host_to_device"):
            timing = stopwatch.start(stream, report, hold=False) if report and gpu_count() else None
            try:
                return run()
            finally:
                if timing:
                    timing.finish()
                    stopwatch.collect(wait=False)  # programs often end with a copy and `cuda.close()`

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return self._interrupted(resume=True)

    @contextlib.contextmanager
    def _interrupted(self, resume: bool) -> Iterator[None]:
        timing, self._thread.timing = self._thread.timing, None
        if timing:
            timing.stop()
        yield
        if timing and resume:
            timing.start()
            self._thread.timing = timing

    def _meet(self, key: Hashable, launched: Launched) -> _Kernel:
        identity = key if launched.identity is None else launched.identity
        if identity not in self._kernels:
            self._kernels[identity] = _Kernel(launched, host_line())
        if len(self._by_key) >= _MOST_KEYS:  # a program may make a kernel anew for each launch
            self._by_key.clear()
        self._by_key[key] = self._kernels[identity]
        return self._kernels[identity]

    def _is_more_typical(self, kernel: _Kernel, size: int) -> bool:
        """A first launch often only warms up or sets up, so later ones of the weightiest size replace it."""
        if size != kernel.kept_size and kernel.weight(size) > 3 * kernel.weight(kernel.kept_size):
            return True
        allowed = _COPYING_SHARE * (time.perf_counter() - self._started)
        if self._copying_seconds + kernel.copying_seconds > allowed:
            return False
        if size != kernel.kept_size:
            return kernel.weight(size) > 1.5 * kernel.weight(kernel.kept_size)
        return kernel.kept_after == 1 or kernel.by_size[size].count >= 8 * kernel.kept_after

    def _keep(self, kernel: _Kernel, size: int, launched: Launched, has_gpu: bool) -> None:
        started, is_first = time.perf_counter(), kernel.kept_size < 0
        kernel.kept_size, kernel.kept_after = size, kernel.by_size[size].count
        if not isinstance(launched.call, Call):
            return
        try:
            arguments = Arguments(launched.call)
            lack = self._reserve(kernel, arguments.size) if has_gpu else _NOT_COMPUTED
            call = arguments.without_values() if lack else arguments.copied(launched.stream)
            call = replace(call, lacks_values=lack)
            kernel.call = launched.retype(call) if launched.retype else call
        except _UNCOPIED as error:  # the program must run on
            _log.debug("The arguments of %s are not copied: %s", kernel.name, error)
            lack = Error(f"Its arguments could not be copied. {getattr(error, 'cause', error)}")
            kernel.call, kernel.kept_bytes = replace(launched.call, lacks_values=lack), 0
        kernel.copying_seconds = time.perf_counter() - started
        if not is_first:
            self._copying_seconds += kernel.copying_seconds

    def _reserve(self, kernel: _Kernel, size: int) -> Error | None:
        with self._lock:
            kernel.kept_bytes = 0
            needed = size + sum(other.kept_bytes for other in self._kernels.values())
            if needed > self._max_bytes:
                return Error(
                    f"Its arguments were not copied: their {size:,} bytes would take the capture past its "
                    f"limit of {self._max_bytes:,}.",
                    f"Capture it with max_bytes={needed} or more (--max-bytes for `codediff run`).",
                )
            kernel.kept_bytes = size
            return None
