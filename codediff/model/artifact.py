"""What a recipe becomes: a binary, how to launch it, and when it may be launched."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from codediff.model.geometry import Launch, LaunchMapping
from codediff.model.guards import Guard, LaunchFacts, ThreadsWithin

_GROWTH_WHILE_SPREAD = 4


class Relaunch(NamedTuple):
    """A binary built with other constants serves one launch, and needs another in its place."""

    asked: Launch
    instead: Launch


@dataclass(frozen=True)
class Artifact:
    cubin: bytes = field(repr=False)
    entry: str
    arch: str
    guards: tuple[Guard, ...] = ()
    relaunch: Relaunch | None = None
    reshape: LaunchMapping | None = None

    def objection(self, facts: LaunchFacts) -> str | None:
        """What would have to be true for it to serve this launch; None if it does."""
        if self.relaunch:
            if facts.launch != self.relaunch.asked:
                return "the launch is the one that was tuned"
            facts = facts._replace(launch=self.relaunch.instead)
        if self.reshape and not self.reshape.fits(facts.launch):
            return "the grid is small enough for other blocks"
        return next((str(guard) for guard in self.guards if not guard.holds(facts)), None)

    def launched_as(self, asked: Launch) -> tuple[Launch, tuple[bytes, ...]]:
        """The real launch for one that it serves, and the parameters that follow the caller's own."""
        asked = self.relaunch.instead if self.relaunch else asked
        return (self.reshape.launch(asked), self.reshape.parameters(asked)) if self.reshape else (asked, ())


def while_gpu_has_room(tuned: Launch | None, reshape: LaunchMapping | None) -> tuple[Guard, ...]:
    """A binary that spreads a small launch over more warps spends idle hardware, so it would slow a large launch down."""
    if not (tuned and reshape) or reshape.launch(tuned).warps < 2 * tuned.warps:
        return ()
    return (ThreadsWithin(0, _GROWTH_WHILE_SPREAD * math.prod(tuned.extents)),)
