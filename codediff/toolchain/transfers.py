"""Copies NumPy arrays to the GPU and back, faster than the driver copies pageable memory.

The driver moves such memory through a pinned buffer on one thread. Here several threads do, while the GPU takes
the pieces that are ready. The user's own memory is never pinned: that would make the program's own asynchronous
copies of it return before they have read it, and its own pinning fail.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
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
    gpu: int
    size: int


class _Staging(Direct):
    """Takes large pageable arrays through its pinned buffer. Only the caller's thread talks to the driver."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _PIECE * _PIECES)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._slots = range(start, start + len(self._memory), _PIECE)
        self._threads = ThreadPoolExecutor(_THREADS, "codediff-copy")

    def upload(self, copies: Copies, stream: int) -> None:
        super().upload([copy for copy in copies if not _is_staged(copy[0])], stream)
        for number, batch in enumerate(self._batches(copies)):
            if number:
                cu.StreamSynchronize(stream)  # the slots are used again
            with self._moving() as move:
                moves = [move(slot, piece.host, piece.size) for slot, piece in batch]
                for moved, (slot, piece) in zip(moves, batch, strict=True):
                    moved.result()
                    cu.MemcpyHtoDAsync(piece.gpu, slot, piece.size, stream)

    def download(self, copies: Copies, stream: int) -> None:
        for batch in self._batches(copies):
            with self._moving() as move:
                for slot, piece in batch:
                    cu.MemcpyDtoHAsync(slot, piece.gpu, piece.size, stream)
                    cu.StreamSynchronize(stream)
                    move(piece.host, slot, piece.size)
        super().download([copy for copy in copies if not _is_staged(copy[0])], stream)

    def _batches(self, copies: Copies) -> Iterator[list[tuple[int, _Piece]]]:
        pieces = [
            _Piece(buffer.address + at, address + at, min(_PIECE, buffer.size - at))
            for buffer, address in copies
            if _is_staged(buffer)
            for at in range(0, buffer.size, _PIECE)
        ]
        if pieces and _is_pageable(self._slots[0]):  # at first, and after a context's reset
            cu.MemHostRegister(self._slots[0], len(self._memory), cu.types.CU_MEMHOSTREGISTER_PORTABLE)
        for first in range(0, len(pieces), _PIECES):
            yield list(zip(self._slots, pieces[first : first + _PIECES], strict=False))

    @contextlib.contextmanager
    def _moving(self) -> Iterator[Any]:
        """Yields a way to start copies, and waits for them all, even after an interrupt: the arrays may then be freed."""
        moves = []

        def move(target: int, source: int, size: int) -> Any:
            moves.append(self._threads.submit(ctypes.memmove, target, source, size))
            return moves[-1]

        try:
            yield move
        finally:
            wait(moves)


_the_staging, _in_use = functools.cache(_Staging), threading.Lock()


@contextlib.contextmanager
def staging() -> Iterator[Direct]:
    """The pinned buffer, if it is free and there are cores to fill it."""
    if (os.cpu_count() or 1) < 2 or not _in_use.acquire(blocking=False):
        yield Direct()
        return
    try:
        yield _the_staging()
    finally:
        _in_use.release()


def _is_staged(buffer: HostBuffer) -> bool:
    return buffer.is_pageable and buffer.size >= _PIECE


def _is_pageable(address: int) -> bool:
    kind = cu.types.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return bool(cu.types.cuPointerGetAttribute(kind, address)[0])
