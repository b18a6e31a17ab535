"""Chooses a typical launch of each captured kernel, and keeps a copy of its arguments."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from codediff.frontends.interception import Launched
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.programs.arguments import Arguments
from codediff.programs.series import Series
from codediff.toolchain.device import gpu_count
from codediff.toolchain.driver import is_capturing, relaxed_capture_mode

_COPYING_SHARE = 0.03  # of the program's time, for copying a kernel's arguments again
_NOT_COMPUTED = Error(
    "It was captured without a GPU, so its arguments were never computed.",
    "Running it needs an NVIDIA GPU: capture the program on a machine with one.",
)
_IN_GRAPH = Error(
    "It was only recorded into a CUDA graph, so its arguments could not be read.",
    "Launch it once outside the graph, inside the capture.",
)
# What the driver, the system, NumPy and PyTorch raise for an array that they cannot read or make.
_UNCOPIED = (Error, OSError, ValueError, TypeError, RuntimeError)


class Budget:
    """The memory and the time that all kernels share for their copies."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes, self._lock = max_bytes, dict[object, int](), threading.Lock()
        self._started, self.spent = time.perf_counter(), 0.0

    def has_time(self, seconds: float) -> bool:
        return self.spent + seconds <= _COPYING_SHARE * (time.perf_counter() - self._started)

    def reserve(self, holder: object, size: int) -> Error | None:
        """Reserves memory in place of what the holder had."""
        with self._lock:
            self._bytes[holder] = 0
            needed = size + sum(self._bytes.values())
            if needed > self._max_bytes:
                return Error(
                    f"Its arguments were not copied: their {size:,} bytes would take the capture past its "
                    f"limit of {self._max_bytes:,}.",
                    f"Capture it with max_bytes={needed} or more (--max-bytes for `codediff run`).",
                )
            self._bytes[holder] = size
            return None


class TypicalLaunch:
    """Launches are told apart by `size`, the number of bits in their number of blocks."""

    def __init__(self, first: Launched, by_size: dict[int, Series], budget: Budget) -> None:
        self._by_size, self._budget = by_size, budget
        self.call: Call | Callable[[], Call] = (
            replace(first.call, args=None, kwargs={}) if isinstance(first.call, Call) else first.call
        )
        self.rehearsal = first.rehearsal
        self._size, self._after, self._seconds = -1, 0, 0.0  # of the launch that is kept

    def is_bettered_by(self, size: int) -> bool:
        """A first launch often only warms up or sets up, so later ones of the weightiest size replace it."""
        if size != self._size and self._weight(size) > 3 * self._weight(self._size):
            return True
        if not self._budget.has_time(self._seconds):
            return False
        if size != self._size:
            return self._weight(size) > 1.5 * self._weight(self._size)
        return self._after == 1 or self._by_size[size].count >= 8 * self._after

    def keep(self, size: int, launched: Launched) -> None:
        if not gpu_count():
            self._keep(size, launched, _NOT_COMPUTED)
        elif not is_capturing(launched.stream):
            with relaxed_capture_mode():
                self._keep(size, launched, None)
        elif self._size < 0:  # until a launch runs, whose arrays can be read
            self._keep(size, launched, _IN_GRAPH)
            self._size = -1

    def _keep(self, size: int, launched: Launched, lack: Error | None) -> None:
        started, is_first = time.perf_counter(), self._size < 0
        self._size, self._after, self.rehearsal = size, self._by_size[size].count, launched.rehearsal
        if not isinstance(launched.call, Call):
            return
        try:
            arguments = Arguments(launched.call)
            lack = lack or self._budget.reserve(self, arguments.size)
            call = arguments.without_values() if lack else arguments.copied(launched.stream)
            call = replace(call, lacks_values=lack)
            self.call = launched.retype(call) if launched.retype else call
        except _UNCOPIED as error:  # the program must run on
            logging.getLogger("codediff").debug(
                "The arguments of %s are not copied: %s", launched.name, error
            )
            lack = Error(f"Its arguments could not be copied. {getattr(error, 'cause', error)}")
            self.call = replace(launched.call, lacks_values=lack)
            self._budget.reserve(self, 0)
        self._seconds = time.perf_counter() - started
        if not is_first:
            self._budget.spent += self._seconds

    def _weight(self, size: int) -> float:
        series = self._by_size.get(size)
        return series.count * 2**size if series else 0
