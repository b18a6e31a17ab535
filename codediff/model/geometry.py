"""The shape of a launch, and another shape for the same threads."""

import math
from dataclasses import dataclass

Dim3 = tuple[int, int, int]
MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Launch:
    """A launch shape in three dimensions."""

    grid: Dim3
    block: Dim3
    shared: int = 0  # dynamic shared memory, in bytes

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def warps(self) -> int:
        """In the whole grid."""
        return math.prod(self.grid) * -(-self.threads // 32)

    @property
    def extents(self) -> Dim3:
        """All its threads along each axis."""
        x, y, z = (blocks * threads for blocks, threads in zip(self.grid, self.block, strict=True))
        return x, y, z


@dataclass(frozen=True)
class Reshape:
    """Runs a launch's threads in other blocks.

    The kernel takes the asked launch's `extents` as three more 32-bit parameters, and ends the threads past them.
    """

    block: Dim3
    axes: Dim3 = (0, 1, 2)  # which of the asked launch's axes lies along x, y and z

    def launch(self, asked: Launch) -> Launch:
        extents = asked.extents
        x, y, z = (-(-extents[axis] // size) for axis, size in zip(self.axes, self.block, strict=True))
        return Launch((x, y, z), self.block, asked.shared)

    def parameters(self, asked: Launch) -> tuple[bytes, ...]:
        return tuple(extent.to_bytes(4, "little") for extent in asked.extents)

    def fits(self, asked: Launch) -> bool:
        """Both launches are legal, so one that the driver would refuse is still refused."""
        grids = asked.grid + self.launch(asked).grid
        return max(asked.extents) < 2**31 and all(
            n <= most for n, most in zip(grids, MAX_GRID * 2, strict=True)
        )


def dims_text(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))


def is_legal_block(block: Dim3) -> bool:
    return min(block) >= 1 and math.prod(block) <= 1024 and block[2] <= 64
