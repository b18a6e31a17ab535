"""The arrays whose accesses cost far more than the ideal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from codediff.analysis.accesses import Access, Lanes, merged, total
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, WASTE, WASTED_SHARE
from codediff.analysis.warps.requests import Traffic
from codediff.analysis.warps.sites import Site


class Waste(NamedTuple):
    """An array's loads, or its stores, that cost far more than the ideal."""

    worst: Access  # those of the line that wastes most
    accesses: list[Access]

    def mended(self, execution: Execution) -> dict[Site, Traffic]:
        """The traffic that these accesses would make if they were ideal."""
        return {a._site: execution.run.traffic[a._site].coalesced() for a in self.accesses if a._site}


def wasteful(accesses: Sequence[Access], space: str) -> list[Waste]:
    """By array, however its accesses are spread over the lines. The most wasteful first."""
    own, groups = [access for access in accesses if access.space == space and access.ratio], defaultdict(list)
    for access in own:
        if (access.ratio or 0) >= WASTE:
            groups[access.array or (access._lanes and access._lanes.region), access.store].append(access)
    kept = [group for group in groups.values() if _excess(group) >= WASTED_SHARE * total(own)[0]]
    kept.sort(key=_excess, reverse=True)
    return [
        Waste(max(merged(group), key=lambda line: _excess([line])), group) for group in kept[:MOST_OF_A_KIND]
    ]


def _excess(accesses: Sequence[Access]) -> float:
    cost, ideal = total(accesses)
    return cost - ideal


def lane_step(lanes: Lanes | None) -> int | None:
    """The bytes from one lane's address to the next's, if most neighbours agree."""
    offsets = lanes.offsets if lanes else ()
    steps = Counter(b - a for a, b in pairwise(offsets) if a is not None and b is not None)
    step, count = steps.most_common(1)[0] if steps else (0, 0)
    return abs(step) if step and count > steps.total() / 2 else None
