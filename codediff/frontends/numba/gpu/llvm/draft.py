"""A Numba kernel as the edits before NVVM see it. Importing this does not import Numba."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codediff.ir.llvm.analyses.contraction_matching import BuiltSum
from codediff.ir.llvm.core.graph import Function
from codediff.ir.llvm.transforms.fma_contraction import may_round_otherwise, pin_contractions
from codediff.support.memo import Memo


@dataclass(frozen=True)
class ArrayParameters:
    """Where one array's parts are among the kernel's parameters. A record is an array of no dimensions."""

    name: str
    pointer: int
    item_bytes: int
    dimensions: int | None = None  # None for a record, which has only its pointer
    is_strided: bool = False  # its type does not say that it is contiguous

    @property
    def parent(self) -> int:
        """The array's Python object, for which a kernel is always given 0."""
        return self.pointer - 3

    @property
    def shape(self) -> range:
        return range(self.pointer + 1, self.pointer + 1 + (self.dimensions or 0))

    @property
    def strides(self) -> range:
        return range(self.shape.stop, self.shape.stop + len(self.shape))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The item count, the item size and the shape: none is ever negative."""
        return () if self.dimensions is None else (self.pointer - 2, self.pointer - 1, *self.shape)


@dataclass(frozen=True, eq=False)
class Draft:
    function: Function  # never changed: an edit works on a copy
    arrays: tuple[ArrayParameters, ...]
    integers: tuple[int, ...]  # the parameters that are integer arguments
    built_sums: Callable[[], Sequence[BuiltSum]]  # compiles the original, to see how it rounds
    fastmath: bool = False  # for NVVM's own options
    is_exact: bool = False  # it has been `pinned`, and no inexact edit has followed
    # A search asks for the same again and again.
    once: Memo = field(default_factory=Memo, init=False, repr=False)

    def pinned(self) -> "Draft":
        """The draft with its FMA contraction fixed as the original has it, from which exact edits start."""

        def pin() -> Draft:
            draft = self.fork(is_exact=True)
            if may_round_otherwise(draft.function):
                pin_contractions(draft.function, self.built_sums())
            return draft

        return self if self.is_exact else self.once("pinned", pin)

    def fork(self, **changes: Any) -> "Draft":
        return replace(self, function=self.function.copy(), **changes)
