"""Turns CUPTI's records into an account's events, for every capture that is open."""

import contextlib
import ctypes
import functools
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codediff.frontends.interception import Direction, swapped
from codediff.model.errors import Error
from codediff.programs.account.events import CALL, NOBODY, WORK, Floats, Kind, Table, of_kind
from codediff.support.imports import when_imported
from codediff.toolchain import cupti
from codediff.toolchain.device import surely_has_no_gpu
from codediff.toolchain.driver import cu

_CALLS = {
    Kind.LAUNCH: r"cu(da)?(Launch(Cooperative)?Kernel|GraphLaunch)",
    Kind.COPY: r"cu(da)?Mem(cpy|set)",
    Kind.WAIT: r"cu(da)?(Ctx|Device|Stream|Event)Synchronize|cuMemFree_|cudaFree_",
    Kind.CAPTURE: r"cuDeviceGetCount$",  # a trace ends with this call, to see that its records still arrive
}
_DIRECTIONS: dict[int, Direction] = {1: "host_to_device", 2: "device_to_host"}  # by CUPTI's numbers
_PINNED = 2
_PATIENCE, _CLOCK_TOLERANCE = 10.0, 1e-3  # seconds
_PYTORCHS_PROFILER = "torch.autograd.profiler"
_TAKEN = "Another profiler has taken CUPTI, which serves one at a time."


class Symbol(NamedTuple):
    name: str
    in_graph: bool


class CopyClass(NamedTuple):
    direction: Direction | None  # None for a fill, and for a copy that stays on the GPUs
    pinned: bool


_labels: dict[Symbol | CopyClass, int] = {}
_open: list["Trace"] = []
_while_open = contextlib.ExitStack()
_lock, _labelling = threading.RLock(), threading.Lock()


def meaning(label: int) -> Symbol | CopyClass:
    return list(_labels)[label]


class Trace:
    def __init__(self) -> None:
        self.obstacle: str | None = "It has not been entered."  # why the records are not whole
        self._has_run = False

    def start(self, deliver: Callable[[Table, Table], None]) -> None:
        """`deliver` gets calls and work, on any thread."""
        earlier = self.obstacle if self._has_run else None
        self._deliver, self._has_run, self._marked = deliver, True, -np.inf
        with _lock:
            self.obstacle = _obstacle_in(self._join) or earlier

    def stop(self) -> None:
        """Stops the trace, after waiting for the work that is queued."""
        with _lock:
            if self in _open:
                self.obstacle = _obstacle_in(self._leave) or self.obstacle

    def _join(self) -> None:
        if surely_has_no_gpu():
            raise Error("There is no GPU here.")
        session = cupti.load()
        if not _open and _is_taken(session):
            raise Error(_TAKEN)
        self._started, self._first_stamp = _clocks()
        _open.append(self)
        if len(_open) == 1:
            _while_open.callback(when_imported(_PYTORCHS_PROFILER, _give_way_to_pytorch))
            session.start(_call_kinds(), _distribute)

    def _leave(self) -> None:
        session = cupti.load()
        is_taken = _is_taken(session)
        try:
            asked = time.perf_counter()
            is_idle = bool(cu.types.cuDeviceGetCount()[0])  # CUDA has not even been initialised
            answered = time.perf_counter()
            is_drained = not is_taken and session.drain(_PATIENCE)
        finally:
            _open.remove(self)
            if not _open:
                _while_open.close()
                session.abandon() if is_taken else session.stop()
        if not (is_taken or is_drained):
            raise Error(f"The GPU was still at work {_PATIENCE:.0f} s after the capture's end.")
        if is_taken or not (is_idle or asked - _CLOCK_TOLERANCE < self._marked < answered + _CLOCK_TOLERANCE):
            raise Error(_TAKEN)
        if session.has_lost_records:
            raise Error("Some of CUPTI's records could not be read.")

    def _receive(self, records: cupti.Records) -> None:
        now, stamp = _clocks()
        # A tick is a nanosecond, unless another client has changed CUPTI's clock.
        rate = (now - self._started) / (stamp - self._first_stamp)

        def seconds(stamps: Any) -> Floats:
            return np.asarray(self._started + (stamps.astype(np.int64) - self._first_stamp) * rate)

        calls, work = _calls(records, seconds), _work(records, seconds)
        self._marked = np.max(of_kind(calls, Kind.CAPTURE)["start"], initial=self._marked)
        self._deliver(calls[calls["start"] >= self._started], work[work["start"] >= self._started])


