"""What each access to global, shared or constant memory costs a warp, under a launch."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codediff.analysis.warps.memory import Region
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sites import Site
from codediff.ir.ptx.statements import Statement
from codediff.model.code import Source

_ASSIGNED = re.compile(r"(\w+)\s*(?:\[[^=]*\])+\s*[-+*/|&^]?=(?!=)")
_ROW = 128  # offsets count from a multiple of this, so that they keep their sectors and banks


class Lanes(NamedTuple):
    """One request of one warp."""

    space: str
    size: int  # bytes for each lane
    offsets: tuple[int | None, ...]  # in bytes, from about the array's start; None for a lane that is idle
    region: Region | None = None


@dataclass(frozen=True)
class Access:
    """One load, store or atomic. What the launch and the arguments do not tell is None."""

    source: Source | None
    space: str  # global, shared or constant; generic where the address does not tell
    store: bool
    bits: int | None  # for each lane; None for a bulk copy or a matrix fragment
    ratio: float | None = None  # `cost` over `ideal`
    array: str | None = None
    requests: float | None = None  # that the average warp makes
    cost: float | None = None  # sectors or passes a request
    ideal: float | None = None
    collisions: float | None = None  # of an atomic: the most lanes of a request that have one address
    _lanes: Lanes | None = field(default=None, repr=False, compare=False)  # its costliest request
    _site: Site | None = field(default=None, repr=False, compare=False)


def accesses_of(
    sites: Sequence[Site], run: Run, source_of: Callable[[Statement], Source | None]
) -> list[Access]:
    """Copies that unrolling made, and that were not followed, are left out where another copy was."""
    # PTX has no name for a shared array, but the lines of its stores do.
    names: dict[Region | None, str] = {}
    for site, known in run.costliest.items():
        source = source_of(site.statement)
        if site.store and source and len(targets := _ASSIGNED.findall(source.text)) == 1:
            names.setdefault(known.region, targets[0])
    followed = {(source_of(site.statement), site.store) for site in run.costliest}
    accesses = []
    for site in sites:
        source, bits, request = (
            source_of(site.statement),
            site.size and 8 * site.size,
            run.costliest.get(site),
        )
        region = request.region if request else None
        space = region.space if region else site.space
        space = "constant" if space == "const" else space
        if space not in ("global", "shared", "constant", "generic"):
            continue
        if request and site.size and space != "generic" and site not in run.unknown:
            requests, _, cost, ideal, *_ = traffic = run.traffic[site]
            start = region.start // _ROW * _ROW if region else 0
            lanes = Lanes(
                space, site.size, tuple(a if a is None else a - start for a in request.addresses), region
            )
            array = region.name or names.get(region) if region else None
            figures = (cost / ideal, array, requests, cost / requests, ideal / requests)
            met = traffic.collisions / requests if site.is_atomic else None
            accesses.append(Access(source, space, site.store, bits, *figures, met, lanes, site))
        elif site in run.unknown or (source, site.store) not in followed:
            accesses.append(Access(source, space, site.store, bits, _site=site))
    return accesses


def merged(accesses: Iterable[Access]) -> list[Access]:
    """One for all of a line's like accesses to an array, weighted by their requests."""
    groups = defaultdict(list)
    for access in accesses:
        groups[access.source, access.space, access.store, access.bits, access.array, not access.ratio].append(
            access
        )
    return [_sum(group) for group in groups.values()]


def total(accesses: Iterable[Access]) -> tuple[float, float]:
    """The average warp's sectors or passes in these, and the fewest that could do."""
    known = [
        (a.requests * a.cost, a.requests * a.ideal) for a in accesses if a.requests and a.cost and a.ideal
    ]
    return sum(cost for cost, _ in known), sum(ideal for _, ideal in known)


def _sum(group: list[Access]) -> Access:
    worst = max(group, key=lambda access: access.ratio or 0)
    if worst.ratio is None:
        return worst
    requests, (cost, ideal) = sum(access.requests or 0 for access in group), total(group)
    return replace(worst, ratio=cost / ideal, requests=requests, cost=cost / requests, ideal=ideal / requests)
