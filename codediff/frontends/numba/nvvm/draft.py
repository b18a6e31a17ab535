"""A Numba kernel as the edits before NVVM see it. Importing this does not import Numba."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from codediff.frontends.numba.nvvm.original import Original
from codediff.ir.llvm.core.graph import Function
from codediff.ir.llvm.core.syntax import Unreadable
from codediff.support import budget, collector
from codediff.support.memo import Memo

_log = logging.getLogger("codediff")


@dataclass(frozen=True)
class ArrayParameters:
    """Where one array's parts are among the kernel's parameters. A record is an array of no dimensions."""

    name: str
    pointer: int
    item_bytes: int
    dimensions: int | None = None  # None for a record, which has only its pointer
    is_strided: bool = False  # its type does not say that it is contiguous

    @property
    def zero(self) -> int:
        """A parameter for which a kernel is always given 0: the array's Python object."""
        return self.pointer - 3

    @property
    def shape(self) -> range:
        return range(self.pointer + 1, self.pointer + 1 + (self.dimensions or 0))

    @property
    def strides(self) -> range:
        return range(self.shape.stop, self.shape.stop + len(self.shape))

    @property
    def stride_unit(self) -> int:
        """The bytes that a stride counts in."""
        return 1

    @property
    def sizes(self) -> tuple[int, ...]:
        """The item count, the item size and the shape: none is ever negative."""
        return () if self.dimensions is None else (self.pointer - 2, self.pointer - 1, *self.shape)


@dataclass(frozen=True, eq=False)
class Draft:
    function: Function  # never changed: an edit works on a copy
    arrays: tuple[ArrayParameters, ...]
    integers: tuple[int, ...]  # the parameters that are integer arguments
    original: Original
    fastmath: bool = False  # for NVVM's own options
    is_exact: bool = False  # its rounding has been pinned, and no inexact edit has followed
    # A search asks for the same again and again.
    once: Memo = field(default_factory=Memo, init=False, repr=False)

    def fork(self, **changes: Any) -> "Draft":
        return replace(self, function=self.function.copy(), **changes)


def readable(name: str, read: Callable[[], Draft]) -> Draft | None:
    """A kernel's first draft; None if the IR cannot express it, or it takes too much work."""
    try:
        with budget.bounded(), collector.relaxed():
            return read()
    except (Unreadable, budget.TooMuchWork) as reason:
        _log.info("%s gets no edits before NVVM: %s", name, reason)
        return None
