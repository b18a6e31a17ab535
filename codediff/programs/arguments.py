"""Copies a launch's arrays to the host, with their strides, their alignment and their overlaps."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from codediff.model.job import Call
from codediff.support.arrays import ArrayLayout, describe_array, is_array
from codediff.toolchain.device import gpu_count
from codediff.toolchain.driver import cu, is_capturing

_ALIGNMENT = mmap.PAGESIZE


def _empty(size: int) -> Any:
    return np.empty(size, np.uint8)  # in huge pages, which fill quickly


def room_like(address: int, size: int, allocate: Callable[[int], Any] = _empty) -> Any:
    """At least so many bytes, which start in their page where that address does."""
    buffer = allocate(_ALIGNMENT + size)
    return buffer[(address - buffer.ctypes.data) % _ALIGNMENT :]


class Arguments:
    """The arrays of one call, and the stretches of memory that they cover."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.memory: list[Any] = []  # the bytes of the latest copy, an array for each stretch
        self._layouts: dict[int, ArrayLayout] = {}
        self._mapped(self._note)
        self._regions: list[tuple[bool, int, int]] = []  # on the device or not, start and end
        for on_device, (start, end) in sorted((one.on_device, one.span) for one in self._layouts.values()):
            if self._regions and self._regions[-1][0] == on_device and start < self._regions[-1][2]:
                _, start, earlier_end = self._regions.pop()
                end = max(end, earlier_end)
            self._regions.append((on_device, start, end))

    @property
    def size(self) -> int:
        return sum(end - start for _, start, end in self._regions)

    def copied(self, stream: int) -> Call:
        """Copies of the arguments, as the stream's earlier work leaves them."""
        buffers = self._buffers(_empty)
        if gpu_count():  # the GPU writes managed, mapped and pinned arrays too, which look like the host's
            for writer in {stream, *(layout.stream or stream for layout in self._layouts.values())}:
                if not is_capturing(writer):
                    cu.StreamSynchronize(writer)
        for (on_device, start, end), buffer in zip(self._regions, buffers, strict=True):
            if on_device and end > start:
                cu.MemcpyDtoHAsync(buffer.ctypes.data, start, end - start, stream)
                cu.StreamSynchronize(stream)
            else:
                ctypes.memmove(buffer.ctypes.data, start, end - start)
        return self._on(buffers)

    def without_values(self) -> Call:
        """Arrays of zeros that are never touched, and so take no memory."""
        return self._on(self._buffers(lambda size: np.frombuffer(mmap.mmap(-1, size), np.uint8)))

    def _buffers(self, allocate: Callable[[int], Any]) -> list[Any]:
        self.memory = [room_like(start, end - start, allocate) for _, start, end in self._regions]
        return self.memory

    def _note(self, array: Any) -> None:
        self._layouts[id(array)] = describe_array(array)

    def _on(self, buffers: list[Any]) -> Call:
        def view(array: Any) -> Any:
            layout = self._layouts[id(array)]
            offset, buffer = next(
                (layout.address - start, buffer)
                for (on_device, start, end), buffer in zip(self._regions, buffers, strict=True)
                if on_device == layout.on_device and start <= layout.span[0] <= layout.span[1] <= end
            )
            return _like(array, layout, buffer, offset)

        return self._mapped(view)

    def _mapped(self, change: Callable[[Any], Any]) -> Call:
        def mapped(value: Any) -> Any:
            if is_array(value):
                return change(value)
            if isinstance(value, tuple) and hasattr(value, "_make"):
                return value._make(map(mapped, value))
            if type(value) in (tuple, list):
                return type(value)(map(mapped, value))
            return value.copy() if isinstance(value, np.void) else value

        call = self._call
        return replace(call, args=mapped(call.args), kwargs={n: mapped(v) for n, v in call.kwargs.items()})


def _like(array: Any, layout: ArrayLayout, buffer: Any, offset: int) -> Any:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):  # NumPy lacks some of its types, such as bfloat16
        size = max(layout.span[1] - layout.address, array.element_size())
        flat = torch.from_numpy(buffer[offset : offset + size]).view(array.dtype)
        return flat.as_strided(array.shape, array.stride())
    return np.ndarray(layout.shape, layout.dtype, buffer, offset, layout.strides)
