"""Tells ptxas which arrays are aligned, so that it joins neighbouring loads into vectors."""

import re
from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    parameter_names,
    with_body,
)
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.guards import MultipleOf
from codediff.support.arrays import launch_facts

VECTOR_BYTES = 16  # the widest load, which must be aligned to its size
_POINTER_LOAD = re.compile(rf"(?<=[;{{\n])\s*ld\.param(?:::entry)?\.[ub]64\s+(%\w+),\s*\[({ptx.NAME})\];")


class Aligned(PtxEdit):
    name = "aligned"
    is_fact = specializes = True
    turn = 1

    def offers(self, subject: Subject) -> Sequence[tuple[int, ...]]:
        if subject.call is None:
            return ()
        facts = launch_facts(subject.call)
        pointers = tuple(n for n in facts.spans if not facts.values[n] % VECTOR_BYTES)
        return (pointers,) if pointers else ()

    def apply(self, code: PtxModule, value: tuple[int, ...]) -> Edited[PtxModule]:
        names = {name for index, name in enumerate(parameter_names(code)) if index in value}

        def masked(load: re.Match[str]) -> str:
            """Clearing bits that are zero already tells ptxas so."""
            return (
                f"{load[0]}\n\tand.b64 \t{load[1]}, {load[1]}, -{VECTOR_BYTES};"
                if load[2] in names
                else load[0]
            )

        guards = tuple(MultipleOf(index, VECTOR_BYTES) for index in value)
        return Edited(with_body(code, lambda body: _POINTER_LOAD.sub(masked, body)), guards)

    def label(self, value: tuple[int, ...]) -> str:
        return "aligned arrays"


EDIT = Aligned()
