"""The three tables of an account. Times are seconds of `time.perf_counter`."""

import enum
from typing import Any, NamedTuple

import numpy as np

Table = np.ndarray[Any, np.dtype[np.void]]
Floats = np.ndarray[Any, np.dtype[np.float64]]
NOBODY = -1


class Kind(enum.IntEnum):
    LAUNCH = enum.auto()  # a kernel, or the call that queues it
    COPY = enum.auto()  # a copy or a fill, or the call that makes it
    WAIT = enum.auto()  # a synchronisation
    DISPATCH = enum.auto()  # a compiler's host code around a launch
    COMPILE = enum.auto()
    CAPTURE = enum.auto()  # codediff's own copying of arguments


def _columns(*names: str) -> "np.dtype[np.void]":
    """All are floats, so that rows can be gathered in a flat `array.array`."""
    return np.dtype([(name, np.float64) for name in ("start", "end", "kind", *names)])


# Host code that a hook saw. Its owner is the number of a captured kernel or transfer.
SPAN = _columns("thread", "owner")
# A call of the driver's or the runtime's API, which shares its correlation with the work that it queued.
CALL = _columns("thread", "correlation")
# Work on the GPU. Its label is the number of a kernel's symbol or of a `CopyClass`.
WORK = _columns("correlation", "label", "bytes", "owner")


class Events(NamedTuple):
    spans: Table
    calls: Table
    work: Table

    def between(self, start: float, end: float) -> "Events":
        """The events that last into this span of time."""
        return Events(*(table[(table["end"] >= start) & (table["start"] < end)] for table in self))


def of_kind(table: Table, *kinds: Kind) -> Table:
    return table[np.isin(table["kind"], kinds)]
