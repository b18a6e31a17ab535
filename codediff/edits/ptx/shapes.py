"""Shapes and strides as constants."""

import re
from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    parameter_names,
    with_body,
)
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.guards import equals
from codediff.model.launch import Scalar
from codediff.support.arrays import launch_facts

Constants = tuple[tuple[int, int], ...]  # (parameter, value)
_PARAMETER_LOAD = re.compile(rf"ld\.param(?:::entry)?\.[usb](32|64)\s+(%\w+),\s*\[({ptx.NAME})\];")


class Shapes(PtxEdit):
    name = "shapes"
    is_fact = specializes = True
    turn = 1

    def offers(self, subject: Subject) -> Sequence[Constants]:
        if subject.call is None:
            return ()
        values, parameters = launch_facts(subject.call).values, enumerate(subject.call.parameters)
        constants = tuple((n, values[n]) for n, p in parameters if isinstance(p, Scalar) and p.layout)
        return (constants,) if constants else ()

    def apply(self, code: PtxModule, value: Constants) -> Edited[PtxModule]:
        names = parameter_names(code)
        known = {names[index]: number for index, number in value}

        def constant(load: re.Match[str]) -> str:
            bits, register, name = load.groups()
            # A load may widen into a larger register, which `mov` cannot, so only Numba's exact forms fold.
            if name not in known or not re.fullmatch(r"%rd\d+" if bits == "64" else r"%r\d+", register):
                return load[0]
            return f"mov.b{bits} \t{register}, {known[name] % 2 ** int(bits):#x};"

        guards = tuple(equals(index, number) for index, number in value)
        return Edited(with_body(code, lambda body: _PARAMETER_LOAD.sub(constant, body)), guards)

    def label(self, value: Constants) -> str:
        return "fixed shapes"


EDIT = Shapes()
