"""How many trips of a loop NVVM puts into one. More give the scheduler more to overlap, and take more registers."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.gpu.llvm.draft import Draft
from codediff.ir.llvm.analyses.flow import Flow, Loop
from codediff.ir.llvm.core.graph import Function
from codediff.ir.llvm.transforms.canonical_loops import MOST_UNROLLED, is_short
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
    turn = 80

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        function = counted(draft).function.copy()
        loops, every = _innermost(function), Flow(function).loops
        factors = [n for n in _FACTORS if any(n * loop.size <= MOST_UNROLLED for loop in loops)]
        by_depth = sorted(loops, key=lambda loop: -sum(loop.header in outer.blocks for outer in every))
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

    def suits(self, recipe: Recipe) -> bool:
        return recipe.value_of("loops") is not None

    def rewrite(self, draft: Draft, value: int | tuple[int, int] | str) -> Sequence[Guard]:
        line, factor = value if isinstance(value, tuple) else (None, value)
        for loop in filter(is_short, Flow(draft.function).loops) if isinstance(factor, str) else ():
            loop.header.end.number = -1
        for loop in _innermost(draft.function) if isinstance(factor, int) else ():
            is_cold = loop.header.end.number  # `sign_paths` keeps its slow copies short
            if line in (None, _line(loop)) and not is_cold and int(factor) * loop.size <= MOST_UNROLLED:
                loop.header.end.number = int(factor)
        return ()

    def label(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"the loop at line {value[0]} unrolled by {value[1]}"
        return {WHOLE: "short loops unrolled whole", 1: "no unrolling"}.get(
            value, f"loops unrolled by {value}"
        )


def _innermost(function: Function) -> list[Loop]:
    """The loops with none inside. A short one inside another does not count: NVVM unrolls it whole."""
    every = Flow(function).loops
    loops = [loop for loop in every if not is_short(loop)]
    return [loop for loop in loops if not any(o is not loop and o.header in loop.blocks for o in loops)]


def _line(loop: Loop) -> int | None:
    place = loop.header.end.place
    return place[1] if place else None


EDIT = Unroll()
