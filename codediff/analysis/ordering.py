"""Which moves change what the code does, though every instruction still reads from the same writers."""

import bisect
import itertools
from collections.abc import Iterator, Set

from codediff.analysis.dataflow import PARTS, are_opposite
from codediff.analysis.matching import NONE, Side

_Merge = tuple[int, list[int]]  # a read's line, and its writers' lines in order
_MAX_CROSSINGS = 512  # an access that passes more than this is called changed, unexamined
_OTHER_ORDER = "It changed places with a barrier, a branch or an access that may overlap."
_OTHER_TURN = "It changed places with another use of the same register."
_OTHER_PATH = "It passed a branch or a label, and so runs under other conditions."


def misplaced(left: Side, right: Side, displaced: Set[int]) -> dict[int, str]:
    """The left lines whose new place matters, each with the reason. `displaced` are those out of order."""
    if not displaced:
        return {}
    merges = list(_merges(left))
    return {
        **dict.fromkeys(_on_other_paths(left, merges), _OTHER_PATH),
        **dict.fromkeys(_out_of_turn(left, merges, displaced), _OTHER_TURN),
        **dict.fromkeys(_past_a_conflict(left, right, displaced), _OTHER_ORDER),
    }


def _past_a_conflict(left: Side, right: Side, displaced: Set[int]) -> Iterator[int]:
    """Accesses, barriers and branches that passed one that they must not pass."""
    earlier: list[int] = []  # the partners of those seen so far, sorted
    for i, flow in enumerate(left.graph.flows):
        if flow.effect and left.partner[i] != NONE:
            position = bisect.bisect(earlier, left.partner[i])
            if len(earlier) - position > _MAX_CROSSINGS and i in displaced:
                yield i
            for j in earlier[position : position + _MAX_CROSSINGS]:
                if _conflict(left, i, other := right.partner[j]):
                    yield i if i in displaced else other
            earlier.insert(position, left.partner[i])


def _conflict(side: Side, i: int, k: int) -> bool:
    first, second = side.graph.flows[i], side.graph.flows[k]
    effects, accesses = (
        {first.effect, second.effect},
        [flow.access for flow in (first, second) if flow.access],
    )
    if effects == {"load"} or effects == {"load", "control"}:
        return False
    if effects & {"fence", "control"}:
        return not any(access.space == "local" for access in accesses)  # no other thread sees it
    if len(accesses) < 2:
        return True
    a, b = accesses
    if a.space != b.space:
        return "generic" in (a.space, b.space)
    if a.base is None or b.base is None:
        return True
    same_base = [side.graph.inputs[i][n] for n in a.base] == [side.graph.inputs[k][n] for n in b.base]
    return not same_base or (a.offset < b.offset + b.size and b.offset < a.offset + a.size)


def _merges(side: Side) -> Iterator[_Merge]:
    """Each read that several writes may reach. Unpaired lines are left out."""
    for reader, row in enumerate(side.graph.inputs):
        for found in row:
            if len(found) > 1 and side.partner[reader] != NONE:
                lines = {value // PARTS for value in found if value >= 0}
                yield reader, sorted(line for line in lines if side.partner[line] != NONE)


def _out_of_turn(side: Side, merges: list[_Merge], displaced: Set[int]) -> Iterator[int]:
    """Where several writes reach a read, the order of them all decides which one it gets."""
    for reader, writers in merges:
        lines = sorted({reader, *writers})
        if not displaced.isdisjoint(lines):
            for first, second in itertools.combinations(lines, 2):
                if side.partner[first] > side.partner[second] and not _exclusive(side, first, second):
                    yield first if first in displaced else second


def _exclusive(side: Side, first: int, second: int) -> bool:
    """Whether they have opposite guards, so that only one of them runs."""
    flows, inputs = side.graph.flows, side.graph.inputs
    return are_opposite(flows[first].guard, flows[second].guard) and inputs[first][0] == inputs[second][0]


def _on_other_paths(side: Side, merges: list[_Merge]) -> Iterator[int]:
    """Where several writes reach a read, so does the block that each of them stands in."""
    forks = [
        line
        for line, flow in enumerate(side.graph.flows)
        if side.partner[line] != NONE and (flow.targets or side.lines[line].role == "label")
    ]
    their_forks = sorted(side.partner[line] for line in forks)
    for line in {writer for _, writers in merges for writer in writers}:
        if bisect.bisect(forks, line) != bisect.bisect(their_forks, side.partner[line]):
            yield line
