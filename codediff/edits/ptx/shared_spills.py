"""Spills registers to shared memory, which is nearer than the stack."""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    at_least_version,
    with_body,
)
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.recipe import Recipe


class SharedSpills(PtxEdit):
    name = "shared_spills"
    turn = 3

    def offers(self, subject: Subject) -> Sequence[bool]:
        module = subject.module
        is_dynamic = ptx.has_dynamic_shared(module.text) or (subject.launch and subject.launch.shared)
        return () if module.relocatable or ptx.is_debug(module.text) or is_dynamic else (True,)

    def suits(self, recipe: Recipe) -> bool:
        return not any(flag.startswith("-Ofc") for flag in recipe.ptxas_options)

    def apply(self, code: PtxModule, value: bool) -> Edited[PtxModule]:
        code = at_least_version(code, (8, 7))
        return Edited(with_body(code, lambda body: f'\n\t.pragma "enable_smem_spilling";{body}'), ())

    def label(self, value: bool) -> str:
        return "spills to shared memory"


EDIT = SharedSpills()
