"""Where an index in a loop may be negative, one test before the loop chooses a copy of it that has none."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.facts.signs import EDIT as SIGNS
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.transforms.loop_versioning import version_loops
from codediff.model.guards import Guard
from codediff.model.recipe import Recipe


class SignPaths(NumbaEdit):
    name = "sign_paths"
    is_fact = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        before = counted(draft)
        for limits in SIGNS.offers_for(draft, values, subject):
            before = SIGNS.apply(before, limits).code
        is_changed = len(self.apply(before, True).code.function.blocks) > len(before.function.blocks)
        return (True,) if is_changed else ()

    def suits(self, recipe: Recipe) -> bool:
        return recipe.value_of("loops") is not None

    def rewrite(self, draft: Draft, value: Any) -> Sequence[Guard]:
        version_loops(draft.function)
        return ()

    def label(self, value: Any) -> str:
        return "negative indices on a path of their own"


EDIT = SignPaths()
