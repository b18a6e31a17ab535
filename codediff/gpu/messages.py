"""What a worker answers, and how messages cross its socket."""

import pickle
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setup:
    """The GPU, and how the baseline behaves on it."""

    gpu: str
    driver: str
    time: float  # seconds
    method: str  # how outputs are compared
    warnings: tuple[str, ...] = ()
    doubt: str | None = None  # why outputs cannot be judged


@dataclass(frozen=True)
class Outcome:
    """One candidate beside the baseline, on one GPU."""

    ratio: float | None = None  # its time over the baseline's
    fault: str | None = None


@dataclass(frozen=True)
class Samples:
    """Binaries timed in turns. The lists run parallel to the binaries, the baseline first."""

    times: list[list[float]]
    faults: list[str | None]
    compared: list[bool]
    setup: Setup


class Fault(Exception):
    """A launch trapped or hung, or the worker died. The worker is gone; the next request starts another."""


def send(connection: socket.socket, message: Any, check: Callable[[], None] = lambda: None) -> None:
    """Arrays go beside the pickle, uncopied. `check` runs whenever the socket times out."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [
        memoryview(pickle.dumps(message, 5, buffer_callback=buffers.append)),
        *(b.raw() for b in buffers),
    ]
    header = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    for part in (memoryview(header), *parts):
        _transfer(connection.send, part, check)


def receive(connection: socket.socket, check: Callable[[], None] = lambda: None) -> Any:
    def read(size: int) -> bytearray:
        buffer = bytearray(size)
        _transfer(connection.recv_into, memoryview(buffer), check)
        return buffer

    (count,) = struct.unpack("<Q", read(8))
    first, *buffers = (read(size) for size in struct.unpack(f"<{count}Q", read(8 * count)))
    return pickle.loads(first, buffers=buffers)  # the other end is our own process


def _transfer(move: Callable[[memoryview], int], data: memoryview, check: Callable[[], None]) -> None:
    while data:
        check()
        try:
            count = move(data)
        except TimeoutError:
            continue
        if not count:
            raise EOFError
        data = data[count:]
