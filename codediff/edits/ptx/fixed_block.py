"""The block's size as a constant."""

import re
from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    with_body,
    with_directive,
)
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.geometry import Dim3, dims_text
from codediff.model.guards import BlockIs
from codediff.model.recipe import Recipe


class FixedBlock(PtxEdit):
    name = "fixed_block"
    is_fact = True
    objectives = ("time",)  # it would lift a register cap

    def offers(self, subject: Subject) -> Sequence[Dim3]:
        module = subject.module
        has_bounds = any(ptx.directive(module.text, module.entry, name) for name in ("reqntid", "maxntid"))
        return () if has_bounds or subject.launch is None else (subject.launch.block,)

    def suits(self, recipe: Recipe) -> bool:
        return recipe.value_of("launch_bounds") is None

    def apply(self, code: PtxModule, value: Dim3) -> Edited[PtxModule]:
        def folded(body: str) -> str:
            for axis, size in zip("xyz", value, strict=True):
                body = re.sub(rf"(mov\.[bu]32\s+%\w+,\s*)%ntid\.{axis};", rf"\g<1>{size};", body)
            return body

        code = with_directive(code, "reqntid", ", ".join(map(str, value)))
        return Edited(with_body(code, folded), (BlockIs(value),))

    def label(self, value: Dim3) -> str:
        return f".reqntid {dims_text(value)}"


EDIT = FixedBlock()
