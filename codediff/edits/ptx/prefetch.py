"""Has each global load bring its neighbours into L2."""

import re
from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    at_least_version,
    with_body,
)
from codediff.model.binary import PtxModule
from codediff.toolchain.device import capability

_PLAIN_LOAD = re.compile(r"\b(ld\.global(?:\.nc)?)(?=(?:\.v\d)?\.[busf]\d+\s)")


class Prefetch(PtxEdit):
    name = "prefetch"
    objectives = ("time",)
    turn = 2

    def offers(self, subject: Subject) -> Sequence[int]:
        return (256,) if capability(subject.module.arch) >= (8, 0) else ()

    def apply(self, code: PtxModule, value: int) -> Edited[PtxModule]:
        code = at_least_version(code, (7, 4))
        return Edited(with_body(code, lambda body: _PLAIN_LOAD.sub(rf"\1.L2::{value}B", body)), ())

    def label(self, value: int) -> str:
        return f"L2::{value}B"


EDIT = Prefetch()
