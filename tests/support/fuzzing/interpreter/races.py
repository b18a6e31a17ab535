"""Finds data races: two threads touch one byte, one of them writes it, and no barrier lies between the two.

Threads that run side by side would hide a missing barrier, so the order in which the accesses happened to run
does not count. Atomic and volatile accesses do not race with each other.
"""

import math

import numpy as np

from tests.support.fuzzing.interpreter.memory import Trap

_READ, _WRITE, _ATOMIC = 1, 2, 4


class RaceDetector:
    def __init__(self, blocks, warps):
        """Each thread's block and warp."""
        self._blocks, self._warps, self._accesses = blocks, warps, []
        self._block_epochs, self._warp_epochs = np.zeros((2, len(blocks)), np.int64)  # barriers passed

    def block_barrier(self, threads):
        self._block_epochs[threads] += 1

    def warp_barrier(self, threads):
        self._warp_epochs[threads] = self._warp_epochs.max() + 1

    def access(self, instruction, offsets, threads):
        if instruction.mnemonic.space != "local":
            epochs = self._block_epochs[threads], self._warp_epochs[threads]
            self._accesses.append((instruction, np.stack([offsets, threads, *epochs])))

    def check(self, is_written):
        """Raises `Trap` for the first race."""
        kept = [(each, rows) for each, rows in self._accesses if _touches(each, rows[0], is_written)]
        if not kept:
            return
        unit = math.gcd(*(instruction.mnemonic.size for instruction, _ in kept))
        pieces = [
            (instruction, rows + np.array([[part], [0], [0], [0]]))
            for instruction, rows in kept
            for part in range(0, instruction.mnemonic.size, unit)
        ]
        offsets, threads, block_epochs, warp_epochs = np.hstack([rows for _, rows in pieces])
        sources = np.repeat(np.arange(len(pieces)), [rows.shape[1] for _, rows in pieces])
        kinds = np.array([_kind(instruction) for instruction, _ in pieces])[sources]
        blocks, warps = self._blocks[threads], self._warps[threads]
        for name, parties, unordered in (
            ("blocks", blocks, (offsets,)),
            ("warps", warps, (offsets, blocks, block_epochs)),
            ("threads of a warp", threads, (offsets, warps, block_epochs, warp_epochs)),
        ):
            if len(racing := _conflict(np.stack(unordered), parties, kinds)):
                texts = dict.fromkeys(" ".join(pieces[at][0].text.split()) for at in sources[racing])
                raise Trap(f"a race between {name} in {' '.join(texts)}")


def _touches(instruction, offsets, is_written):
    return is_written[offsets[:, None] + np.arange(instruction.mnemonic.size)].any()


def _kind(instruction):
    if instruction.opcode in ("atom", "red") or "orders" in instruction.effects:
        return _ATOMIC
    return _WRITE if instruction.opcode == "st" else _READ


def _conflict(keys, parties, kinds):
    """The first group of accesses with equal keys that are by several parties, and neither all reads nor all atomic."""
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
    is_shared = np.minimum.reduceat(parties[order], starts) != np.maximum.reduceat(parties[order], starts)
    is_mixed = ~np.isin(np.bitwise_or.reduceat(kinds[order], starts), (_READ, _ATOMIC))
    ends = (*starts[1:], len(order))
    return next((order[starts[at] : ends[at]] for at in np.flatnonzero(is_shared & is_mixed)), ())
