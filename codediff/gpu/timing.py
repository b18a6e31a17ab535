"""From samples to a verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

SAME_WITHIN = 0.005  # two loads of one binary can differ by nearly this much
SAME_WITHIN_SECONDS = 1e-7  # three ticks of the GPU's timer
_Z = 2.576  # for 99%


@dataclass(frozen=True)
class Speedup:
    """The first kernel's time over the second's, from launches that took turns."""

    times: tuple[float, float]  # medians, in seconds
    estimate: float
    interval: tuple[float, float]  # 99% confidence
    samples: int

    @property
    def verdict(self) -> str:
        """About the second kernel. It differs only if the whole interval is beyond the noise floor."""
        floor = 1 + max(SAME_WITHIN, SAME_WITHIN_SECONDS / min(self.times))
        return "faster" if self.interval[0] > floor else "slower" if self.interval[1] < 1 / floor else "same"


def speedup(first: Sequence[float], second: Sequence[float]) -> Speedup:
    """Ratios are taken round by round, so that a drifting clock cancels."""
    ratios = [a / b for a, b in zip(first, second, strict=True)]
    times = statistics.median(first), statistics.median(second)
    return Speedup(times, statistics.median(ratios), median_interval(ratios), len(ratios))


def undisturbed(least: float) -> float:
    """The most that a kernel takes with the GPU to itself, given the least that it has taken."""
    return 1.25 * least + 2e-5


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The median's confidence interval by ranks, which assumes nothing about the noise but independence."""
    ordered = sorted(values)
    rank = max(0, math.floor((len(ordered) - _Z * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[rank], ordered[-1 - rank]


def noise(values: Sequence[float]) -> float:
    """Half the width of the median's interval, relative to it."""
    low, high = median_interval(values)
    return (high - low) / (high + low)
