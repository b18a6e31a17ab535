"""How often a warp runs each instruction of the machine code.

Warps are followed through the PTX. Their profile carries over to the machine code by its loops and source lines.
Without one, every loop is taken to make `ASSUMED_ITERATIONS`, and both sides of every branch count.
"""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codediff.analysis.loops import Loop, is_counted, loops_of
from codediff.dialects.control_flow import control_flow
from codediff.model.code import Document, Line, Source

ASSUMED_ITERATIONS = 32
_RETRYING = 1 / 3  # of the lanes, in the later tries of a compare-and-swap loop
_ALIKE = 0.8  # of the longest version's size, from which a loop is a copy of it and no special case

LoopKey = (
    Source | int
)  # what pairs a loop of one stage with one of another: its line or, without lines, its depth
Reach = Mapping[Source | None, float]  # the share of a loop's trips, or of the warps, that run each line


class Outline(NamedTuple):
    """What a loop keeps from one stage to the next, unless it is unrolled."""

    landmarks: int  # its barriers and global accesses
    inner: frozenset[LoopKey]  # the loops directly inside it


class FollowedLoop(NamedTuple):
    """A loop of the PTX, with the counts of the average warp."""

    listed: Loop
    trips: float
    entries: float
    is_known: bool
    reach: Reach
    outline: Outline


@dataclass(frozen=True)
class Profile:
    loops: Mapping[LoopKey, Sequence[FollowedLoop]] = field(default_factory=dict)
    reach: Reach = field(default_factory=dict)  # outside all loops
    # ptxas makes a loop of an atomic that shared memory lacks. These are its tries on each line, or 0 if the
    # address lies elsewhere.
    tries: Reach = field(default_factory=dict)


class Weights(NamedTuple):
    lines: list[float]  # 0 for slow paths, and for what is no instruction
    loops: list[Loop]  # with their trips, where those are known


class _Pace(NamedTuple):
    trips: float  # for each entry
    entries: float | None  # None where only the enclosing loop tells
    is_known: bool
    reach: Reach


def key_of(loop: Loop) -> LoopKey:
    return loop.source or loop.depth


def outlines(loops: Sequence[Loop], lines: Sequence[Line]) -> list[Outline]:
    inner = defaultdict(set)
    for loop in loops:
        inner[loop._parent].add(key_of(loop))
    is_landmark = [
        bool(line.instruction and line.instruction.kind in ("barrier", "global")) for line in lines
    ]
    return [
        Outline(sum(is_landmark[index] for index in loop._lines), frozenset(inner[position]))
        for position, loop in enumerate(loops)
    ]


def is_shared_swap(line: Line) -> bool:
    """A compare-and-store, which only shared memory has."""
    return line.instruction is not None and "CAST" in line.instruction.modifiers


def weigh(document: Document, profile: Profile) -> Weights:
    loops, graph, lines = loops_of(document), control_flow(document), document.lines
    paces, runs = _paces(loops, lines, profile), list[float]()
    innermost: dict[int, int] = {}
    for position, (loop, pace) in enumerate(zip(loops, paces, strict=True)):
        outer = 1 if loop._parent is None else runs[loop._parent]
        runs.append(pace.trips * (outer if pace.entries is None else pace.entries))
        innermost |= dict.fromkeys(loop._lines, position)
    found = [0.0] * len(lines)
    for span in graph.spans.values():
        counted = [index for index in span if is_counted(lines[index]) and index not in graph.slow]
        within = innermost.get(span.start)
        reach = profile.reach if within is None else paces[within].reach
        weight = _share([lines[index] for index in counted], reach) * (1 if within is None else runs[within])
        for index in counted:
            found[index] = weight
    _scale_by_calls(lines, found)
    shown = [
        replace(loop, trips=round(pace.trips, 1)) if pace.is_known else loop
        for loop, pace in zip(loops, paces, strict=True)
    ]
    return Weights(found, shown)


def lanes_by_line(document: Document, weighed: Weights, lanes: Reach) -> Reach:
    """As a profiler counts them. All of a basic block has the same lanes, and a line may have code in several."""
    runs, at_work = (defaultdict[Source | None, float](float) for _ in range(2))
    lines, weights = document.lines, weighed.lines
    tries = {index: loop.trips for loop in weighed.loops for index in loop._lines}
    for span in control_flow(document).spans.values():
        counted = [index for index in span if weights[index]]
        share = _share([lines[index] for index in counted], lanes)
        if count := next((tries.get(index) for index in counted if is_shared_swap(lines[index])), None):
            share *= (1 + (count - 1) * _RETRYING) / count
        for index in counted:
            runs[lines[index].source] += weights[index]
            at_work[lines[index].source] += weights[index] * share
    return {source: at_work[source] / count for source, count in runs.items() if source in lanes}


def _share(block: Sequence[Line], reach: Reach) -> float:
    """Most of a basic block's instructions agree; the rest were moved there, or are predicated."""
    shares = [
        reach[line.source]
        for line in block
        if line.source in reach and line.instruction and not line.instruction.predicate
    ]
    shares = shares or [reach[line.source] for line in block if line.source in reach]
    return statistics.median(shares) if shares else 1


