"""What the followed blocks have put into their shared memory, for the addresses and branches that depend on it."""

from typing import Any

import numpy as np

from codediff.analysis.occupancy import WARP
from codediff.analysis.warps.sample import Mask, Sample
from codediff.ir.ptx.arithmetic import Bits

_MOST_BYTES = 2**18  # of one array; more than any GPU gives a block
_UNKNOWN = -1


class SharedArray:
    """A copy of one array for each block, with an element for each byte."""

    def __init__(self, sample: Sample, start: int) -> None:
        self._blocks, self._start = sample.blocks.repeat(WARP), start
        self._bytes = np.full((self._blocks[-1] + 1, 0), _UNKNOWN, np.int16)

    def store(self, addresses: Bits, active: Mask, size: int, rows: Any = None) -> None:
        """`rows` has the bytes of each lane. Without it, they are not known."""
        if places := self._places(addresses, active, size):
            self._bytes[places] = _UNKNOWN if rows is None else rows[active]

    def load(self, addresses: Bits, active: Mask, size: int) -> Any:
        """A row of bytes for each active lane; None unless all are known."""
        places = self._places(addresses, active, size)
        return found if places and ((found := self._bytes[places]) != _UNKNOWN).all() else None

    def _places(self, addresses: Bits, active: Mask, size: int) -> tuple[Any, Any] | None:
        offsets = (addresses[active] % 2**32).view(np.int64) - self._start
        if not offsets.size or offsets.min() < 0 or (end := offsets.max() + size) > _MOST_BYTES:
            return None
        if (missing := end - self._bytes.shape[1]) > 0:
            self._bytes = np.pad(self._bytes, ((0, 0), (0, missing)), constant_values=_UNKNOWN)
        return self._blocks[active, None], offsets[:, None] + np.arange(size)
