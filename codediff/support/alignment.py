"""Sequence alignment whose time and memory stay about linear."""

import bisect
from collections.abc import Hashable, Sequence

from rapidfuzz.distance import LCSseq

# An exact alignment needs a bit for each pair of items, so longer inputs go a window at a time.
_WINDOW = 6000


def common_subsequence(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The index pairs of a longest common subsequence; past the window's size, of a long one."""
    numbers: dict[Hashable, int] = {}
    a = [numbers.setdefault(item, len(numbers)) for item in left]
    b = [numbers.setdefault(item, len(numbers)) for item in right]
    pairs: list[tuple[int, int]] = []
    i = j = 0
    while i < len(a) and j < len(b):
        size = _WINDOW if min(len(a) - i, len(b) - j) > _WINDOW // 4 else len(a) + len(b)
        blocks = LCSseq.editops(a[i : i + size], b[j : j + size]).as_matching_blocks()
        found = [(i + block.a + k, j + block.b + k) for block in blocks for k in range(block.size)]
        if i + size >= len(a) and j + size >= len(b):
            return pairs + found
        if len(found) < size // 8:  # little in common here: the longer side probably has an insertion
            if found[:1] == [(i, j)]:  # it starts after this last common run
                pairs += found[: blocks[0].size]
                i, j = i + blocks[0].size, j + blocks[0].size
                continue
            surplus = (len(a) - i) - (len(b) - j)
            if abs(surplus) > size // 2:
                i, j = (i + size // 2, j) if surplus > 0 else (i, j + size // 2)
                continue
        kept = found[: (len(found) + 1) // 2]  # the far half is skewed by the window's edge
        pairs += kept
        i, j = (kept[-1][0] + 1, kept[-1][1] + 1) if len(found) >= size // 8 else (i + size, j + size)
    return pairs


def longest_increasing(values: Sequence[int]) -> list[int]:
    """The positions of a longest strictly increasing subsequence."""
    tails: list[int] = []
    ends: list[int] = []
    before = []
    for position, value in enumerate(values):
        length = bisect.bisect_left(tails, value)
        before.append(ends[length - 1] if length else -1)
        tails[length : length + 1], ends[length : length + 1] = [value], [position]
    chain, position = [], ends[-1] if ends else -1
    while position >= 0:
        chain.append(position)
        position = before[position]
    return chain[::-1]
