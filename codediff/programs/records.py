"""What a capture holds."""

from collections.abc import Callable
from dataclasses import dataclass, field

from codediff.frontends.interception import Direction
from codediff.model.code import Source
from codediff.model.job import Call


@dataclass(frozen=True)
class CapturedKernel:
    """All launches of one kernel with one signature. It is a target, with the arguments of a typical launch."""

    name: str
    signature: str
    launches: int
    time: float | None  # seconds on the GPU, for all of them
    source: Source | None  # the host line of the first
    _call: Call | Callable[[], Call] = field(repr=False, compare=False)
    share: float | None = None  # of all the kernels' time, that of the others included


@dataclass(frozen=True)
class OtherKernel:
    """All launches of a kernel that codediff cannot compile, such as one of cuBLAS's or PyTorch's own."""

    name: str
    launches: int
    time: float  # seconds on the GPU, for all of them
    share: float = 0.0  # of all the kernels' time


@dataclass(frozen=True)
class Transfer:
    """A copy between host and device. After the first thousand, one entry sums a line's `count` copies."""

    direction: Direction
    bytes: int
    pinned: bool
    time: float | None  # seconds
    source: Source | None  # None for the sum of those that passed no hook
    count: int = 1
    hidden: bool = False  # made by a launch, for an array that is on the host

    @property
    def bandwidth(self) -> float | None:
        """Bytes a second."""
        return self.bytes / self.time if self.time else None
