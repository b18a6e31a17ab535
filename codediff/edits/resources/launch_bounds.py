"""Launch bounds, for a target whose front end has no option for them."""

import math
from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.ptx_rewriting import entry_of, with_directive, without_register_flag
from codediff.model.binary import PtxModule
from codediff.model.errors import whole_number
from codediff.model.guards import ThreadsAtMost

Bounds = tuple[int, int | None]  # the most threads in a block, and the fewest blocks on a multiprocessor


class LaunchBounds(PtxEdit):
    name = "launch_bounds"

    def offers(self, subject: Subject) -> Sequence[Bounds]:
        return ()

    def given(self, value: Any, subject: Subject) -> Bounds:
        return read_bounds(value)

    def written(self, value: Any) -> Any:
        return value if value[1] else value[0]

    def apply(self, code: PtxModule, value: Bounds) -> Edited[PtxModule]:
        threads, blocks = value
        if entry_of(code).directive("reqntid"):
            raise Refused("The kernel requires one size of block, by .reqntid.", "Leave out launch_bounds.")
        if code.reshape and math.prod(code.reshape.block) > threads:
            raise Refused(
                "Another edit needs larger blocks than these bounds allow.", "Leave out launch_bounds."
            )
        code = with_directive(code, "maxntid", threads)
        if blocks:
            code = with_directive(without_register_flag(code), "minnctapersm", blocks)
        return Edited(code, (ThreadsAtMost(threads),))

    def label(self, value: Bounds) -> str:
        return f".maxntid {value[0]}" + (f", .minnctapersm {value[1]}" if value[1] else "")


def read_bounds(value: Any) -> Bounds:
    written = value if isinstance(value, tuple | list) and value else [value]
    threads, *more = (whole_number("launch_bounds", bound, 1, 1024) for bound in written)
    return threads, more[0] if more else None


EDIT = LaunchBounds()
