"""A register budget."""

import math
from collections.abc import Sequence
from typing import Any

from codediff.analysis import occupancy as hardware
from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.launch.likely_shapes import FULL_GPU
from codediff.edits.ptx_rewriting import entry_of, with_directive, without_register_flag
from codediff.model.binary import PtxModule
from codediff.model.errors import whole_number


class MaxRegisters(PtxEdit):
    name = "max_registers"
    objectives = ("time",)  # a looser cap would end any spill, and show nothing

    def offers(self, subject: Subject) -> Sequence[int]:
        """The budgets at which another block fits, around the kernel's own."""
        launch, threads, arch = subject.launch, subject.threads, subject.module.arch
        if (
            launch is None
            or threads is None
            or any(each.opcode == "setmaxnreg" for each in entry_of(subject.module).instructions)
        ):
            return ()
        used = subject.resources
        shared = (used.shared or 0) + launch.shared
        now, most = (hardware.occupancy(arch, n, shared, threads) for n in (used.registers or 1, 1))
        if not (now and most and now.blocks and most.blocks):
            return ()
        step = max(1, 256 // threads)  # small blocks need several more to make a difference
        counts = (*(now.blocks + change * step for change in (1, -1, 0, 2)), 1)
        if math.prod(launch.extents) < FULL_GPU:  # registers are plenty, and ptxas saves them all the same
            counts = (1, *counts)
        budgets = (hardware.registers_for(n, threads) for n in counts if 1 <= n <= most.blocks)
        return tuple(dict.fromkeys(filter(None, budgets)))

    def given(self, value: Any, subject: Subject) -> int:
        return whole_number(self.name, value, 1, 255)

    def written(self, value: Any) -> Any:
        return value

    def apply(self, code: PtxModule, value: int) -> Edited[PtxModule]:
        return Edited(with_directive(without_register_flag(code), "maxnreg", value), ())

    def label(self, value: int) -> str:
        return f".maxnreg {value}"

    def by_hand(self, value: int) -> str:
        return f"Give the kernel max_registers={value}, or __maxnreg__({value}) in C++."


EDIT = MaxRegisters()
