"""How many trips a loop has left, from how its counters moved in the trips so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codediff.analysis.warps.sample import Mask, by_warp
from codediff.analysis.warps.sites import feeding
from codediff.ir.ptx.flow import Loop
from codediff.ir.ptx.statements import Statement

_COUNTING = frozenset({"add", "sub", "mov", "selp", "setp", "cvt", "mul", "mad", "shl", "min", "max", "neg"})
_MOST_UNEVEN = 2  # the pace in one half of the trips over that in the other; an error that converges has more
_LEAST_SHARE = 0.75  # of the lanes
Gaps = dict[Statement, Any]  # for each comparison, its first operand less its second, in one trip


def exit_tests(loop: Loop) -> set[Statement]:
    """The comparisons that end it; none unless they depend on counters alone."""
    inside = [statement for block in loop.blocks for statement in block.instructions]
    changing = {name for statement in inside for name in statement.writes}
    needed = feeding(_exit_predicates(loop), inside)
    for statement in needed:
        last = statement.modifiers[-1] if statement.modifiers else ""
        counts = last == "pred" or (statement.opcode in _COUNTING and last[:1] in "sub")
        if not counts and changing.intersection(statement.reads):
            return set()
    return {statement for statement in needed if statement.opcode == "setp"}


def float_tests(loop: Loop) -> set[Statement]:
    """The comparisons of floats on which it ends, as a ray's march or an integration over time does."""
    predicates = _exit_predicates(loop)
    tests = (s for block in loop.own for s in block.instructions if s.opcode == "setp")
    return {s for s in tests if s.modifiers[-1] in ("f32", "f64") and set(s.writes) & predicates}


def _exit_predicates(loop: Loop) -> set[str]:
    jumps = [
        block.instructions[-1]
        for block in loop.blocks
        if block.instructions and (len(block.successors) == 1 or not loop.blocks.issuperset(block.successors))
    ]
    return {s.predicate.name for s in jumps if s.predicate and s.effects & {"jumps", "ends"}}


def estimated_trips_left(history: Sequence[Gaps], lanes: Mask) -> Any:
    """As `trips_left`, at the average pace so far; None unless a gap has closed about evenly in most lanes."""
    first, middle, last = history[0], history[len(history) // 2], history[-1]
    left = np.full(lanes.shape, np.inf)
    for test, gap in last.items():
        if all(gaps.get(test) is not None for gaps in (first, middle, last)):
            early, late = middle[test] - first[test], gap - middle[test]
            needed = gap / (first[test] - gap) * (len(history) - 1)
            is_even = (early / late < _MOST_UNEVEN) & (late / early < _MOST_UNEVEN) & (early / late > 0)
            left = np.where(is_even & (needed >= 0), np.minimum(left, np.ceil(needed)), left)
    known = lanes & np.isfinite(left)
    if known.sum() < _LEAST_SHARE * lanes.sum():
        return None
    return by_warp(np.where(known, left, lanes * np.median(left[known])))


def trips_left(history: Sequence[Gaps], lanes: Mask) -> Any:
    """A row of lanes for each warp; None unless every gap has closed at an even pace."""
    first, second, last = history[-3:]
    left = np.full(lanes.shape, np.inf)
    for test, gap in last.items():
        if any(gaps.get(test) is None for gaps in (first, second, last)):
            return None
        pace = gap - second[test]
        if (lanes & (pace != second[test] - first[test])).any():
            return None
        # `<` and `!=` change as the gap reaches zero, `<=` only once it has passed.
        is_strict = test.modifiers[0] in ("lt", "lo", "ge", "hs")
        goal = 0 if test.modifiers[0] in ("eq", "ne") else np.where(pace > 0, 1 - is_strict, -is_strict)
        needed = np.ceil((goal - gap) / pace)
        left = np.where(needed > 0, np.minimum(left, needed), left)
    left = by_warp(np.where(lanes, left, 0))
    return left if np.isfinite(left).all() else None
