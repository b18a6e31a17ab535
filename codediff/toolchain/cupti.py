"""CUPTI's activity records, through NVIDIA's binding `cupti-python`.

The binding's own buffer callbacks make an object of each record, which takes some 40 µs: several launches' worth.
So the buffers are taken here, and read as arrays by the binding's layouts.
"""

import atexit
import contextlib
import ctypes
import functools
import importlib.metadata
import logging
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from codediff.model.errors import Error, install_extra

Records = dict[str, Any]  # a structured array for each kind of activity, by its name in `_LAYOUTS`

# A later version of a record only adds fields at its end, so any version's layout reads those that are needed.
_LAYOUTS = {
    "CONCURRENT_KERNEL": r"kernel\d+",
    "MEMCPY": r"memcpy\d+",
    "MEMCPY2": r"memcpy_pto_p\d+",
    "MEMSET": r"memset\d+",
    "DRIVER": "api",
    "RUNTIME": "api",
}
_FIELDS = (
    "start",
    "end",
    "correlation_id",
    "name",
    "graph_id",
    "bytes",
    "copy_kind",
    "src_kind",
    "dst_kind",
    "cbid",
    "thread_id",
)
_APIS = ("DRIVER", "RUNTIME")
_BUFFER_BYTES, _FORCED = 2**20, 1
_POLL_SECONDS = 2e-4
_Size = ctypes.c_size_t
_Request = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(_Size), ctypes.POINTER(_Size)
)
_Complete = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, _Size, _Size)


class Cupti:
    """A process has one. Its methods raise RuntimeError or `binding.cuptiError` where CUPTI fails."""

    def __init__(self, binding: Any, library: Any) -> None:
        self.binding, self._library = binding, library
        self._callbacks = _Request(self._lend), _Complete(self._take_back)
        self._layouts = {int(binding.ActivityKind[kind]): (kind, _layout(binding, kind)) for kind in _LAYOUTS}
        self._lent: dict[int, Any] = {}
        self._sizes: dict[int, int] = {}  # of each kind's records
        self._deliver: Callable[[Records], None] | None = None
        self.has_lost_records = False
        atexit.register(self.stop)  # CUPTI would call back into an interpreter that is gone

    @functools.cached_property
    def api_calls(self) -> dict[tuple[str, int], str]:
        """The name of each call that can be recorded, by its API and its number."""
        return {
            (api, int(call)): call.name
            for api in _APIS
            for call in getattr(self.binding, f"{api.lower()}_api_trace_cbid")
            if call.name.startswith("cu")
        }

    def is_taken(self) -> bool:
        """Subscribing is how its clients tell each other. To stay subscribed would break a profiler that starts later."""
        try:
            self.binding.unsubscribe(self.binding.subscribe(lambda *_: None, None))
        except self.binding.cuptiError as error:
            if error.status != self.binding.Result.ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED:
                raise
            return True
        return False

    def start(self, calls: Iterable[tuple[str, int]], deliver: Callable[[Records], None]) -> None:
        """Records all work on the GPU, and those API calls. `deliver` is called on any thread."""
        self._deliver, self.has_lost_records, cupti = deliver, False, self.binding
        self._library.cuptiActivityRegisterCallbacks(*self._callbacks)
        for kind in _LAYOUTS:
            cupti.activity_enable(cupti.ActivityKind[kind])
        # Once CUDA is initialised, to enable single calls has no effect. So the others are disabled.
        for api, number in self.api_calls.keys() - calls:
            with contextlib.suppress(cupti.cuptiError):  # the binding may be newer than the library
                getattr(cupti, f"activity_enable_{api.lower()}_api")(number, False)

    def drain(self, seconds: float) -> bool:
        """Delivers all records once the GPU has completed them. Unlike a synchronisation, this breaks no graph."""
        waiting, deadline = dict(self._lent), time.monotonic() + seconds
        while True:
            self.binding.activity_flush_all(0)
            if not waiting.keys() & self._lent.keys():
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        if self._deliver:
            for kind in _LAYOUTS:
                self.binding.activity_disable(self.binding.ActivityKind[kind])
            self.binding.activity_flush_all(_FORCED)
            self.abandon()

    def abandon(self) -> None:
        """Leaves it running, for another client that has taken over. That one may still write to the buffers."""
        self._deliver = None
        _abandoned.extend(self._lent.values())
        self._lent.clear()

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = np.empty(_BUFFER_BYTES, np.uint8)
        self._lent[buffer.ctypes.data] = buffer
        address[0], size[0], most_records[0] = buffer.ctypes.data, _BUFFER_BYTES, 0

    def _take_back(self, _: int, __: int, address: int, ___: int, filled: int) -> None:
        buffer, deliver = self._lent.get(address), self._deliver
        try:
            if buffer is not None and filled and deliver:
                deliver(self._read(buffer, filled))
        except Exception as error:  # it would only be printed, in the middle of the program's output
            logging.getLogger("codediff").debug("CUPTI's records are lost: %r", error)
            self.has_lost_records = True
        finally:
            self._lent.pop(address, None)

    def _read(self, buffer: Any, filled: int) -> Records:
        kinds, starts, at = buffer.data.cast("I"), [], 0
        while at < filled and (kind := kinds[at // 4]):
            starts.append(at)
            at += self._sizes.get(kind) or self._learn_size(buffer, filled, at)
        offsets, records = np.array(starts, np.intp), {}
        found = buffer.view(np.uint32)[offsets // 4]
        for number, (kind, layout) in self._layouts.items():
            anywhere = np.ndarray(
                len(buffer) - layout.itemsize + 1, f"V{layout.itemsize}", buffer, strides=(1,)
            )
            records[kind] = anywhere[offsets[found == number]].view(layout)
        return records

    def _learn_size(self, buffer: Any, filled: int, at: int) -> int:
        """Learns a record's size from where CUPTI finds the next one."""
        start = buffer.ctypes.data
        record = ctypes.c_void_p(start + at)
        if self._library.cuptiActivityGetNextRecord(
            ctypes.c_void_p(start), _Size(filled), ctypes.byref(record)
        ):
            return filled - at
        size = int((record.value or 0) - start - at)
        self._sizes[buffer.data.cast("I")[at // 4]] = size
        return size


_abandoned: list[Any] = []


def _layout(binding: Any, kind: str) -> Any:
    name = next(name for name in dir(binding) if re.fullmatch(f"activity_{_LAYOUTS[kind]}_dtype", name))
    own = getattr(binding, name).fields
    fields: Any = {field: own[field][:2] for field in _FIELDS if field in own}
    return np.dtype(fields)


@functools.cache
def load() -> Cupti:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib
        from cupti import cupti

        load_nvidia_dynamic_lib("cupti")  # the binding does not look in NVIDIA's wheels
        cupti.get_timestamp()
        release = importlib.metadata.version("cupti-python").partition(".")[0]
        return Cupti(cupti, ctypes.CDLL(f"libcupti.so.{release}"))
    except ImportError:
        raise Error("NVIDIA's cupti-python is not installed.", install_extra("cu13")) from None
    except Exception as error:  # the binding's own, the loader's or the system's
        raise Error(f"CUPTI cannot be loaded: {str(error).splitlines()[0]}") from None
