"""ptxas fuses a product that a loop carries wherever it unrolls that loop, which an edit to PTX may change."""

import functools
from dataclasses import replace

from codediff.frontends.numba.nvvm import ptxas_fusion
from codediff.ir.ptx.module import parse
from codediff.model.binary import PtxModule
from codediff.model.errors import Refused
from codediff.model.recipe import Recipe
from codediff.toolchain import ptxas


def refuse_other_rounding(before: PtxModule, after: PtxModule) -> None:
    """The two are assembled and compared only where ptxas's choice rests on the code around a sum."""
    if _depends_on_layout(before.text) and _fusions(before) != _fusions(after):
        raise Refused(
            "ptxas fuses the edited code's sums in another way, so results might change in the last bit.",
            "Leave the edit out, or work a product out in the same trip of the loop as its sum.",
        )


@functools.lru_cache(maxsize=64)
def _depends_on_layout(text: str) -> bool:
    return ptxas_fusion.depends_on_layout(parse(text))


@functools.lru_cache(maxsize=256)
def _fusions(module: PtxModule) -> list[list[int | None]]:
    """For each sum in the order of the text, the operand that its copies are fused with; one, if they agree."""

    def assemble(text: str) -> bytes:
        tool, recipe = ptxas.default(module, module.relocatable), Recipe(ptxas_options=("-lineinfo",))
        return (
            ptxas.assemble(replace(module, text=text), recipe, tool, relocatable=module.relocatable).cubin
            or b""
        )

    found = ptxas_fusion.fused_operands(parse(module.text), assemble)
    copies = (found[statement] for statement in sorted(found, key=lambda statement: statement.start))
    return [each[:1] if len(set(each)) == 1 else each for each in copies]
