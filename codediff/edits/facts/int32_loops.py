"""No analysis can bound the indices of a bisection or a ray's march, so `int32` leaves them in 64 bits.

Such a loop gets a copy that runs for as long as they are small, and `int32` then narrows that.
"""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.bounds import assume
from codediff.edits.facts.limits import limits_for
from codediff.edits.facts.loops import counted
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons
from codediff.ir.llvm.transforms.speculation import candidates, speculate
from codediff.model.errors import Error
from codediff.model.guards import Guard
from codediff.model.recipe import Recipe

UNSIGNED, SIGNED = "unsigned", "signed"


class Int32Loops(NumbaEdit):
    """It is a setting, since a warp whose indices are not as it hopes runs both copies."""

    name = "int32_loops"
    objectives = ("time",)

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        function = counted(draft).function.copy()
        assume(function, limits_for(draft, values, subject))
        ranges = decide_comparisons(function)
        unsigned, signed = ([tested for _, tested in candidates(ranges, on)] for on in (True, False))
        return [*[UNSIGNED] * (unsigned != signed), *[SIGNED] * bool(signed)]

    def given(self, value: Any, subject: Subject) -> Any:
        if value not in (UNSIGNED, SIGNED):
            raise Error(f"The edit int32_loops got {value!r}.", f'Give "{UNSIGNED}" or "{SIGNED}".')
        return value

    def written(self, value: Any) -> Any:
        return value

    def suits(self, recipe: Recipe) -> bool:
        return recipe.value_of("int32") is not None

    def rewrite(self, draft: Draft, value: str) -> Sequence[Guard]:
        speculate(draft.function, value == UNSIGNED)
        return ()

    def label(self, value: str) -> str:
        return f"loops in {value} 32 bits while their indices fit"

    def by_hand(self, value: str) -> str:
        kind = "uint32" if value == UNSIGNED else "int32"
        return f"Convert each index that the loop changes, as in `middle = numba.{kind}((low + high) >> 1)`."


EDIT = Int32Loops()
