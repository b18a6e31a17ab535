"""What one request of a warp costs: sectors of global memory, or passes through shared memory's banks.

The rules are those that Nsight Compute counts by. Arrays have a row for each warp and a column for each lane.
"""

from typing import Any

import numpy as np

from codediff.analysis.occupancy import WARP

SECTOR = 32  # bytes
LINE = 128  # bytes of a cache line
BANKS = 32
BANK_WIDTH = 4  # bytes
_IDLE = -1


def sectors(addresses: Any, active: Any, size: int) -> tuple[Any, Any, Any]:
    """The sectors that each warp touches, the fewest that could do, and the cache lines that they lie in."""
    ordered, is_new = distinct(addresses // SECTOR, active)
    touched, lines = is_new.sum(axis=1), _starts(ordered // (LINE // SECTOR)).sum(axis=1)
    return touched, np.minimum(touched, -(-active.sum(axis=1) * size // SECTOR)), lines


def collisions(addresses: Any, active: Any) -> tuple[Any, Any]:
    """The most lanes of each warp that have one address; and that figure for each sector, summed."""
    ordered, is_new = distinct(addresses, active)
    lane = np.arange(WARP)
    run_start = np.maximum.accumulate(np.where(is_new, lane, 0), axis=1)
    alike = np.where(ordered != _IDLE, lane - run_start + 1, 0)
    starts = np.flatnonzero(_starts(ordered // SECTOR))
    by_sector = np.maximum.reduceat(alike.ravel(), starts)
    return alike.max(axis=1), np.bincount(starts // WARP, by_sector, len(alike))


def passes(
    addresses: Any, active: Any, size: int, store: bool = False, is_atomic: bool = False
) -> tuple[Any, Any]:
    """The passes that each warp takes, and the fewest that could do.

    Lanes that use one word share it, except in an atomic. Wide accesses go by half or quarter warps. A load
    goes by groups of twice that size if neighbouring lanes pair up and that brings no conflict.
    """
    groups = max(1, size // BANK_WIDTH)
    found = _in_groups(addresses, active, size, groups, is_atomic)
    if groups > 1 and not store and (pairs := _pair_up(addresses, active)).any():
        paired = _in_groups(addresses, active, size, groups // 2, is_atomic)
        found = np.where(pairs & (paired[0] == paired[1]), paired, found)
    return found[0], found[1]


def _in_groups(addresses: Any, active: Any, size: int, groups: int, is_atomic: bool) -> Any:
    width = max(size, BANK_WIDTH)
    shape, slots = (-1, WARP // groups), BANKS * BANK_WIDTH // width
    words, counts = (addresses // width).reshape(shape), active.reshape(shape)
    if not is_atomic:
        words, counts = distinct(words, counts)
    cells = np.arange(len(words))[:, None] * slots + words % slots
    deepest = np.bincount(cells[counts], minlength=len(words) * slots).reshape(-1, groups, slots).max(axis=2)
    return np.stack([deepest.sum(axis=1), (deepest > 0).sum(axis=1)])


def _pair_up(addresses: Any, active: Any) -> Any:
    def with_lane(partner: Any) -> Any:
        return ((addresses == addresses[:, partner]) | ~active | ~active[:, partner]).all(axis=1)

    return with_lane(np.arange(WARP) ^ 1) | with_lane(np.arange(WARP) ^ 2)


def distinct(values: Any, active: Any) -> tuple[Any, Any]:
    """Each row sorted, and which of its entries is the first of its value."""
    ordered = np.sort(np.where(active, values, _IDLE), axis=1)
    return ordered, _starts(ordered)


def _starts(ordered: Any) -> Any:
    is_new = ordered != _IDLE
    is_new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return is_new
