"""How often a warp runs each instruction of the machine code.

Warps are followed through the PTX, and their counts carry over to the instructions that were made from it.
Without those, every loop is taken to make `ASSUMED_ITERATIONS`, and both sides of every branch count.
"""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codediff.analysis.loops import WORK, Loop, is_counted, loops_of
from codediff.analysis.origins import Origins
from codediff.analysis.warps.running import Run, Trips
from codediff.dialects.control_flow import control_flow
from codediff.ir.ptx import flow
from codediff.ir.ptx.statements import Statement
from codediff.model.code import Document, Line, Source

ASSUMED_ITERATIONS = 32
_RETRYING = 1 / 3  # of the lanes, in the later tries of a compare-and-swap loop
_ALIKE = 0.8  # of the longest version's size, from which a loop is a copy of it and no special case

Reach = Mapping[Source | None, float]  # a figure for each source line


@dataclass(frozen=True)
class Profile:
    run: Run = field(default_factory=Run)
    origins: Origins = field(default_factory=dict)
    block_of: Mapping[Statement, flow.Block] = field(default_factory=dict)
    # ptxas makes a loop of an atomic that shared memory lacks. These are its tries on each line, or 0 if the
    # address lies elsewhere.
    tries: Reach = field(default_factory=dict)

    def block_at(self, index: int) -> flow.Block | None:
        return self.block_of[self.origins[index]] if index in self.origins else None

    def trips(self, loop: flow.Loop | None) -> Trips:
        """The function itself counts as a loop of one trip."""
        return self.run.trips.get(loop, Trips(0, 0)) if loop else Trips(1, 1)

    def share(self, block: flow.Block, within: flow.Loop | None) -> float | None:
        """Of that loop's trips, the share that run one copy of the block; None if it lies outside.

        A block of an inner loop stands for code that ptxas has unrolled whole, or has moved out of it.
        """
        count, loop = self.run.visits[block].warps if block in self.run.visits else 0, block.loop
        while loop is not within:
            if loop is None:
                return None
            made, entries = self.trips(loop)
            count, loop = count and count * entries / made, loop.parent
        return count and count / self.trips(within).made


class Weights(NamedTuple):
    lines: list[float]  # 0 for slow paths, and for what is no instruction
    loops: list[Loop]  # with their trips, where those are known


class _Pace(NamedTuple):
    runs: float  # trips in all
    trips: float | None = None  # for each entry, if they are known
    followed: flow.Loop | None = None  # the PTX's loop of which it makes trips; None outside all


def is_shared_swap(line: Line) -> bool:
    """A compare-and-store, which only shared memory has."""
    return line.instruction is not None and "CAST" in line.instruction.modifiers


def weigh(document: Document, profile: Profile) -> Weights:
    loops, graph, lines = loops_of(document), control_flow(document), document.lines
    innermost = {index: position for position, loop in enumerate(loops) for index in loop._lines}
    paces = _paces(loops, lines, innermost, profile)
    found, kept = [0.0] * len(lines), {pace.followed for pace in paces.values()}
    for span in graph.spans.values():
        counted = [index for index in span if is_counted(lines[index]) and index not in graph.slow]
        pace = paces[innermost.get(span.start)]
        made = [(lines[index], block) for index in counted if (block := profile.block_at(index))]
        shares = [(line, profile.share(block, pace.followed)) for line, block in made]
        weight = 0 if _is_peeled(made, pace.followed, kept) else pace.runs * _typical(shares)
        for index in counted:
            found[index] = weight
    _scale_by_calls(lines, found)
    trips = (paces[position].trips for position in range(len(loops)))
    shown = [replace(loop, trips=count and round(count, 1)) for loop, count in zip(loops, trips, strict=True)]
    return Weights(found, shown)


def lanes_by_line(document: Document, weighed: Weights, lanes: Reach) -> Reach:
    """As a profiler counts them. All of a basic block has the same lanes, and a line may have code in several."""
    runs, at_work = (defaultdict[Source | None, float](float) for _ in range(2))
    lines, weights = document.lines, weighed.lines
    tries = {index: loop.trips for loop in weighed.loops for index in loop._lines}
    for span in control_flow(document).spans.values():
        counted = [index for index in span if weights[index]]
        share = _typical([(lines[index], lanes.get(lines[index].source)) for index in counted])
        if count := next((tries.get(index) for index in counted if is_shared_swap(lines[index])), None):
            share *= (1 + (count - 1) * _RETRYING) / count
        for index in counted:
            runs[lines[index].source] += weights[index]
            at_work[lines[index].source] += weights[index] * share
    return {source: at_work[source] / count for source, count in runs.items() if source in lanes}


def _typical(block: Sequence[tuple[Line, float | None]]) -> float:
    """Most of a basic block's instructions agree; the rest were moved there, or are predicated."""
    known = [(line.instruction, share) for line, share in block if share is not None]
    shares = [share for instruction, share in known if instruction and not instruction.predicate]
    return statistics.median(shares or [share for _, share in known] or [1])


def _is_peeled(
    block: Sequence[tuple[Line, flow.Block]], within: flow.Loop | None, kept: Collection[flow.Loop | None]
) -> bool:
    """Whether it holds left-over trips of an inner loop. Those are counted with that loop's own versions."""
    inner = [
        line.instruction
        for line, origin in block
        if origin.loop and origin.loop in kept and origin.loop.depth > (within.depth if within else 0)
    ]
    return len(inner) > len(block) / 2 and any(each and each.kind in WORK for each in inner)


