"""What the followed warps tell of the source's loops and lines: how often they run, and with how many lanes."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from codediff.analysis.loops import loops_of
from codediff.analysis.occupancy import WARP
from codediff.analysis.ptx_listing import PtxListing
from codediff.analysis.warps.running import Run, Trips
from codediff.analysis.weights import FollowedLoop, Profile, Reach, key_of, outlines
from codediff.ir.ptx.flow import Block, Graph
from codediff.model.code import Source


def profile_of(run: Run, graph: Graph, listing: PtxListing, tries: Reach) -> Profile:
    assert listing.document is not None
    shown, loops = loops_of(listing.document), defaultdict(list)
    listed = {index: at for at, loop in enumerate(shown) for index in loop._lines}
    shapes = outlines(shown, listing.lines)
    for loop in sorted(graph.loops, key=lambda loop: loop.header.number):
        first = next(statement for block in loop.own for statement in block.instructions)
        if not listing.is_slow_path(first) and (at := listed.get(listing.index_of(first) or -1)) is not None:
            trips, is_known = run.trips.get(loop, Trips(0, 0)), loop not in run.unknown
            reach = _reach(run, listing, loop.own, trips.made)
            loops[key_of(shown[at])].append(FollowedLoop(shown[at], *trips, is_known, reach, shapes[at]))
    outside = (block for block in graph.order if block.loop is None)
    return Profile(loops, _reach(run, listing, outside, 1), tries)


def active_lanes(run: Run, graph: Graph, listing: PtxListing) -> dict[Source | None, float]:
    """The share of a warp's lanes at work on each line, unless that hangs on a branch that is not decided."""
    doubtful = {way for block in run.undecided for way in block.successors if not way.predecessors[1:]}
    open_ended = {block.loop for block in run.undecided} & run.unknown
    warps, lanes, doubts = (defaultdict[Source | None, float](float) for _ in range(3))
    for block in graph.order:
        if block.dominator in doubtful or block.loop in open_ended:
            doubtful.add(block)
        if visits := run.visits.get(block):
            for source in map(listing.source_of, block.instructions):
                warps[source] += visits.warps
                lanes[source] += visits.lanes
                doubts[source] += visits.warps * (block in doubtful)
    return {
        source: lanes[source] / count / WARP for source, count in warps.items() if doubts[source] < count / 2
    }


def packing(run: Run, listing: PtxListing) -> dict[Source | None, float]:
    """The share of the warps that run each line which would do, if a block's lanes at work were neighbours."""
    warps, packed = (defaultdict[Source | None, float](float) for _ in range(2))
    for block, visits in run.visits.items():
        for source in map(listing.source_of, block.instructions):
            warps[source] += visits.warps
            packed[source] += visits.packed
    return {source: packed[source] / count for source, count in warps.items()}


def _reach(run: Run, listing: PtxListing, blocks: Iterable[Block], passes: float) -> Reach:
    counts = defaultdict(list)
    for block in blocks if passes else ():
        for statement in itertools.filterfalse(listing.is_slow_path, block.instructions):
            counts[listing.source_of(statement)].append(run.visits[block].warps if block in run.visits else 0)
    return {source: sum(own) / len(own) / passes for source, own in counts.items()}
