"""Shapes and strides as constants."""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx_rewriting import changed, if_useful, parameter_loads, rewritten, understood_kernel
from codediff.model.binary import PtxModule
from codediff.model.guards import equals
from codediff.model.launch import Scalar
from codediff.support.arrays import launch_facts

Constants = tuple[tuple[int, int], ...]  # (parameter, value)


class Shapes(PtxEdit):
    name = "shapes"
    is_fact = specializes = True

    def offers(self, subject: Subject) -> Sequence[Constants]:
        if subject.call is None:
            return ()
        values, parameters = launch_facts(subject.call).values, enumerate(subject.call.parameters)
        constants = tuple((n, values[n]) for n, p in parameters if isinstance(p, Scalar) and p.layout)
        return if_useful(self, subject.module, constants)

    def apply(self, code: PtxModule, value: Constants) -> Edited[PtxModule]:
        known, changes = dict(value), []
        for load, position in parameter_loads(understood_kernel(code), known):
            bits = 8 * load.mnemonic.size
            changes.append(rewritten(load, f"mov.b{bits}", {1: f"{known[position] % 2**bits:#x}"}))
        return Edited(changed(code, changes), tuple(equals(index, number) for index, number in value))

    def label(self, value: Constants) -> str:
        return "fixed shapes"

    def by_hand(self, value: Constants) -> str:
        return "Take loop bounds and row lengths from global constants, and not from the arrays' shapes."


EDIT = Shapes()