def _scale_by_calls(lines: Sequence[Line], weights: list[float]) -> None:
    """A function that is not inlined runs once for each call. It is listed after its callers."""
    calls = Counter[str]()
    for function, indices in itertools.groupby(range(len(lines)), lambda index: lines[index].function):
        count = calls.get(f"`({function})", 1)
        for index in indices:
            weights[index] *= count
            if (instruction := lines[index].instruction) and instruction.opcode == "CALL":
                calls[instruction.operands[-1]] += weights[index]  # type: ignore[assignment]


def _paces(
    loops: Sequence[Loop], lines: Sequence[Line], innermost: Mapping[int, int], profile: Profile
) -> dict[int | None, _Pace]:
    """By a loop's position, and under None for the code outside all loops."""
    own = defaultdict[int, list[int]](list)
    for index, position in innermost.items():
        own[position].append(index)
    followed = [_followed_loop(own[position], lines, profile) for position in range(len(loops))]
    assumed, paces = _assumed_trips(loops), dict[int | None, _Pace]({None: _Pace(1)})
    for depth in sorted({loop.depth for loop in loops}):
        versions = defaultdict[flow.Loop, dict[int, tuple[int, float]]](dict)
        for position in (position for position, loop in enumerate(loops) if loop.depth == depth):
            outer, original = paces[loops[position]._parent], followed[position]
            swap = next((lines[index] for index in own[position] if is_shared_swap(lines[index])), None)
            if swap and swap.source in profile.tries and len(own[position]) == len(loops[position]._lines):
                tries = profile.tries[swap.source]
                paces[position] = _Pace(outer.runs * tries, tries, outer.followed)
            elif original is None:
                paces[position] = _Pace(outer.runs * assumed[position], None, outer.followed)
            elif original is outer.followed:  # ptxas makes two loops of one that has two ways back
                paces[position] = outer
            else:
                versions[original][position] = _copies(own[position], lines, original, profile), outer.runs
        for original, each in versions.items():
            paces |= _shared_out(original, each, profile)
    return paces


def _followed_loop(own: Sequence[int], lines: Sequence[Line], profile: Profile) -> flow.Loop | None:
    """The PTX's loop whose jumps it has. Those of inner loops are there too if ptxas has unrolled them whole."""
    jumps = (
        index for index in own if (instruction := lines[index].instruction) and instruction.kind == "control"
    )
    found = [
        block.loop
        for block in map(profile.block_at, jumps)
        if block and block.loop
        if block in block.loop.latches or not block.loop.blocks.issuperset(block.successors)
    ]
    return min(found, key=lambda loop: loop.depth, default=None)


def _copies(own: Sequence[int], lines: Sequence[Line], original: flow.Loop, profile: Profile) -> int:
    """How many of the original's trips one trip makes. Unrolling copies a loop's work, and merges much of the rest.

    A 64-bit integer operation becomes one for each half.
    """
    work, rest = (defaultdict[Statement, Counter[object]](Counter) for _ in range(2))
    for index in own:
        if (
            (block := profile.block_at(index))
            and block.loop is original
            and (made := lines[index].instruction)
        ):
            (work if made.kind in WORK else rest)[profile.origins[index]][made.opcode, made.modifiers] += 1
    counts = [min(each.values()) for each in work.values()]
    halves = (min(each.values()) // (2 if made.mnemonic.size == 8 else 1) for made, each in rest.items())
    return statistics.median_low(counts or [count for count in halves if count] or [1])


def _shared_out(
    original: flow.Loop, versions: Mapping[int, tuple[int, float]], profile: Profile
) -> dict[int | None, _Pace]:
    """Its trips go to the most unrolled version first, and what is left to the remainders.

    Each version comes with its copies, and with the runs of the code around it, by which alike ones share.
    """
    (made, entries), paces = profile.trips(original), dict[int | None, _Pace]()
    left, factors = entries and made / entries, sorted({copies for copies, _ in versions.values()})
    for factor in reversed(factors):
        trips = left / factor if factor == factors[0] else round(left, 1) // factor
        left = max(0, left - trips * factor)
        alike = {position: runs for position, (copies, runs) in versions.items() if copies == factor}
        for position, runs in alike.items():
            share = runs and runs / sum(alike.values())
            shown = None if original in profile.run.unknown else trips
            paces[position] = _Pace(share * entries * trips, shown, original)
    return paces


def _assumed_trips(loops: Sequence[Loop]) -> list[float]:
    """A source loop's iterations go to its longest version first, and what is left to its remainders."""
    versions, trips = defaultdict(list), [0.0] * len(loops)
    for index, loop in enumerate(loops):
        versions[loop._parent, loop.source or index].append(index)
    for indices in versions.values():
        indices.sort(key=lambda index: -loops[index].instructions)
        longest, left = loops[indices[0]], float(ASSUMED_ITERATIONS)
        for index in indices:
            loop = loops[index]
            if loop.instructions >= _ALIKE * longest.instructions:
                left = ASSUMED_ITERATIONS
            elif not (loop.is_remainder and longest.unrolled > loop.unrolled):
                continue
            trips[index] = left // loop.unrolled
            left -= trips[index] * loop.unrolled
    return trips
