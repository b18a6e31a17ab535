"""Shapes, strides and integer arguments as constants: short loops unroll whole, and divisions become products."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.llvm_edit import Constants, NumbaEdit, Values, fix_parameters
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.model.guards import Guard


class FixedSizes(NumbaEdit):
    name = "constants"
    is_fact = specializes = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        sizes = {at for array in draft.arrays for at in (*array.sizes, *array.strides)}
        fixed = sizes.union(draft.integers) & draft.function.used_params() & values.keys()
        return (tuple((at, values[at]) for at in sorted(fixed)),) if fixed else ()

    def rewrite(self, draft: Draft, value: Constants) -> Sequence[Guard]:
        return fix_parameters(draft, value)

    def label(self, value: Any) -> str:
        return "sizes and integer arguments as constants"

    def by_hand(self, value: Any) -> str:
        return (
            "Read small sizes from a global or a closure, which Numba takes as a constant, not from `.shape`."
        )


EDIT = FixedSizes()
