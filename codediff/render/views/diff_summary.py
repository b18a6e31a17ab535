"""What a diff amounts to, for when the rows are too many to read."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from codediff.analysis.loops import inner_loop_change
from codediff.analysis.statistics import instructions
from codediff.diff.comparison import Comparison
from codediff.model.code import Delta, Document, Source

K = TypeVar("K")


class LineChange(NamedTuple):
    source: Source | None
    instructions: tuple[int, int]  # on the left and on the right
    local_accesses: tuple[int, int]  # spills, and any local array's traffic


def inner_loop(comparison: Comparison) -> str | None:
    left, right = comparison.left, comparison.right
    if not left.cleaned or left.code.language != right.code.language:
        return None
    return inner_loop_change(left, right, *comparison.edited())


def mix_changes(left: Document, right: Document) -> list[Delta]:
    before, after = (
        _per_thread(Counter(instruction.kind for _, instruction in instructions(side)), side)
        for side in (left, right)
    )
    deltas = [
        Delta(kind, before[kind], after[kind]) for kind in {**before, **after} if before[kind] != after[kind]
    ]
    return (
        sorted(deltas, key=lambda delta: -abs(before[delta.label] - after[delta.label]))
        if before and after
        else []
    )


def line_changes(left: Document, right: Document, partners: Mapping[Source, Source]) -> list[LineChange]:
    """The source lines that gained or lost, most first. A left line counts as its partner on the right."""
    tallies = [Counter((line.source, i.kind) for line, i in instructions(side)) for side in (left, right)]
    if not (left.sources and right.sources):
        return []
    totals, local = ([Counter[Source | None](), Counter[Source | None]()] for _ in range(2))
    for side, tally in enumerate(tallies):
        for (source, kind), count in tally.items():
            key = source if side or not source else partners.get(source, source)
            totals[side][key] += count
            if kind == "local":
                local[side][key] += count
    totals, local = ([_per_thread(each[0], left), _per_thread(each[1], right)] for each in (totals, local))
    changes = [
        LineChange(key, (totals[0][key], totals[1][key]), (local[0][key], local[1][key]))
        for key in {**totals[0], **totals[1]}
        if (totals[0][key], local[0][key]) != (totals[1][key], local[1][key])
    ]
    return sorted(changes, key=lambda change: -sum(abs(a - b) for a, b in change[1:]))


def work_in_words(left: Document, right: Document) -> str | None:
    """Says so, where an edit has shared out the work otherwise."""
    sides = [
        f"On the {name}, one thread does the work of {side.code.work:.3g} in your launch."
        if side.code.work > 1
        else f"On the {name}, {1 / side.code.work:.3g} threads do the work of one in your launch."
        for name, side in (("left", left), ("right", right))
        if side.code.work != 1
    ]
    return " ".join((*sides, "These counts are for each thread of your launch.")) if sides else None


def _per_thread(counts: Counter[K], side: Document) -> Counter[K]:
    return Counter({key: math.ceil(count / side.code.work) for key, count in counts.items()})
