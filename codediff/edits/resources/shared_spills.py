"""Spills registers to shared memory, which is nearer than the stack."""

import math
from collections.abc import Sequence

from codediff.analysis.occupancy import WARP
from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.ptx_rewriting import at_least_version, entry_of, if_useful, spliced
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.recipe import Recipe

_PRAGMA = '.pragma "enable_smem_spilling";'
_REFUSED_FLAGS = ("-Ofc", "--Ofast-compile")


class SharedSpills(PtxEdit):
    name = "shared_spills"

    def offers(self, subject: Subject) -> Sequence[bool]:
        return () if subject.launch and subject.launch.shared else if_useful(self, subject.module, True)

    def suits(self, recipe: Recipe) -> bool:
        shape, bounds = recipe.value_of("block_shape"), recipe.value_of("launch_bounds")
        block = bounds[:1] if bounds else shape[1] if shape else recipe.value_of("fixed_block")
        is_refused = any(flag.startswith(_REFUSED_FLAGS) for flag in recipe.ptxas_options)
        return not is_refused and _is_whole_warps(block)

    def apply(self, code: PtxModule, value: bool) -> Edited[PtxModule]:
        function, text = entry_of(code), code.text
        is_whole = function.is_kernel and not (code.relocatable or ptx.externals(text))
        if not is_whole or ptx.is_debug(text) or ptx.has_dynamic_shared(text):
            raise Refused(
                "ptxas cannot spill to shared memory in code that is linked, is built for debugging, "
                "or has dynamic shared memory.",
                "Leave out the edit shared_spills.",
            )
        if not _is_whole_warps(function.directive("reqntid") or function.directive("maxntid")):
            raise Refused(
                "ptxas reserves too little shared memory for spills when a block ends in part of a warp.",
                "Leave out the edit shared_spills, or use a multiple of 32 threads.",
            )
        if any(statement.text == _PRAGMA for statement in function.statements):
            return Edited(code, ())
        assert function.body is not None
        code = spliced(code, [(function.body + 1, function.body + 1, f"\n\t{_PRAGMA}")])
        return Edited(at_least_version(code, (8, 7)), ())

    def label(self, value: bool) -> str:
        return "spills to shared memory"

    def by_hand(self, value: bool) -> str:
        return 'In C++, start the kernel with asm volatile(".pragma \\"enable_smem_spilling\\";");'


def _is_whole_warps(block: tuple[int, ...] | None) -> bool:
    """ptxas 13.3 lays spills out warp by warp, but reserves room by the thread, so the last warp overruns it."""
    return not block or math.prod(block) % WARP == 0


EDIT = SharedSpills()
