"""An argument typed `f8[:]` may have any stride, so each index is multiplied by one that is read at run time."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.llvm_edit import Constants, NumbaEdit, Values, fix_parameters
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.model.guards import Guard


class Contiguous(NumbaEdit):
    name = "contiguous"
    is_fact = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        used, found = draft.function.used_params(), list[tuple[int, int]]()
        for array in (array for array in draft.arrays if array.is_strided):
            dense = array.item_bytes // array.stride_unit
            packed = [at for at in array.strides if values.get(at) == dense]
            found += ((at, dense) for at in packed[-1:] if at in used)
        return (tuple(found),) if found else ()

    def rewrite(self, draft: Draft, value: Constants) -> Sequence[Guard]:
        return fix_parameters(draft, value)

    def label(self, value: Any) -> str:
        return "contiguous arrays"

    def by_hand(self, value: Any) -> str:
        return "Declare the arrays as contiguous: `float64[::1]` and `float64[:, ::1]`, not `float64[:]`."


EDIT = Contiguous()
