"""What a diff amounts to, for when the rows are too many to read."""

from collections import Counter
from typing import NamedTuple

from codediff.analysis.statistics import instructions
from codediff.model.code import Delta, Document, Source


class LineChange(NamedTuple):
    source: Source | None
    instructions: tuple[int, int]  # on the left and on the right
    local_accesses: tuple[int, int]  # spills, and any local array's traffic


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
    texts = [{source.text.strip() for source, _ in tally if source} for tally in tallies]
    if not all(texts):
        return []
    unedited = texts[0] & texts[1] - {""}
    sources: dict[object, Source | None] = {}
    totals, local = ([Counter[object](), Counter[object]()] for _ in range(2))
    for side, tally in enumerate(tallies):
        first = next(source.line for source, _ in tally if source)
        for (source, kind), count in tally.items():
            # Lines pair by their text, so that two cells compare; an edited line pairs by its place.
            key = source and (source.text.strip() if source.text.strip() in unedited else source.line - first)
            sources[key] = source
            totals[side][key] += count
            local[side][key] += count * (kind == "local")
    changes = [
        LineChange(source, (totals[0][key], totals[1][key]), (local[0][key], local[1][key]))
        for key, source in sources.items()
        if (totals[0][key], local[0][key]) != (totals[1][key], local[1][key])
    ]
    return sorted(changes, key=lambda change: -sum(abs(a - b) for a, b in change[1:]))
