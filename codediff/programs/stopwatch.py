"""Where CUPTI cannot be had, times work on a program's own streams with events, and never waits for a result.

An idle GPU would stamp the first event while the host is still preparing the launch, and a 3 µs kernel would
read 20 µs. So a small kernel holds the stream until both events and the launch between them are queued.
"""

import collections
import ctypes
import importlib.resources
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from codediff.toolchain.driver import DriverError, cu, is_capturing, relaxed_capture_mode

_HOLD_SECONDS = 1e-3  # at most: a launch that waits for the GPU would otherwise wait for ever
_SLOTS = 2048  # timings under way in one context
_log = logging.getLogger("codediff")

# Gets the seconds on the GPU, and whether they are free of the host's time.
Report = Callable[[float, bool], None]


class Timing:
    """Two events, and the flag that opens the gate before them."""

    def __init__(self, clock: "_Clock", flag: int) -> None:
        self._clock, self._flag = clock, ctypes.c_uint32.from_address(flag)
        self._events = cu.EventCreate(0), cu.EventCreate(0)
        self._values = (ctypes.c_uint64 * 2)(flag, int(_HOLD_SECONDS * 1e9))
        first = ctypes.addressof(self._values)
        self._parameters = (ctypes.c_void_p * 2)(first, first + 8)
        self.stream, self.is_running = 0, False
        self._holds, self._started, self._host_seconds = False, 0.0, 0.0
        self.report: Report | None = None

    def start(self, hold: bool = True) -> None:
        """Starting again forgets what went before."""
        self._flag.value, self._holds, self._started = 0, hold, time.perf_counter()
        if hold:
            parameters = ctypes.addressof(self._parameters)
            cu.LaunchKernel(self._clock.gate, 1, 1, 1, 1, 1, 1, 0, self.stream, parameters, 0)
        cu.EventRecord(self._events[0], self.stream)
        self.is_running = True

    def stop(self) -> None:
        if self.is_running:
            self.is_running = False
            try:
                cu.EventRecord(self._events[1], self.stream)
            except DriverError as error:  # a fault of the program's, which its own next call will raise
                _log.debug("A timing is dropped: %s", error.cause)
                self.report = None
            self._flag.value = 1
            self._host_seconds = time.perf_counter() - self._started if self._holds else 0.0

    def finish(self) -> None:
        self.stop()
        self._clock.pending.append(self)

    def read(self, wait: bool) -> bool:
        """Reports, if the GPU has got that far."""
        if self.report:
            if wait:
                cu.EventSynchronize(self._events[1])
            status, milliseconds = cu.types.cuEventElapsedTime(*self._events)
            if status == cu.types.CUresult.CUDA_ERROR_NOT_READY:
                return False
            if not status:
                seconds = milliseconds / 1e3
                self.report(seconds, self._host_seconds - _HOLD_SECONDS < seconds / 10)
            self.report = None
        return True


class _Clock:
    """What timing needs in one context. It is kept for later captures, and ends with the context."""

    def __init__(self, context: Any, identity: int) -> None:
        self._context, self._identity = context, identity
        code = (importlib.resources.files(__package__) / "gate.ptx").read_bytes() + b"\0"
        self.gate = cu.ModuleGetFunction(cu.ModuleLoadData(code), b"codediff_gate")
        flags = int(cu.MemHostAlloc(4 * _SLOTS, cu.types.CU_MEMHOSTALLOC_DEVICEMAP))
        self._unused_flags = iter(range(flags, flags + 4 * _SLOTS, 4))
        self._free: list[Timing] = []
        self.pending: collections.deque[Timing] = collections.deque()

    def take(self) -> Timing | None:
        self.collect(wait=False)
        if self._free:
            return self._free.pop()
        flag = next(self._unused_flags, None)
        return None if flag is None else Timing(self, flag)

    def collect(self, wait: bool) -> None:
        while self.pending and self.pending[0].read(wait):
            self._free.append(self.pending.popleft())

    @property
    def is_alive(self) -> bool:
        """False after `cuda.close()`, which destroys the events."""
        status, identity = cu.types.cuCtxGetId(self._context)
        return not status and int(identity) == self._identity


_clocks: dict[int, _Clock] = {}
_lock = threading.RLock()


def start(stream: int, report: Report, hold: bool = True) -> Timing | None:
    """None where this work cannot be timed. The program then runs on without it."""
    try:
        if is_capturing(stream):  # a graph must get nothing of ours
            return None
        context = cu.CtxGetCurrent()
        identity = int(cu.CtxGetId(context))
        with _lock, relaxed_capture_mode():
            if identity not in _clocks:
                _clocks[identity] = _Clock(context, identity)
            timing = _clocks[identity].take()
        if timing:
            timing.stream, timing.report = stream, report
            timing.start(hold)
    except DriverError as error:
        _log.debug("A launch is not timed: %s", error.cause)
        return None
    return timing


def collect(wait: bool) -> None:
    """Reports the timings that are done; or, after waiting for the GPU, all."""
    with _lock:
        for identity, clock in list(_clocks.items()):
            try:
                if clock.is_alive:
                    with relaxed_capture_mode():
                        clock.collect(wait)
                else:
                    del _clocks[identity]
            except DriverError as error:
                _log.debug("Timings are lost: %s", error.cause)
                del _clocks[identity]
