"""Counts what each request of the sampled warps costs the caches, the banks and the atomic units."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.warps import traffic
from codediff.analysis.warps.memory import Region
from codediff.analysis.warps.sample import Sample
from codediff.analysis.warps.sites import Site

_SLOT_BITS = 18  # of the hash table that stands for the blocks' L1 caches
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # for Fibonacci hashing


class Traffic(NamedTuple):
    """The sums over the requests that the average warp makes at one site."""

    requests: float
    lanes: float
    cost: float  # sectors of global memory, passes through shared memory, or addresses of constant memory
    ideal: float
    lines: float = 0  # L1 looks up one cache line at a time
    collisions: float = 0  # the most lanes of an atomic that have one address
    # The rest count only what no warp of the block had touched before.
    new_sectors: float = 0
    new_bytes: float = 0
    misses: float = 0  # requests with a new sector


FIRST_TOUCHES = slice(Traffic._fields.index("new_sectors"), None)


class Request(NamedTuple):
    region: Region | None
    addresses: tuple[int | None, ...]  # by lane
    cost: int


class Requests:
    def __init__(self, sample: Sample) -> None:
        self.costliest: dict[Site, Request] = {}
        self._blocks = sample.blocks.astype(np.uint64)[:, None]
        self._touched = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._updated: dict[Site, list[Any]] = defaultdict(list)

    def count(self, site: Site, region: Region | None, addresses: Any, active: Any) -> Any:
        """A row for each field of `Traffic`, with a column for each warp."""
        size, space = site.size or 1, region.space if region else site.space
        rows = np.zeros((len(Traffic._fields), len(active)))
        lanes = active.sum(axis=1)
        rows[0], rows[1] = lanes > 0, lanes
        if site.is_atomic:
            rows[5] = traffic.collisions(addresses, active)
        if space == "shared":
            rows[2:4] = traffic.passes(addresses, active, size, site.store, site.is_atomic)
        elif space == "const":
            rows[2:4] = traffic.distinct(addresses, active)[1].sum(axis=1), rows[0]
        else:
            # The compiler narrows a load whose upper bytes are not used, and no layout could save those.
            rows[2:5] = traffic.sectors(addresses, active, max(size, region.element if region else 0))
            new = self._first_touches(addresses // traffic.SECTOR, active, site.store)
            fresh = self._first_touches(addresses, active, 2 + site.store)
            rows[FIRST_TOUCHES] = new, size * fresh, new > 0
            if site.is_atomic:
                warps, _ = np.nonzero(active)
                self._updated[site].append((addresses[active] // traffic.LINE, self._blocks[warps, 0]))
        self._keep_costliest(site, region, addresses, active, rows[5 if site.is_atomic else 2] + rows[2])
        return rows

    def hottest_shares(self) -> dict[Site, float]:
        """For each global atomic, the share of its updates that go to the cache line that blocks contend for most."""
        shares = {}
        for site, updates in self._updated.items():
            lines, blocks = map(np.concatenate, zip(*updates, strict=True))
            _, first, inverse, counts = np.unique(lines, True, True, True)
            is_contended = np.bincount(inverse, blocks != blocks[first][inverse]) > 0
            shares[site] = float(counts[is_contended | ~self._blocks.any()].max(initial=0) / len(lines))
        return shares

    def _first_touches(self, units: Any, active: Any, kind: int) -> Any:
        """How many of each warp's sectors or elements are new to its block."""
        warps, _ = np.nonzero(active)
        keys = (units.astype(np.uint64) << 10 | self._blocks << 2 | np.uint64(kind))[active] * _GOLDEN
        slots = (keys ^ keys >> 29) * _GOLDEN >> 64 - _SLOT_BITS
        is_new = self._touched[slots] != keys
        keys, slots, warps = keys[is_new], slots[is_new], warps[is_new]
        # Of the lanes that share a slot, only the one that writes last finds its own number there.
        numbers = np.arange(len(slots), dtype=np.uint64)
        self._touched[slots] = numbers
        is_first = self._touched[slots] == numbers
        self._touched[slots] = keys
        return np.bincount(warps[is_first], minlength=len(active))

    def _keep_costliest(
        self, site: Site, region: Region | None, addresses: Any, active: Any, costs: Any
    ) -> None:
        worst, known = int(costs.argmax()), self.costliest.get(site)
        if known is None or costs[worst] > known.cost:
            by_lane = zip(addresses[worst].tolist(), active[worst].tolist(), strict=True)
            self.costliest[site] = Request(
                region, tuple(at if is_on else None for at, is_on in by_lane), int(costs[worst])
            )