def _is_taken(session: cupti.Cupti) -> bool:
    """PyTorch's profiler stays subscribed after its end. It shows by the clock that it leaves, which counts cycles."""
    profiler = sys.modules.get(_PYTORCHS_PROFILER)
    has_run = abs(session.binding.get_timestamp() - time.time_ns()) > 1e12
    return session.is_taken() and not (profiler and has_run and not profiler._is_profiler_enabled)


def _give_way_to_pytorch() -> None:
    """Its profiler would lose the records that go to a buffer of ours, so every trace ends before it starts."""
    profile = sys.modules[_PYTORCHS_PROFILER].profile
    prepare = profile._prepare_trace

    def stop_then_prepare(*args: Any, **kwargs: Any) -> Any:
        for trace in list(_open):
            trace.stop()
            trace.obstacle = _TAKEN
        return prepare(*args, **kwargs)

    _while_open.enter_context(swapped(profile, "_prepare_trace", stop_then_prepare))


def _obstacle_in(step: Callable[[], None]) -> str | None:
    try:
        step()
    except Error as error:
        return f"{error.cause} {error.fix}".strip()
    except Exception as error:  # the program must run on, whatever CUPTI raises
        return f"CUPTI failed: {error}."
    return None


def _clocks() -> tuple[float, int]:
    """The host's and CUPTI's at one moment: of a few readings, the one that no other thread interrupted."""
    read = cupti.load().binding.get_timestamp
    readings = [(time.perf_counter(), read(), time.perf_counter()) for _ in range(3)]
    before, stamp, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return (before + after) / 2, stamp


def _distribute(records: cupti.Records) -> None:
    for trace in list(_open):
        trace._receive(records)


@functools.cache
def _call_kinds() -> dict[tuple[str, int], Kind]:
    return {
        (api, number): kind
        for (api, number), name in cupti.load().api_calls.items()
        for kind, pattern in _CALLS.items()
        if re.match(pattern, name)
    }


def _rows(columns: Any, records: Any, seconds: Callable[[Any], Floats], **values: Any) -> Table:
    rows = np.empty(len(records), columns)
    times = {edge: seconds(records[edge]) for edge in ("start", "end")}
    for name, value in {**times, "correlation": records["correlation_id"], **values}.items():
        rows[name] = value
    return rows


def _calls(records: cupti.Records, seconds: Callable[[Any], Floats]) -> Table:
    def of(api: str) -> Table:
        kinds = _mapped(records[api]["cbid"], lambda number: _call_kinds().get((api, number), 0))
        return _rows(CALL, records[api], seconds, kind=kinds, thread=records[api]["thread_id"])

    return np.concatenate((of("DRIVER"), of("RUNTIME")))


def _work(records: cupti.Records, seconds: Callable[[Any], Floats]) -> Table:
    def copies(own: Any, labels: Any) -> Table:
        return _rows(WORK, own, seconds, kind=Kind.COPY, label=labels, bytes=own["bytes"], owner=NOBODY)

    kernels, memcpy = records["CONCURRENT_KERNEL"], records["MEMCPY"]
    symbols = _mapped(kernels["name"] * 2 + (kernels["graph_id"] > 0), _symbol_label)
    is_pinned = (memcpy["src_kind"] == _PINNED) | (memcpy["dst_kind"] == _PINNED)
    classes = _mapped(
        memcpy["copy_kind"] * 2 + is_pinned,
        lambda key: _label(CopyClass(_DIRECTIONS.get(key // 2), bool(key % 2))),
    )
    return np.concatenate(
        (
            _rows(WORK, kernels, seconds, kind=Kind.LAUNCH, label=symbols, bytes=0, owner=NOBODY),
            copies(memcpy, classes),
            *(copies(records[kind], _label(CopyClass(None, False))) for kind in ("MEMCPY2", "MEMSET")),
        )
    )


def _symbol_label(key: int) -> int:
    address, in_graph = divmod(key, 2)
    return _label(
        Symbol(ctypes.string_at(address).decode(errors="replace") if address else "?", bool(in_graph))
    )


def _label(what: Symbol | CopyClass) -> int:
    with _labelling:
        return _labels.setdefault(what, len(_labels))


def _mapped(keys: Any, value_of: Callable[[int], int]) -> Any:
    distinct, positions = np.unique(keys, return_inverse=True)
    return np.array([value_of(key) for key in distinct.tolist()], np.int64)[positions]
