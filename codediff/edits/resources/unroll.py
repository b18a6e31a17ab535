"""How many trips of a loop NVVM puts into one. More give the scheduler more to overlap, and take more registers."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.loops import MOST_UNROLLED, Loop, flattened_size, is_short
from codediff.ir.llvm.core.graph import UNROLL_FULLY, Function
from codediff.model.errors import Error
from codediff.model.guards import Guard
from codediff.model.recipe import Recipe

WHOLE = "whole"  # every loop of a short, fixed length, so that local arrays can live in registers
_FACTORS = (8, 16, 4, 2, 1, 32)
_MOST_FACTOR = 64
_LOOPS_SEARCHED = 2


class Unroll(NumbaEdit):
    """Its value is a factor for all the innermost loops, a pair of a source line and a factor, or `WHOLE`."""

    name = "unroll"

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        function = counted(draft).function
        innermost, every = _innermost(function), ControlFlow(function).loops
        factors = [n for n in _FACTORS if any(_fits(loop, n) for loop in innermost)]
        by_depth = sorted(innermost, key=lambda loop: -loop.depth)
        lines = list(dict.fromkeys(filter(None, map(_line, by_depth))))
        single = [(line, n) for line in lines[:_LOOPS_SEARCHED] for n in factors[:3]] if lines[1:] else []
        return [*([WHOLE] if any(map(is_short, every)) else []), *factors, *single]

    def given(self, value: Any, subject: Subject) -> Any:
        factor = value[1] if isinstance(value, tuple) and len(value) == 2 and type(value[0]) is int else value
        if value != WHOLE and not (type(factor) is int and 1 <= factor <= _MOST_FACTOR):
            raise Error(
                f"The edit unroll got {value!r}.",
                f'Give a factor from 1 to {_MOST_FACTOR}, a pair of a loop\'s line and a factor, or "{WHOLE}".',
            )
        return value

    def written(self, value: Any) -> Any:
        return value

    def suits(self, recipe: Recipe) -> bool:
        return recipe.value_of("loops") is not None

    def rewrite(self, draft: Draft, value: int | tuple[int, int] | str) -> Sequence[Guard]:
        line, factor = value if isinstance(value, tuple) else (None, value)
        for loop in filter(is_short, ControlFlow(draft.function).loops) if isinstance(factor, str) else ():
            loop.header.terminator.unroll = UNROLL_FULLY
        for loop in _innermost(draft.function) if isinstance(factor, int) else ():
            is_cold = loop.header.terminator.unroll  # other edits keep their fallback copies small
            if line in (None, _line(loop)) and not is_cold and _fits(loop, int(factor)):
                loop.header.terminator.unroll = int(factor)
        return ()

    def label(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"the loop at line {value[0]} unrolled by {value[1]}"
        return {WHOLE: "short loops unrolled whole", 1: "no unrolling"}.get(
            value, f"loops unrolled by {value}"
        )


def _innermost(function: Function) -> list[Loop]:
    """The loops with none inside. A short one inside another does not count: NVVM unrolls it whole."""
    long = [loop for loop in ControlFlow(function).loops if not is_short(loop)]
    return [loop for loop in long if not any(o is not loop and o.header in loop.blocks for o in long)]


def _fits(loop: Loop, factor: int) -> bool:
    return factor * flattened_size(loop) <= MOST_UNROLLED


def _line(loop: Loop) -> int | None:
    place = loop.header.terminator.place
    return place[1] if place else None


EDIT = Unroll()
