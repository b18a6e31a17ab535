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
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from codediff.support import process
from codediff.toolchain import device
from codediff.toolchain.driver import LEGACY_STREAM, cu

_PINNED_BYTES = 16 << 20
_LEAST_PIECE, _MOST_PIECE = 1 << 19, 2 << 20  # that a thread takes at once; an array needs two of the least
_THREADS = min(4, process.cores())  # with the caller's
_PAGE, _HUGE_PAGE = 1 << 12, 1 << 21
_MOST_KEPT = 1 << 30  # bytes on a GPU, and no more than a sixteenth of its memory
T = TypeVar("T")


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
    """Leaves the copies to the driver.

    All copies go on the legacy default stream, which is in order with the default stream of every thread. After
    either kind, the caller's stream must be synchronised.
    """

    def upload(self, copies: Copies) -> None:
        for buffer, address in copies:
            cu.MemcpyHtoDAsync(address, buffer.address, buffer.size, LEGACY_STREAM)

    def download(self, copies: Copies) -> None:
        for buffer, address in copies:
            cu.MemcpyDtoHAsync(buffer.address, address, buffer.size, LEGACY_STREAM)


class _Piece(NamedTuple):
    host: int
    slot: int  # in the pinned buffer
    gpu: int
    size: int


class _Crew:
    """Threads that share tasks with their caller, who does them all if the others are slow to wake.

    A thread pool's futures would add a quarter to the time of a launch on 4 MB.
    """

    def __init__(self) -> None:
        self._calls = queue.SimpleQueue[tuple[Any, Callable[[], None]] | None]()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(_THREADS - 1)]
        for thread in self._threads:
            thread.start()

    def run(self, task: Callable[[T], None], items: Sequence[T]) -> None:
        """The caller takes the first item."""
        left, outcomes = iter(items), queue.SimpleQueue[Exception | None]()

        def take_part() -> None:
            for item in left:
                try:
                    task(item)
                    outcomes.put(None)
                except Exception as error:
                    outcomes.put(error)

        call = cu.CtxGetCurrent(), take_part
        for _ in self._threads[: len(items) - 1]:
            self._calls.put(call)
        take_part()
        if errors := [error for _ in items if (error := outcomes.get())]:
            raise errors[0]

    def stop(self) -> None:
        """Returns once all tasks have ended."""
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        current = None
        for context, call in iter(self._calls.get, None):
            if int(context) != current:  # each call of the driver's hands Python's lock to another thread
                cu.types.cuCtxSetCurrent(context)
                current = int(context)
            call()


class _Staging(Direct):
    """Takes large pageable arrays through its pinned buffer."""

    def __init__(self) -> None:
        # It is NumPy's, which asks for huge pages, and not the driver's, which a context's reset would free.
        self._memory, self._crew = np.zeros(_PINNED_BYTES + _HUGE_PAGE, np.uint8), _Crew()
        self._start = self._memory.ctypes.data + -self._memory.ctypes.data % _HUGE_PAGE

    def upload(self, copies: Copies) -> None:
        for number, batch in enumerate(self._batches(copies)):
            if number:
                cu.StreamSynchronize(LEGACY_STREAM)  # the slots are used again
            self._crew.run(_send, batch)
        super().upload([copy for copy in copies if not _is_staged(copy[0])])

    def download(self, copies: Copies) -> None:
        for batch in self._batches(copies):
            *others, last = fetched = [(piece, _fetch(piece)) for piece in batch]
            self._crew.run(_receive, [last, *others])  # so that the caller need not be woken at the end
            for _, arrival in fetched:
                cu.EventDestroy(arrival)
        super().download([copy for copy in copies if not _is_staged(copy[0])])

    def recover(self) -> None:
        """After an interrupt, no thread may go on with an array that its owner is free to drop."""
        stopped, self._crew = self._crew, _Crew()
        stopped.stop()

    def _batches(self, copies: Copies) -> Iterator[list[_Piece]]:
        """As many pieces as the pinned buffer holds. One for each thread is quickest, where the sizes allow it."""
        staged = [copy for copy in copies if _is_staged(copy[0])]
        if not staged:
            return
        if _is_pageable(self._start):  # at first, and after a context's reset
            cu.MemHostRegister(self._start, _PINNED_BYTES, cu.types.CU_MEMHOSTREGISTER_PORTABLE)
        share = sum(buffer.size for buffer, _ in staged) // _THREADS
        size = min(max(share + -share % _PAGE, _LEAST_PIECE), _MOST_PIECE)
        slots = range(self._start, self._start + _PINNED_BYTES - size + 1, size)
        places = itertools.cycle(slots)
        pieces = [
            _Piece(buffer.address + at, next(places), address + at, min(size, buffer.size - at))
            for buffer, address in staged
            for at in range(0, buffer.size, size)
        ]
        for first in range(0, len(pieces), len(slots)):
            yield pieces[first : first + len(slots)]


def _send(piece: _Piece) -> None:
    ctypes.memmove(piece.slot, piece.host, piece.size)
    cu.MemcpyHtoDAsync(piece.gpu, piece.slot, piece.size, LEGACY_STREAM)


def _fetch(piece: _Piece) -> Any:
    """Starts a piece's way back, and gives the event of its arrival in the pinned buffer."""
    arrival = cu.EventCreate(cu.types.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    cu.MemcpyDtoHAsync(piece.slot, piece.gpu, piece.size, LEGACY_STREAM)
    cu.EventRecord(arrival, LEGACY_STREAM)
    return arrival


def _receive(fetched: tuple[_Piece, Any]) -> None:
    piece, arrival = fetched
    cu.EventSynchronize(arrival)
    ctypes.memmove(piece.host, piece.slot, piece.size)


_the_staging, _in_use = functools.cache(_Staging), threading.Lock()


@contextlib.contextmanager
def staging() -> Iterator[Direct]:
    """The pinned buffer, if it is free and there are cores to fill it."""
    if _THREADS < 2 or not _in_use.acquire(blocking=False):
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
    return buffer.is_pageable and buffer.size >= 2 * _LEAST_PIECE


def _is_pageable(address: int) -> bool:
    kind = cu.types.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return bool(cu.types.cuPointerGetAttribute(kind, address)[0])
