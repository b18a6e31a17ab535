"""What a worker answers."""

from dataclasses import dataclass, field

GREETING = b"codediff worker\n"  # whatever Python printed before it is no answer
LargestError = tuple[float, float]  # absolute and relative


@dataclass(frozen=True)
class Setup:
    """The GPU, and how the baseline behaves on it."""

    gpu: str
    driver: str
    time: float  # seconds
    method: str  # how outputs are compared
    warnings: tuple[str, ...] = ()
    unrepeatable: str | None = None  # why outputs cannot be judged
    tolerance: tuple[float, float] = (0.0, 0.0)  # the widest rtol and atol that any array is allowed


@dataclass(frozen=True)
class Outcome:
    """One candidate beside the baseline, on one GPU."""

    ratio: float | None = None  # its time over the baseline's
    fault: str | None = None
    error: LargestError | None = None  # in its results, where a tolerance is in force


@dataclass(frozen=True)
class Samples:
    """Binaries timed in turns. The lists run parallel to the binaries, the baseline first."""

    times: list[list[float]]
    faults: list[str | None]
    compared: list[bool]
    setup: Setup
    errors: list[LargestError | None] = field(default_factory=list)


@dataclass(frozen=True)
class Agreement:
    """Whether a binary left what the user's kernel does, on one input."""

    fault: str | None = None
    is_usable: bool = True  # false if they differ, but the user's kernel also differs from itself


class Fault(Exception):
    """A launch trapped or hung, or the worker died. The worker is gone; the next request starts another."""
