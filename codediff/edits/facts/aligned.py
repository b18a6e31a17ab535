"""Tells ptxas which arrays are aligned, so that it joins neighbouring loads into vectors."""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx_rewriting import changed, if_useful, instruction, parameter_loads, understood_kernel
from codediff.model.binary import PtxModule
from codediff.model.guards import MultipleOf
from codediff.support.arrays import launch_facts

VECTOR_BYTES = 16  # the widest load, which must be aligned to its size


class Aligned(PtxEdit):
    name = "aligned"
    is_fact = specializes = True

    def offers(self, subject: Subject) -> Sequence[tuple[int, ...]]:
        if subject.call is None:
            return ()
        facts = launch_facts(subject.call)
        pointers = tuple(n for n in facts.spans if not facts.values[n] % VECTOR_BYTES)
        return if_useful(self, subject.module, pointers)

    def apply(self, code: PtxModule, value: tuple[int, ...]) -> Edited[PtxModule]:
        changes = []
        for load, _ in parameter_loads(understood_kernel(code), value):
            register = load.written[0]  # clearing bits that are zero already tells ptxas so
            mask = instruction(load, f"and.b{8 * load.mnemonic.size}", register, register, -VECTOR_BYTES)
            changes.append((load.end, load.end, f"\n\t{mask}"))
        return Edited(changed(code, changes), tuple(MultipleOf(index, VECTOR_BYTES) for index in value))

    def label(self, value: tuple[int, ...]) -> str:
        return "aligned arrays"

    def by_hand(self, value: tuple[int, ...]) -> str:
        return "In C++, load through float4 or another 16-byte type, or use __builtin_assume_aligned(p, 16)."


EDIT = Aligned()
