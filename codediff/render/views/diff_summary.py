"""What a diff amounts to, for when the rows are too many to read."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from codediff.analysis.loops import inner_loop_change
from codediff.analysis.statistics import instructions
from codediff.diff.comparison import Comparison
from codediff.model.code import Delta, Document, Source
from codediff.support.alignment import common_subsequence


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
        Counter(instruction.kind for _, instruction in instructions(side)) for side in (left, right)
    )
    deltas = [
        Delta(kind, before[kind], after[kind]) for kind in {**before, **after} if before[kind] != after[kind]
    ]
    return (
        sorted(deltas, key=lambda delta: -abs(before[delta.label] - after[delta.label]))
        if before and after
        else []
    )


def line_changes(left: Document, right: Document) -> list[LineChange]:
    """The source lines that gained or lost, most first."""
    tallies = [Counter((line.source, i.kind) for line, i in instructions(side)) for side in (left, right)]
    ours, theirs = (sorted({source for source, _ in tally if source}) for tally in tallies)
    if not ours or not theirs:
        return []
    partners: dict[Source | None, Source] = dict(_paired(ours, theirs))
    totals, local = ([Counter[Source | None](), Counter[Source | None]()] for _ in range(2))
    for side, tally in enumerate(tallies):
        for (source, kind), count in tally.items():
            key = source if side else partners.get(source, source)
            totals[side][key] += count
            if kind == "local":
                local[side][key] += count
    changes = [
        LineChange(key, (totals[0][key], totals[1][key]), (local[0][key], local[1][key]))
        for key in {**totals[0], **totals[1]}
        if (totals[0][key], local[0][key]) != (totals[1][key], local[1][key])
    ]
    return sorted(changes, key=lambda change: -sum(abs(a - b) for a, b in change[1:]))


def _paired(ours: list[Source], theirs: list[Source]) -> Iterator[tuple[Source, Source]]:
    """Lines pair by their text, so that two cells compare; edited lines pair by their place between those."""
    both = set(ours) & set(theirs)  # these are their own partners
    ours, theirs = ([source for source in side if source not in both] for side in (ours, theirs))
    texts = ([source.text.strip() or source.line for source in side] for side in (ours, theirs))
    i0 = j0 = 0
    for i1, j1 in [*common_subsequence(*texts), (len(ours), len(theirs))]:
        yield from zip(ours[i0:i1], theirs[j0:j1], strict=False)
        yield from zip(ours[i1 : i1 + 1], theirs[j1 : j1 + 1], strict=False)
        i0, j0 = i1 + 1, j1 + 1
