"""Replaces methods of CuPy's compiled types, which refuse changes.

A subclass would miss the objects that exist already, so the flag that forbids a change is lifted for a moment.
"""

import contextlib
import ctypes
import logging
from collections.abc import Callable, Iterator
from typing import Any

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_FLAGS_OFFSET = object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p)  # of tp_flags


@contextlib.contextmanager
def calls_through(kind: type, make: Callable[[Any], Any], method: str = "__call__") -> Iterator[None]:
    """`make` gets the type's own method, and gives the one to take its place."""
    flags, real = ctypes.c_ulong.from_address(id(kind) + _FLAGS_OFFSET), vars(kind)[method]
    if flags.value != kind.__flags__:
        logging.getLogger("codediff").warning("In this Python, CuPy's %s cannot be watched.", kind.__name__)
        yield
        return

    def assign(value: Any) -> None:
        immutable = flags.value & _IMMUTABLE
        flags.value &= ~_IMMUTABLE
        try:
            setattr(kind, method, value)
        finally:
            flags.value |= immutable

    assign(make(real))
    try:
        yield
    finally:
        assign(real)
