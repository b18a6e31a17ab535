"""Python counts a negative index from the end, and rounds // and % down. Both cost a test of the sign."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.bounds import Limits, assume
from codediff.edits.facts.limits import limits_for
from codediff.edits.facts.loops import counted
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons, is_sign_test
from codediff.model.guards import Guard


class Signs(NumbaEdit):
    name = "signs"
    is_fact = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        if not sign_tests(before := counted(draft)):
            return ()
        limits = limits_for(draft, values, subject)
        return (limits,) if sign_tests(self.apply(before, limits).code) < sign_tests(before) else ()

    def rewrite(self, draft: Draft, value: Limits) -> Sequence[Guard]:
        guards = assume(draft.function, value)
        decide_comparisons(draft.function)
        return guards

    def label(self, value: Any) -> str:
        return "no tests of signs that are known"

    def by_hand(self, value: Any) -> str:
        return "Index with unsigned integers, as in `a[numba.uint64(i)]`, where an index cannot be negative."


EDIT = Signs()


def sign_tests(draft: Draft) -> int:
    """Counted by use, since one test may serve several indices."""
    return sum(is_sign_test(arg) for node in draft.function.nodes() for arg in node.args)
