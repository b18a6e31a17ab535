"""The shape of a launch, and the mappings from the launch that a user asks for to the one that a binary needs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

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
        """The warps in the whole grid."""
        return math.prod(self.grid) * -(-self.threads // 32)

    @property
    def extents(self) -> Dim3:
        """The number of the launch's threads along each axis."""
        x, y, z = (blocks * threads for blocks, threads in zip(self.grid, self.block, strict=True))
        return x, y, z


class LaunchMapping(ABC):
    """How an edited kernel is launched so that it does the work of the asked launch.

    A saved file holds each of its `steps` as its `kind` and its fields in order, so neither may ever change.
    """

    KINDS: ClassVar[dict[str, type["LaunchMapping"]]] = {}
    kind: ClassVar[str]
    block: Dim3  # of the real launch

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            LaunchMapping.KINDS[cls.kind] = cls

    @abstractmethod
    def launch(self, asked: Launch) -> Launch: ...

    @abstractmethod
    def parameters(self, asked: Launch) -> tuple[bytes, ...]:
        """The parameters that follow the caller's own."""

    def fits(self, asked: Launch) -> bool:
        """Whether both launches are legal, so that one that the driver would refuse is still refused."""
        grids = asked.grid + self.launch(asked).grid
        return max(asked.extents) < 2**31 and all(
            n <= most for n, most in zip(grids, MAX_GRID * 2, strict=True)
        )

    def work(self, block: Dim3) -> float:
        """How many threads of a launch with this block one real thread runs side by side."""
        return 1

    @property
    def steps(self) -> tuple["LaunchMapping", ...]:
        return (self,)


@dataclass(frozen=True)
class Reshape(LaunchMapping):
    """Runs a launch's threads in other blocks.

    The kernel takes the asked launch's `extents` as three more 32-bit parameters, and ends the threads past them.
    """

    kind = "reshape"
    block: Dim3
    axes: Dim3 = (0, 1, 2)  # which of the asked launch's axes lies along x, y and z

    def launch(self, asked: Launch) -> Launch:
        extents = asked.extents
        x, y, z = (-(-extents[axis] // size) for axis, size in zip(self.axes, self.block, strict=True))
        return Launch((x, y, z), self.block, asked.shared)

    def parameters(self, asked: Launch) -> tuple[bytes, ...]:
        return _words(asked.extents)


@dataclass(frozen=True)
class Regrid(LaunchMapping):
    """Along each axis, runs `split` blocks for each one asked for, or one for `merged` of them, and at most `most`.

    The kernel takes the asked grid as three more 32-bit parameters.
    """

    kind = "regrid"
    block: Dim3
    merged: Dim3 = (1, 1, 1)
    split: Dim3 = (1, 1, 1)
    most: Dim3 | None = None

    def launch(self, asked: Launch) -> Launch:
        grid = [
            -(-n * split // merged)
            for n, split, merged in zip(asked.grid, self.split, self.merged, strict=True)
        ]
        x, y, z = map(min, grid, self.most or grid)
        return Launch((x, y, z), self.block, asked.shared)

    def parameters(self, asked: Launch) -> tuple[bytes, ...]:
        return _words(asked.grid)

    def work(self, block: Dim3) -> float:
        return math.prod(block + self.merged) / math.prod(self.block + self.split)

    def fits(self, asked: Launch) -> bool:
        return max(asked.grid) < 2**30 and super().fits(
            asked
        )  # so that an index past the last block fits too


@dataclass(frozen=True)
class _Chain(LaunchMapping):
    """The second edit took the launch that the first one needs for the asked one."""

    first: LaunchMapping
    second: LaunchMapping
    block: Dim3

    def launch(self, asked: Launch) -> Launch:
        return self.second.launch(self.first.launch(asked))

    def parameters(self, asked: Launch) -> tuple[bytes, ...]:
        return self.first.parameters(asked) + self.second.parameters(self.first.launch(asked))

    def fits(self, asked: Launch) -> bool:
        return self.first.fits(asked) and self.second.fits(self.first.launch(asked))

    def work(self, block: Dim3) -> float:
        return self.first.work(block) * self.second.work(self.first.block)

    @property
    def steps(self) -> tuple[LaunchMapping, ...]:
        return self.first.steps + self.second.steps


def chained(*mappings: LaunchMapping | None) -> LaunchMapping | None:
    """One mapping that does these in turn; None if there are none."""
    whole = None
    for mapping in filter(None, mappings):
        whole = _Chain(whole, mapping, mapping.block) if whole else mapping
    return whole


def _words(numbers: Dim3) -> tuple[bytes, ...]:
    return tuple(number.to_bytes(4, "little") for number in numbers)


def dims_text(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))


def is_legal_block(block: Dim3) -> bool:
    return min(block) >= 1 and math.prod(block) <= 1024 and block[2] <= 64
