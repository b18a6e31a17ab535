"""NVVM joins neighbouring loads and stores into vectors if it knows that their array is aligned."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.memory import Effects
from codediff.model.guards import Guard, MultipleOf
from codediff.support.arrays import launch_facts

_VECTOR_BYTES = 16


class VectorLoads(NumbaEdit):
    """Tells NVVM which arrays are aligned. Its value is their pointer parameters."""

    name = "vector_loads"
    is_fact = specializes = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        if subject.call is None:
            return ()
        effects, addresses = Effects(draft.function), launch_facts(subject.call).values
        aligned = tuple(
            at for at in sorted(effects.read | effects.written) if not addresses[at] % _VECTOR_BYTES
        )
        return (aligned,) if aligned else ()

    def rewrite(self, draft: Draft, value: tuple[int, ...]) -> Sequence[Guard]:
        pointers, attributes = (
            [a.pointer for a in draft.arrays if a.pointer in value],
            draft.function.attributes,
        )
        for pointer in pointers:
            attributes[pointer] = (*attributes.get(pointer, ()), f"align {_VECTOR_BYTES}")
        return [MultipleOf(pointer, _VECTOR_BYTES) for pointer in pointers]

    def label(self, value: Any) -> str:
        return "vector loads from aligned arrays"


EDIT = VectorLoads()
