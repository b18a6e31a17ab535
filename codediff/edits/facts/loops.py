"""Numba steps a `range` only under a branch and counts its trips apart, so NVVM sees no loop counter."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.loops import induction
from codediff.ir.llvm.transforms.canonical_loops import canonicalise_loop_tests, recognise_counted_loops
from codediff.ir.llvm.transforms.tail_duplication import thread_jumps
from codediff.model.guards import Guard


class Loops(NumbaEdit):
    name = "loops"
    is_fact = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        return (True,) if _shapes(draft) != _shapes(counted(draft)) else ()

    def rewrite(self, draft: Draft, value: Any) -> Sequence[Guard]:
        thread_jumps(draft.function)
        recognise_counted_loops(draft.function)
        canonicalise_loop_tests(draft.function)
        return ()

    def label(self, value: Any) -> str:
        return "plain counted loops"

    def by_hand(self, value: Any) -> str:
        return "Write the hot `for ... in range(...)` as a `while` loop with its own counter."


EDIT = Loops()


def _shapes(draft: Draft) -> list[tuple[int, bool]]:
    return [(len(loop.blocks), induction(loop) is None) for loop in ControlFlow(draft.function).loops]


def counted(draft: Draft) -> Draft:
    """The kernel with counted loops, as the later edits will usually get it."""
    return EDIT.apply(draft, True).code