def _scale_by_calls(lines: Sequence[Line], weights: list[float]) -> None:
    """A function that is not inlined runs once for each call. It is listed after its callers."""
    calls = Counter[str]()
    for function, indices in itertools.groupby(range(len(lines)), lambda index: lines[index].function):
        count = calls.get(f"`({function})", 1)
        for index in indices:
            weights[index] *= count
            if (instruction := lines[index].instruction) and instruction.opcode == "CALL":
                calls[instruction.operands[-1]] += weights[index]  # type: ignore[assignment]


def _paces(loops: Sequence[Loop], lines: Sequence[Line], profile: Profile) -> list[_Pace]:
    versions, paces = defaultdict(list), dict[int, _Pace]()
    for position, loop in enumerate(loops):
        swaps = [lines[index] for index in loop._lines if is_shared_swap(lines[index])]
        if (
            swaps
            and not any(other._parent == position for other in loops)
            and swaps[0].source in profile.tries
        ):
            paces[position] = _Pace(profile.tries[swaps[0].source], None, True, {})
        else:
            versions[key_of(loop)].append(position)
    shapes = outlines(loops, lines)
    groups = (
        group
        for key, positions in versions.items()
        for group in _by_nesting(
            {at: (loops[at].depth, bool(shapes[at].inner)) for at in positions}, profile.loops.get(key, ())
        )
    )
    for positions, followed in groups:
        own = [loops[position] for position in positions]
        if len(own) == len(followed):
            partners = _partners([shapes[at] for at in positions], followed)
            found = [
                _paired(loops[at], shapes[at], each) for at, each in zip(positions, partners, strict=True)
            ]
        elif followed:
            found = _shared_out(own, followed)
        else:
            found = [_Pace(trips, None, False, {}) for trips in _trips(own, ASSUMED_ITERATIONS)]
        paces |= dict(zip(positions, found, strict=True))
    return [paces[position] for position in range(len(loops))]


def _by_nesting(
    nestings: Mapping[int, tuple[int, bool]], followed: Sequence[FollowedLoop]
) -> list[tuple[list[int], Sequence[FollowedLoop]]]:
    """One line may have loops at several depths, as a tiled loop does. If both stages nest them alike, they pair so."""
    theirs = [(each.listed.depth, bool(each.outline.inner)) for each in followed]
    if set(theirs) != set(nestings.values()):
        depths = {depth for depth, _ in nestings.values()}
        return [(list(nestings), [each for each in followed if each.listed.depth in depths] or followed)]
    return [
        (
            [at for at in nestings if nestings[at] == kind],
            [each for each, own in zip(followed, theirs, strict=True) if own == kind],
        )
        for kind in dict.fromkeys(theirs)
    ]


def _partners(own: Sequence[Outline], followed: Sequence[FollowedLoop]) -> list[FollowedLoop]:
    """ptxas may put a loop's versions in another order. So equal outlines pair first, and the rest in order."""
    left, found = list(followed), dict[int, FollowedLoop]()
    for position, outline in enumerate(own):
        if (at := next((at for at, each in enumerate(left) if each.outline == outline), None)) is not None:
            found[position] = left.pop(at)
    return [found.get(position) or left.pop(0) for position in range(len(own))]


def _paired(loop: Loop, outline: Outline, followed: FollowedLoop) -> _Pace:
    """ptxas may unroll a loop that has a constant count."""
    is_longer = loop.instructions > 1.5 * followed.listed.instructions
    copies = max(1, loop.unrolled / followed.listed.unrolled) if is_longer else 1
    if is_longer and followed.outline.landmarks:
        copies = max(1, outline.landmarks // followed.outline.landmarks)
    trips = followed.trips / followed.entries / copies if followed.entries else 0
    return _Pace(trips, followed.entries, followed.is_known, followed.reach)


def _shared_out(loops: Sequence[Loop], followed: Sequence[FollowedLoop]) -> list[_Pace]:
    """Where ptxas made other versions of a loop than the PTX has, they share its iterations."""
    iterations = sum(each.trips * each.listed.unrolled for each in followed)
    entries, reach = max(each.entries for each in followed), max(followed, key=lambda each: each.trips).reach
    trips = _trips(loops, iterations / entries if entries else 0)
    made = sum(count * loop.unrolled for count, loop in zip(trips, loops, strict=True))
    is_known = all(each.is_known for each in followed)
    return [_Pace(count, iterations / made if made else 0, is_known, reach) for count in trips]


def _trips(loops: Sequence[Loop], iterations: float) -> list[float]:
    """A source loop's iterations go to its longest version first, and what is left to its remainders."""
    versions, trips = defaultdict(list), [0.0] * len(loops)
    for index, loop in enumerate(loops):
        versions[loop._parent, loop.source or index].append(index)
    for indices in versions.values():
        indices.sort(key=lambda index: -loops[index].instructions)
        longest, left = loops[indices[0]], iterations
        for index in indices:
            loop = loops[index]
            if loop.instructions >= _ALIKE * longest.instructions:
                left = iterations
            elif not (loop.is_remainder and longest.unrolled > loop.unrolled):
                continue
            trips[index] = left if loop.unrolled == 1 else round(left, 1) // loop.unrolled
            left = max(0, left - trips[index] * loop.unrolled)
    return trips
