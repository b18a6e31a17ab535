"""Counts what each request of the sampled warps costs the caches, the banks and the atomic units."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.warps import traffic
from codediff.analysis.warps.memory import Region
from codediff.analysis.warps.sample import Sample
from codediff.analysis.warps.sites import Site

_SLOT_BITS = 18  # of the hash table that stands for the blocks' L1 caches
_LOOKUPS = 4  # the lines that L1 finds in one pass
SLICE = 512  # consecutive bytes that one slice of L2 holds
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # for Fibonacci hashing


class Traffic(NamedTuple):
    """The sums over the requests that the average warp makes at one site."""

    requests: float
    lanes: float
    cost: float  # sectors of global memory, passes through shared memory, or addresses of constant memory
    ideal: float
    lines: float = 0  # of the cache
    passes: float = 0  # through L1, whose banks are those of shared memory
    collisions: float = 0  # the most lanes of an atomic that have one address
    turns: float = 0  # the same for each sector, summed
    # The rest count only what no warp of the block had touched before.
    new_sectors: float = 0
    new_bytes: float = 0
    misses: float = 0  # requests with a new sector

    def scaled(self, factor: float) -> "Traffic":
        return Traffic(*(factor * count for count in self))

    def coalesced(self) -> "Traffic":
        """If each request cost only the ideal."""
        lines = max(self.requests, self.ideal * traffic.SECTOR / traffic.LINE)
        sectors = min(self.new_sectors, self.new_bytes / traffic.SECTOR)
        return self._replace(cost=self.ideal, lines=lines, passes=lines, new_sectors=sectors)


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
        self._updated: dict[Region | None, list[Any]] = defaultdict(list)

    def count(self, site: Site, region: Region | None, addresses: Any, active: Any) -> Any:
        """A row for each field of `Traffic`, with a column for each warp."""
        size, space = site.size or 1, region.space if region else site.space
        lanes = active.sum(axis=1)
        found = {"requests": lanes > 0, "lanes": lanes}
        if site.is_atomic:
            found["collisions"], found["turns"] = traffic.collisions(addresses, active)
        if space == "shared":
            found["cost"], found["ideal"] = traffic.passes(
                addresses, active, size, site.store, site.is_atomic
            )
        elif space == "const":
            found["cost"], found["ideal"] = traffic.distinct(addresses, active)[1].sum(axis=1), lanes > 0
        else:
            # The compiler narrows a load whose upper bytes are not used, and no layout could save those.
            width = max(size, region.element if region else 0)
            found["cost"], found["ideal"], found["lines"] = traffic.sectors(addresses, active, width)
            found["passes"] = found["lines"]
            if found["lines"].max() > 1:
                in_banks, _ = traffic.passes(addresses, active, size, site.store)
                found["passes"] = np.clip(in_banks, found["lines"] / _LOOKUPS, found["lines"])
            found["new_sectors"] = self._first_touches(addresses // traffic.SECTOR, active, site.store)
            found["new_bytes"] = size * self._first_touches(addresses, active, 2 + site.store)
            found["misses"] = found["new_sectors"] > 0
            if site.is_atomic:
                warps, _ = np.nonzero(active)
                self._updated[region].append(
                    np.stack([addresses[active] // SLICE, self._blocks[warps, 0].astype(int)])
                )
        self._keep_costliest(site, region, addresses, active, found["cost"] + found.get("collisions", 0))
        return np.array([found.get(name, 0 * lanes) for name in Traffic._fields], float)

    def hottest_shares(self) -> dict[Region | None, float]:
        """For each global array, the share of the whole grid's atomics that go to its busiest slice of L2."""
        shares, count = {}, int(self._blocks[-1, 0]) + 1
        for region, updates in self._updated.items():
            slices, blocks = np.concatenate(updates, axis=1)
            _, places, counts = np.unique(slices, return_inverse=True, return_counts=True)
            visitors = np.bincount(np.unique(places * count + blocks) // count)
            # A slice that only one sampled block updates is that block's own, and no other block waits for it.
            others = len(np.unique(blocks)) - 1
            reach = (visitors - 1) / others if others else 1
            shares[region] = float((counts * reach).max() / len(slices))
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
