"""Which source line of the left kernel became which of the right: the same text, or an edit of it."""

import re
from collections.abc import Iterable, Sequence

from rapidfuzz.distance import Indel

from codediff.model.code import Source
from codediff.support.alignment import common_subsequence

_TOKEN = re.compile(r"\w+|[^\w\s]")
_TARGET = re.compile(r"\s*([^=(]+?)\s*[-+*/%&|^]*=(?!=)")  # what a line assigns to
_LEAST_SIMILARITY = 0.7  # of two lines' tokens, unless both assign to the same thing
_FARTHEST = 50  # unpaired lines between a line and its partner


def paired(left: Iterable[Source], right: Iterable[Source]) -> dict[Source, Source]:
    """Each left line's partner, if it has one. Position alone pairs nothing, since a line may have been added."""
    ours, theirs = (sorted(side, key=lambda source: (source.function, source)) for side in (left, right))
    partners = {source: source for source in set(ours).intersection(theirs)}
    for pair in (_equal, _similar):
        taken = set(partners.values())
        ours = [source for source in ours if source not in partners]
        theirs = [source for source in theirs if source not in taken]
        partners |= {ours[i]: theirs[j] for i, j in pair(ours, theirs)}
    return partners


def _equal(ours: Sequence[Source], theirs: Sequence[Source]) -> list[tuple[int, int]]:
    return common_subsequence(*([one.text.strip() or one.line for one in side] for side in (ours, theirs)))


def _similar(ours: Sequence[Source], theirs: Sequence[Source]) -> Iterable[tuple[int, int]]:
    """The most alike pair first, and of equally alike ones the nearest."""
    tokens = [[_TOKEN.findall(source.text[:300]) for source in side] for side in (ours, theirs)]
    targets = [
        [(m := _TARGET.match(source.text[:300])) and m[1] for source in side] for side in (ours, theirs)
    ]
    candidates = []
    for i in range(len(ours)):
        middle = i * len(theirs) // len(ours)
        for j in range(max(0, middle - _FARTHEST), min(len(theirs), middle + _FARTHEST)):
            same_target = targets[0][i] is not None and targets[0][i] == targets[1][j]
            score = Indel.normalized_similarity(tokens[0][i], tokens[1][j]) + same_target
            if tokens[0][i] and score >= _LEAST_SIMILARITY:
                candidates.append((-score, abs(i - j), i, j))
    pairs: dict[int, int] = {}
    for _, _, i, j in sorted(candidates):
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    return pairs.items()
