"""How often a warp runs each instruction: by its loops' trips where they are known, and else by their depth."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from codediff.analysis.loops import Loop, is_counted, loops_of
from codediff.dialects.control_flow import control_flow
from codediff.model.code import Document, Source

ASSUMED_ITERATIONS = 32
_ALIKE = 0.8  # of the longest version's size, from which a loop is a copy of it and no special case

# What pairs a loop of one stage with one of another: its source line or, without lines, its depth.
Iterations = Mapping[Source | int, float]


def key_of(loop: Loop) -> Source | int:
    return loop.source or loop.depth


def with_trips(document: Document, iterations: Iterations) -> list[Loop]:
    loops = loops_of(document)
    trips = _trips(loops, iterations)
    return [
        replace(loop, trips=round(count, 1)) if key_of(loop) in iterations else loop
        for loop, count in zip(loops, trips, strict=True)
    ]


def weights(document: Document, iterations: Iterations) -> list[float]:
    """One for each line; 0 for slow paths, and for what is no instruction."""
    loops, slow = loops_of(document), control_flow(document).slow
    found, runs = [1.0] * len(document.lines), list[float]()
    for loop, trips in zip(loops, _trips(loops, iterations), strict=True):
        runs.append(trips * (1 if loop._parent is None else runs[loop._parent]))
        for index in loop._lines:
            found[index] = runs[-1]
    return [
        found[index] if is_counted(line) and index not in slow else 0.0
        for index, line in enumerate(document.lines)
    ]


def _trips(loops: Sequence[Loop], iterations: Iterations) -> list[float]:
    """A source loop's iterations go to its longest version first, and what is left to its remainders."""
    versions, trips = defaultdict(list), [0.0] * len(loops)
    for index, loop in enumerate(loops):
        versions[loop._parent, loop.source or index].append(index)
    for indices in versions.values():
        indices.sort(key=lambda index: -loops[index].instructions)
        longest = loops[indices[0]]
        whole = left = iterations.get(key_of(longest), ASSUMED_ITERATIONS)
        for index in indices:
            loop = loops[index]
            if loop.instructions >= _ALIKE * longest.instructions:
                left = whole
            elif not (loop.is_remainder and longest.unrolled > loop.unrolled):
                continue
            trips[index] = left if loop.unrolled == 1 else round(left, 1) // loop.unrolled
            left = max(0, left - trips[index] * loop.unrolled)
    return trips
