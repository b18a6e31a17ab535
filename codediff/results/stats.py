"""The statistics of one kernel, and tables of several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codediff.analysis.statistics import Figures, changes
from codediff.model.errors import Error
from codediff.pipeline.compilation import Compilation
from codediff.render.blocks import Block, Note, Section, Target
from codediff.render.views import stats_view
from codediff.results.base import Result, plain


@dataclass(frozen=True, repr=False, eq=False)
class Stats(Result, Figures):
    """Registers, spills, memory, instruction counts, occupancy and findings. Sizes are in bytes."""

    log: str = ""  # the compiler's
    _compilation: Compilation | None = field(default=None, compare=False)

    @property
    def _target(self) -> Target | None:
        if not (self._compilation and any(finding.fix for finding in self.findings)):
            return None
        name = Result._name_of(self)
        return Target(name, _can_be_launched(self._compilation)) if name else None

    def to_dict(self) -> dict[str, Any]:
        """The statistics without the log, whose compile times differ from run to run."""
        return {name: value for name, value in plain(self).items() if name != "log"}

    def _blocks(self) -> Iterator[Block]:
        yield from stats_view.single(self, self._target)
        if self.route == "driver" and self.log:
            yield Section("The driver's log", [Note(self.log, "command")])


def _can_be_launched(compilation: Compilation) -> bool:
    try:
        compilation.kernel_call()
    except Error:
        return False
    return compilation.job.call.lacks_values is None


class StatsTable(Result):
    """`sides`, each a Stats. Two targets have `deltas`; `route="all"` has `times` and `skipped` by route."""

    def __init__(
        self,
        sides: Sequence[Stats],
        times: Mapping[str, float] | None = None,
        skipped: Mapping[str, str] | None = None,
    ) -> None:
        self._by_route = skipped is not None
        self.sides, self.times, self.skipped = list(sides), dict(times or {}), dict(skipped or {})
        self.deltas = [] if self._by_route else changes(sides[0], sides[-1])

    def __getitem__(self, key: int | str) -> Stats:
        """A side by its position, or by its route."""
        return self.sides[key] if isinstance(key, int) else {side.route: side for side in self.sides}[key]

    def __iter__(self) -> Iterator[Stats]:
        return iter(self.sides)

    def __len__(self) -> int:
        return len(self.sides)

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in ("sides", "deltas", "times", "skipped")}

    def _blocks(self) -> Iterator[Block]:
        if self._by_route:
            target = next(filter(None, (side._target for side in self.sides)), None)
            return stats_view.routes(self.sides, self.times, self.skipped, target)
        return stats_view.several(self.sides, [side._target for side in self.sides])
