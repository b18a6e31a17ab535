"""Has each global load bring its neighbours into L2."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.ptx_rewriting import (
    at_least_version,
    if_useful,
    plain_loads,
    rewritten,
    spliced,
    understood,
)
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.model.binary import PtxModule
from codediff.model.errors import whole_number
from codediff.toolchain.device import capability

_FIRST_ARCH = {64: (7, 5), 128: (7, 5), 256: (8, 0)}  # for each size in bytes


class Prefetch(PtxEdit):
    name = "prefetch"
    objectives = ("time",)

    def offers(self, subject: Subject) -> Sequence[int]:
        return if_useful(self, subject.module, 256)

    def given(self, value: Any, subject: Subject) -> int:
        return whole_number(self.name, value, 64, 256)

    def written(self, value: Any) -> Any:
        return value

    def apply(self, code: PtxModule, value: int) -> Edited[PtxModule]:
        if value not in _FIRST_ARCH or capability(code.arch) < _FIRST_ARCH[value]:
            raise Refused(
                f"A load cannot prefetch {value} bytes on {code.arch}.",
                "Give 64 or 128 from sm_75 on, or 256 from sm_80 on.",
            )
        changes = []
        for load in plain_loads(understood(code), "nc"):
            place = 2 if load.modifiers[1] == "nc" else 1
            words = ("ld", *load.modifiers[:place], f"L2::{value}B", *load.modifiers[place:])
            changes.append(rewritten(load, ".".join(words)))
        if not changes:
            return Edited(code, ())
        # The arithmetic stays as it is, and this text has been read already.
        refuse_miscompiled(code.text, code.entry)
        return Edited(at_least_version(spliced(code, changes), (7, 4)), ())

    def label(self, value: int) -> str:
        return f"L2::{value}B"


EDIT = Prefetch()
