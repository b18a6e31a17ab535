"""A loop that fetches the same data again and again, and uses each value that it fetches only once."""

from collections import defaultdict
from collections.abc import Iterator

from codediff.analysis.accesses import Access
from codediff.analysis.execution import Execution
from codediff.analysis.findings.arithmetic.overhead import is_bookkeeping
from codediff.analysis.findings.base import WASTE, Finding, listed, times
from codediff.analysis.findings.remedies import in_language, sharing_edit, with_steps
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.tiles import tiled_product
from codediff.analysis.warps.sites import Site
from codediff.ir.ptx.flow import Loop
from codediff.ir.ptx.values import values_of

_FETCHES = 8  # of each byte by one block, from which it is worth sharing
_GAIN = 1.3
_KEPT_PASSES, _KEPT_INDEXING = (
    0.5,
    0.25,
)  # of the loads' passes through L1, and of the loop's integer instructions


def find(execution: Execution) -> Iterator[Finding]:
    if execution.evidence.ttir or not execution.is_launched:  # Triton stages its own tiles
        return
    by_loop = defaultdict[Loop, dict[Site, Access]](dict)
    for access in execution.accesses:
        site = access._site
        if (
            site
            and access.space == "global"
            and access.ratio
            and not access.store
            and (loop := execution.graph.block_of[site.statement].loop)
        ):
            by_loop[loop][site] = access
    traffic = execution.run.traffic
    loads = max(by_loop.values(), key=lambda sites: sum(traffic[site].requests for site in sites), default={})
    fetched = sum(traffic[site].lanes * (site.size or 0) for site in loads)
    fetches = fetched / max(1, sum(traffic[site].new_bytes for site in loads))
    is_coalesced = all((access.ratio or 0) < WASTE for access in loads.values())  # or that comes first
    if fetches < _FETCHES or not is_coalesced or any(_is_reused(execution, site) for site in loads):
        return
    lines = {access.source for access in loads.values()}
    inside = min(
        (found for found in map(execution.sources_in, execution.loops) if lines <= found),
        key=len,
        default=lines,
    )
    shared = {site: traffic[site]._replace(passes=_KEPT_PASSES * traffic[site].requests) for site in loads}
    tiled = WhatIf.of(execution).traffic(shared)
    tiled = tiled.code(lambda i, source: _KEPT_INDEXING if source in inside and is_bookkeeping(i) else 1)
    if not tiled.gains(_GAIN):
        return
    arrays = listed(
        [f"`{name}`" for name in dict.fromkeys(access.array for access in loads.values()) if name]
        or ["its data"]
    )
    tile = tiled_product(execution)
    yield Finding(
        "no_reuse",
        f"In this loop a block fetches each element of {arrays} about {times(fetches)}, and uses it once each time. "
        "A tile in shared memory, or several results for each thread, would share those loads.",
        next(iter(loads.values())).source,
        sharing_edit(execution, "stage", "coarsen") if tile else sharing_edit(execution, "coarsen"),
        by_hand=with_steps(
            "Let the block load a tile of each array into shared memory together, and loop over that.",
            tile,
            _coarsening(execution, arrays),
        ),
        gain=tiled.gain,
    )


def _is_reused(execution: Execution, load: Site) -> bool:
    """Several results take the value from its register."""
    values = values_of(execution.graph.function)
    return any(len(set(value.readers)) > 1 for value in values.written_by.get(load.statement, ()))


def _coarsening(execution: Execution, arrays: str) -> str:
    variables = in_language(
        execution,
        "four sums",
        numba="four sums, as in `t0 = t1 = t2 = t3 = float32(0)`",
        cpp="four sums, as in `float t[4] = {}`",
    )
    return (
        f"Let each thread work out four neighbouring results in one loop. Keep {variables}, and load what they have in "
        f"common of {arrays} into a variable once. Launch a quarter of the threads along that axis, and test each of "
        "the four against the bounds."
    )
