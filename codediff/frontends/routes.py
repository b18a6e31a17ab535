"""Where the launches of one compiled kernel go, and how many went each way."""

import collections
import sys
from collections.abc import Sequence
from typing import Any

from codediff.frontends.launching import Tuned

_MOST_REASONS = 8


class Route:
    """`tuned` may be replaced while other threads launch, as when a winner is added."""

    is_sampled = False  # whether the watcher must see each launch that is not a quick one

    def __init__(self, tuned: Tuned | None = None, obstacle: str = "") -> None:
        self.tuned, self.obstacle = tuned, obstacle  # the obstacle is why there are no tuned binaries
        self.served = self.quick = 0
        self.quick_limit = sys.maxsize  # at this count of quick launches, the next must pass the watcher
        self.reasons = collections.defaultdict[str, int](int)  # why the others were not served

    def serve(self, config: Any, args: Sequence[Any]) -> bool:
        """Launch a tuned binary if one fits, for a compiler that has nothing left to do after a launch."""
        reason = self.tuned.attempt(config, args, {}) if self.tuned else self.obstacle
        self.count(reason)
        return reason is None

    def count(self, reason: str | None, quick: bool = False) -> None:
        """Python switches threads only at calls and loops, so the sums need no lock."""
        self.quick += quick
        if reason is None:
            self.served += 1
        elif reason in self.reasons or len(self.reasons) < _MOST_REASONS:
            self.reasons[reason] += 1
        else:
            self.reasons["Other reasons."] += 1
