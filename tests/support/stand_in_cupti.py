"""CUPTI on a machine with no driver: the binding's own layouts and names, and records that a test writes."""

import ctypes
import sys
import threading
import time
import types

import numpy as np
import pytest

from codediff.programs.account import activity
from codediff.toolchain import cupti

_LAYOUTS = {"CONCURRENT_KERNEL": "kernel10", "MEMCPY": "memcpy6", "MEMSET": "memset4", "DRIVER": "api"}
_TICKS = 2.5e9  # a second's, as when another client has changed the clock


class StandInCupti:
    def __init__(self, monkeypatch):
        self.real = pytest.importorskip("cupti.cupti")
        self.is_taken, self._records, self._names, self._correlation = False, [], [], 0
        binding = types.SimpleNamespace(**{name: getattr(self.real, name) for name in dir(self.real)})
        for name in ("enable", "disable", "enable_driver_api", "enable_runtime_api"):
            setattr(binding, f"activity_{name}", lambda *_: None)
        binding.get_timestamp = lambda: int(time.perf_counter() * _TICKS)
        binding.activity_flush_all = self._flush
        self.session = cupti.Cupti(binding, self)
        self.session.is_taken = lambda: self.is_taken
        driver = types.SimpleNamespace(cuDeviceGetCount=lambda: (self.call("cuDeviceGetCount") * 0, 1))
        monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)  # it was not PyTorch's
        monkeypatch.setattr(activity.cupti, "load", lambda: self.session)
        monkeypatch.setattr(activity, "surely_has_no_gpu", lambda: False)
        monkeypatch.setattr(activity, "cu", types.SimpleNamespace(types=driver))

    def call(self, name):
        self._correlation += 1
        thread, number = threading.get_ident() & 0xFFFFFFFF, self.real.driver_api_trace_cbid[name]
        self._write("DRIVER", 0, cbid=number, thread_id=thread)
        return self._correlation

    def kernel(self, symbol, seconds, graph=0):
        self.call("cuGraphLaunch" if graph else "cuLaunchKernelEx")
        self._names.append(ctypes.create_string_buffer(symbol.encode()))
        self._write("CONCURRENT_KERNEL", seconds, name=ctypes.addressof(self._names[-1]), graph_id=graph)
        time.sleep(seconds)

    def copy(self, size, seconds):
        self.call("cuMemcpyHtoD_v2")
        self._write("MEMCPY", seconds, bytes=size, copy_kind=1, src_kind=2, dst_kind=3)
        time.sleep(seconds)

    def _write(self, kind, seconds, **fields):
        record, now = np.zeros(1, getattr(self.real, f"activity_{_LAYOUTS[kind]}_dtype")), time.perf_counter()
        times = {"start": now * _TICKS, "end": (now + seconds) * _TICKS}
        for name, value in {
            "kind": self.real.ActivityKind[kind],
            "correlation_id": self._correlation,
            **times,
            **fields,
        }.items():
            record[name] = value
        self._records.append(record.tobytes())

    def _flush(self, _):
        if self._records:
            address, size, most = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
            self._request(*map(ctypes.byref, (address, size, most)))
            data, self._sizes = b"".join(self._records), {one[0]: len(one) for one in self._records}
            ctypes.memmove(address, data, len(data))
            self._records.clear()
            self._complete(None, 0, address, size, len(data))

    def cuptiActivityRegisterCallbacks(self, request, complete):
        self._request, self._complete = request, complete

    def cuptiActivityGetNextRecord(self, buffer, filled, record):
        record = record._obj
        record.value += self._sizes[ctypes.string_at(record.value, 1)[0]]
        return record.value >= buffer.value + filled.value
