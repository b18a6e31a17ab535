"""Copies NumPy arrays to the GPU and back, faster than the driver copies pageable memory.

The driver moves such memory through a pinned buffer on one thread. Here several threads do, while the GPU takes
the pieces that are ready. The user's own memory is never pinned: that would make the program's own asynchronous
copies of it return before they have read it, and its own pinning fail. Nor is it pinned for one launch,
since unpinning waits for all work on the GPU.
"""

import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from codediff.toolchain import device
from codediff.toolchain.driver import cu

_PIECE, _PIECES = 1 << 20, 16  # the pinned buffer has so many pieces of so many bytes
_THREADS = 4
_MOST_KEPT = 1 << 30  # bytes on a GPU, and no more than a sixteenth of its memory


class HostBuffer(NamedTuple):
    """A contiguous array's memory."""

    array: "np.ndarray[Any, Any]"
    address: int
    size: int
    is_pageable: bool  # or else pinned or managed, which the GPU reads in the order of a stream

    @classmethod
    def of(cls, array: "np.ndarray[Any, Any]") -> "HostBuffer":
        address = array.ctypes.data
        return cls(array, address, array.nbytes, _is_pageable(address))


Copies = Sequence[tuple[HostBuffer, int]]  # each with its address on the GPU


@contextlib.contextmanager
def device_buffer(size: int, stream: int) -> Iterator[int]:
    address = cu.MemAllocFromPoolAsync(size, _pool(device.current_device()), stream)
    try:
        yield int(address)
    finally:
        cu.types.cuMemFreeAsync(address, stream)


@functools.cache
def _pool(ordinal: int) -> Any:
    """A GPU's memory pool, which keeps freed memory up to a bound. The driver takes that back when it runs short."""
    properties = cu.types.CUmemPoolProps()
    properties.allocType = cu.types.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.types.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool, kept = cu.MemPoolCreate(properties), min(_MOST_KEPT, cu.DeviceTotalMem(ordinal) // 16)
    threshold = cu.types.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    cu.MemPoolSetAttribute(pool, threshold, cu.types.cuuint64_t(kept))
    return pool


class Direct:
    """Leaves the copies to the driver. After either, the stream must be synchronised."""

    def upload(self, copies: Copies, stream: int) -> None:
        for buffer, address in copies:
            cu.MemcpyHtoDAsync(address, buffer.address, buffer.size, stream)

    def download(self, copies: Copies, stream: int) -> None:
        for buffer, address in copies:
            cu.MemcpyDtoHAsync(buffer.address, address, buffer.size, stream)


class _Piece(NamedTuple):
    host: int
    slot: int  # in the pinned buffer
    gpu: int
    size: int


class _Movers:
    """Threads that copy within the host's memory. A thread pool's futures would add a quarter to a launch's time."""

    def __init__(self) -> None:
        self._waiting = queue.SimpleQueue[tuple[int, int, _Piece] | None]()
        self._moved, self._pending = queue.SimpleQueue[_Piece](), 0
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(_THREADS)]
        for thread in self._threads:
            thread.start()

    def start(self, target: int, source: int, piece: _Piece) -> None:
        self._waiting.put((target, source, piece))
        self._pending += 1

    def finished(self) -> Iterator[_Piece]:
        while self._pending:
            self._pending -= 1
            yield self._moved.get()

    def stop(self) -> None:
        """It returns once the copies that were started have ended."""
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        for target, source, piece in iter(self._waiting.get, None):
            ctypes.memmove(target, source, piece.size)
            self._moved.put(piece)


class _Staging(Direct):
    """Takes large pageable arrays through its pinned buffer. Only the caller's thread talks to the driver."""

    def __init__(self) -> None:
        self._memory, self._movers = mmap.mmap(-1, _PIECE * _PIECES), _Movers()
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._slots = range(start, start + len(self._memory), _PIECE)

    def upload(self, copies: Copies, stream: int) -> None:
        super().upload([copy for copy in copies if not _is_staged(copy[0])], stream)
        for number, (own, *others) in enumerate(self._batches(copies)):
            if number:
                cu.StreamSynchronize(stream)  # the slots are used again
            for piece in others:
                self._movers.start(piece.slot, piece.host, piece)
            ctypes.memmove(own.slot, own.host, own.size)
            for piece in itertools.chain([own], self._movers.finished()):
                cu.MemcpyHtoDAsync(piece.gpu, piece.slot, piece.size, stream)

    def download(self, copies: Copies, stream: int) -> None:
        for batch in self._batches(copies):
            for piece in batch:
                cu.MemcpyDtoHAsync(piece.slot, piece.gpu, piece.size, stream)
                cu.StreamSynchronize(stream)
                if piece is batch[-1]:
                    ctypes.memmove(piece.host, piece.slot, piece.size)
                else:
                    self._movers.start(piece.host, piece.slot, piece)
            list(self._movers.finished())
        super().download([copy for copy in copies if not _is_staged(copy[0])], stream)

    def recover(self) -> None:
        """After an error or an interrupt: no thread may go on with an array that its owner is free to drop."""
        stopped, self._movers = self._movers, _Movers()
        stopped.stop()

    def _batches(self, copies: Copies) -> Iterator[list[_Piece]]:
        slots = itertools.cycle(self._slots)
        pieces = [
            _Piece(buffer.address + at, next(slots), address + at, min(_PIECE, buffer.size - at))
            for buffer, address in copies
            if _is_staged(buffer)
            for at in range(0, buffer.size, _PIECE)
        ]
        if pieces and _is_pageable(self._slots[0]):  # at first, and after a context's reset
            cu.MemHostRegister(self._slots[0], len(self._memory), cu.types.CU_MEMHOSTREGISTER_PORTABLE)
        for first in range(0, len(pieces), _PIECES):
            yield pieces[first : first + _PIECES]


_the_staging, _in_use = functools.cache(_Staging), threading.Lock()


@contextlib.contextmanager
def staging() -> Iterator[Direct]:
    """The pinned buffer, if it is free and there are cores to fill it."""
    if (os.cpu_count() or 1) < 2 or not _in_use.acquire(blocking=False):
        yield Direct()
        return
    try:
        yield _the_staging()
    except BaseException:
        _the_staging().recover()
        raise
    finally:
        _in_use.release()


def _is_staged(buffer: HostBuffer) -> bool:
    return buffer.is_pageable and buffer.size >= _PIECE


def _is_pageable(address: int) -> bool:
    kind = cu.types.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return bool(cu.types.cuPointerGetAttribute(kind, address)[0])
