"""Spills registers to shared memory, which is nearer than the stack."""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.ptx.rewriting import at_least_version, changed, entry_of, if_useful
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.recipe import Recipe

_PRAGMA = '.pragma "enable_smem_spilling";'
_REFUSED_FLAGS = ("-Ofc", "--Ofast-compile")


class SharedSpills(PtxEdit):
    name = "shared_spills"
    turn = 3

    def offers(self, subject: Subject) -> Sequence[bool]:
        return () if subject.launch and subject.launch.shared else if_useful(self, subject.module, True)

    def suits(self, recipe: Recipe) -> bool:
        return not any(flag.startswith(_REFUSED_FLAGS) for flag in recipe.ptxas_options)

    def apply(self, code: PtxModule, value: bool) -> Edited[PtxModule]:
        function, text = entry_of(code), code.text
        is_whole = function.is_kernel and not (code.relocatable or ptx.externals(text))
        if not is_whole or ptx.is_debug(text) or ptx.has_dynamic_shared(text):
            raise Refused(
                "ptxas cannot spill to shared memory in code that is linked, is built for debugging, "
                "or has dynamic shared memory.",
                "Leave out the edit shared_spills.",
            )
        if any(statement.text == _PRAGMA for statement in function.statements):
            return Edited(code, ())
        assert function.body is not None
        code = changed(code, [(function.body + 1, function.body + 1, f"\n\t{_PRAGMA}")])
        return Edited(at_least_version(code, (8, 7)), ())

    def label(self, value: bool) -> str:
        return "spills to shared memory"

    def by_hand(self, value: bool) -> str:
        return 'In C++, start the kernel with asm volatile(".pragma \\"enable_smem_spilling\\";");'


EDIT = SharedSpills()
