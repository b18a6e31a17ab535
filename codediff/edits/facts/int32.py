"""Numba's integers have 64 bits, which take two registers and two to four instructions an operation."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.bounds import Limits, assume
from codediff.edits.facts.limits import limits_for
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import ArrayParameters, Draft
from codediff.ir.llvm.transforms.canonical_loops import canonicalise_loop_tests
from codediff.ir.llvm.transforms.narrowing import MOST_BYTES, narrow
from codediff.model.guards import Guard, SpanAtMost


class Int32(NumbaEdit):
    """Its value is the limits, and the pointer parameters whose arrays are small."""

    name = "int32"
    is_fact = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        if not any(node.bits == 64 and node.op not in ("load", "phi") for node in draft.function.nodes()):
            return ()
        small = tuple(array.pointer for array in draft.arrays if span(array, values) <= MOST_BYTES)
        return ((limits_for(draft, values, subject), small),)

    def rewrite(self, draft: Draft, value: tuple[Limits, tuple[int, ...]]) -> Sequence[Guard]:
        limits, small = value
        guards = assume(draft.function, limits)
        relied_on = narrow(draft.function, canonicalise_loop_tests(draft.function), small)
        return *guards, *(SpanAtMost(pointer, MOST_BYTES) for pointer in sorted(relied_on))

    def label(self, value: Any) -> str:
        return "32-bit indices"


def span(array: ArrayParameters, values: Values) -> int:
    axes = zip(array.shape, array.strides, strict=True)
    last = sum((values.get(n, 1) - 1) * abs(values.get(step, 0)) for n, step in axes)
    return array.item_bytes + last * array.stride_unit


EDIT = Int32()
