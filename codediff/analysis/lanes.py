"""What the followed warps tell of the lanes at work on each source line."""

from collections import defaultdict

from codediff.analysis.occupancy import WARP
from codediff.analysis.ptx_listing import PtxListing
from codediff.analysis.warps.running import Run
from codediff.ir.ptx.flow import Graph
from codediff.model.code import Source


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
