"""The block's size as a constant."""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.ptx_rewriting import (
    changed,
    entry_of,
    if_useful,
    real_block,
    required_block,
    rewritten,
    understood_kernel,
    with_directive,
)
from codediff.ir.ptx.operands import Special
from codediff.model.binary import PtxModule
from codediff.model.geometry import Dim3, dims_text, is_legal_block
from codediff.model.guards import BlockIs
from codediff.model.recipe import Recipe


class FixedBlock(PtxEdit):
    name = "fixed_block"
    is_fact = True
    objectives = ("time",)  # it would lift a register cap

    def offers(self, subject: Subject) -> Sequence[Dim3]:
        if subject.launch is None or required_block(entry_of(subject.module)):
            return ()
        return if_useful(self, subject.module, subject.launch.block)

    def suits(self, recipe: Recipe) -> bool:
        """`block_shape` does all that this does."""
        return recipe.value_of("launch_bounds") is None and recipe.value_of("block_shape") is None

    def apply(self, code: PtxModule, value: Dim3) -> Edited[PtxModule]:
        kernel, block = understood_kernel(code), real_block(code, value)
        if not is_legal_block(value):
            raise Refused(f"No GPU runs blocks of {dims_text(value)}.", "Launch with a smaller block.")
        if kernel.directive("maxntid") or required_block(kernel) not in (None, block):
            raise Refused("The kernel has launch bounds of its own.", "Leave out the edit fixed_block.")
        sizes = {Special(f"%ntid.{axis}"): size for axis, size in zip("xyz", block, strict=True)}
        reads = (each for each in kernel.instructions if each.mnemonic.text in ("mov.u32", "mov.b32"))
        changes = (rewritten(each, "", {1: sizes[s]}) for each in reads for s in sizes if s in each.operands)
        code = with_directive(changed(code, changes), "reqntid", ", ".join(map(str, block)))
        return Edited(code, (BlockIs(value),))

    def label(self, value: Dim3) -> str:
        return f".reqntid {dims_text(value)}"

    def by_hand(self, value: Dim3) -> str:
        x, y, z = value
        return f"Give the kernel launch_bounds={x * y * z}, and write the block's size as a constant."


EDIT = FixedBlock()
