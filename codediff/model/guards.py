"""What must be true of a launch for an edited binary to compute what the original does.

A guard names kernel parameters by their position among the PTX's `.param`s. Its text reads after "only if".
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from codediff.model.geometry import Dim3, Launch, dims_text

Span = tuple[int, int]  # an array's lowest address, and the one past its highest


class LaunchFacts(NamedTuple):
    """One launch, as guards see it."""

    launch: Launch
    values: Sequence[int] | Mapping[int, int]  # each parameter's bytes, read as a signed integer
    spans: Mapping[int, Span]  # for each pointer parameter whose array is known


class Guard(ABC):
    """A saved file holds a guard as its `kind` and its fields in order, so neither may ever change."""

    KINDS: ClassVar[dict[str, type["Guard"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Guard.KINDS[cls.kind] = cls

    @abstractmethod
    def holds(self, facts: LaunchFacts) -> bool: ...

    @abstractmethod
    def __str__(self) -> str: ...

    @property
    def parameters(self) -> tuple[int, ...]:
        """The parameters whose value or span the guard reads."""
        return ()


@dataclass(frozen=True)
class _OnParameter(Guard):
    parameter: int

    @property
    def parameters(self) -> tuple[int, ...]:
        return (self.parameter,)


@dataclass(frozen=True)
class Within(_OnParameter):
    kind = "within"
    low: int
    high: int  # included

    def holds(self, facts: LaunchFacts) -> bool:
        return self.low <= facts.values[self.parameter] <= self.high

    def __str__(self) -> str:
        allowed = self.low if self.low == self.high else f"from {self.low} to {self.high}"
        return f"parameter {self.parameter} is {allowed}"


@dataclass(frozen=True)
class MultipleOf(_OnParameter):
    kind = "multiple_of"
    divisor: int

    def holds(self, facts: LaunchFacts) -> bool:
        return facts.values[self.parameter] % self.divisor == 0

    def __str__(self) -> str:
        return f"parameter {self.parameter} is a multiple of {self.divisor}"


@dataclass(frozen=True)
class SpanAtMost(_OnParameter):
    kind = "span_at_most"
    size: int

    def holds(self, facts: LaunchFacts) -> bool:
        span = facts.spans.get(self.parameter)
        return span is not None and span[1] - span[0] <= self.size

    def __str__(self) -> str:
        return f"the array of parameter {self.parameter} spans at most {self.size} bytes"


@dataclass(frozen=True)
class Disjoint(Guard):
    kind = "disjoint"
    first: int
    second: int

    def holds(self, facts: LaunchFacts) -> bool:
        first, second = facts.spans.get(self.first), facts.spans.get(self.second)
        return (
            first is not None and second is not None and not (first[0] < second[1] and second[0] < first[1])
        )

    @property
    def parameters(self) -> tuple[int, ...]:
        return self.first, self.second

    def __str__(self) -> str:
        return f"the arrays of parameters {self.first} and {self.second} do not overlap"


@dataclass(frozen=True)
class BlockIs(Guard):
    kind = "block_is"
    block: Dim3

    def holds(self, facts: LaunchFacts) -> bool:
        return facts.launch.block == self.block

    def __str__(self) -> str:
        return f"the block is {dims_text(self.block)}"


@dataclass(frozen=True)
class LaunchIs(Guard):
    kind = "launch_is"
    grid: Dim3
    block: Dim3
    shared: int

    def holds(self, facts: LaunchFacts) -> bool:
        return facts.launch == Launch(self.grid, self.block, self.shared)

    def __str__(self) -> str:
        shape = f"the grid is {dims_text(self.grid)} and the block {dims_text(self.block)}"
        return f"{shape}, with {self.shared} bytes of dynamic shared memory"


@dataclass(frozen=True)
class ThreadsAtMost(Guard):
    kind = "threads_at_most"
    threads: int

    def holds(self, facts: LaunchFacts) -> bool:
        return facts.launch.threads <= self.threads

    def __str__(self) -> str:
        return f"a block has at most {self.threads} threads"


@dataclass(frozen=True)
class ThreadsWithin(Guard):
    kind = "threads_within"
    low: int
    high: int  # included

    def holds(self, facts: LaunchFacts) -> bool:
        return self.low <= math.prod(facts.launch.extents) <= self.high

    def __str__(self) -> str:
        return f"the grid has from {self.low} to {self.high} threads"


@dataclass(frozen=True)
class ExtentsAtMost(Guard):
    kind = "extents_at_most"
    extents: Dim3

    def holds(self, facts: LaunchFacts) -> bool:
        return all(own <= most for own, most in zip(facts.launch.extents, self.extents, strict=True))

    def __str__(self) -> str:
        return f"the grid has at most {dims_text(self.extents)} threads"


def equals(parameter: int, value: int) -> Within:
    return Within(parameter, value, value)
