"""What `codediff stats --against` compared, and which kernels got worse."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codediff.render.blocks import Block, Note, Title, counted
from codediff.results.base import Result
from codediff.review import view
from codediff.review.gate import FIGURES, Change


class GateReport(Result):
    """`details` are the folded diffs or statistics that follow it in a saved report."""

    def __init__(
        self,
        baseline: str,
        changes: Sequence[Change],
        thresholds: Mapping[str, float],
        remarks: Sequence[str],
        details: Sequence[Block],
    ) -> None:
        self._baseline, self._changes, self._thresholds, self._details = (
            baseline,
            changes,
            thresholds,
            details,
        )
        self._remarks = remarks
        self.worse = [change for change in changes if change.regressions]

    def to_dict(self) -> dict[str, Any]:
        return {change.kernel.label: list(change.regressions) for change in self.worse}

    def _blocks(self) -> Iterator[Block]:
        judged = [change for change in self._changes if change.regressions or not change.kernel.reason]
        allowed = ", ".join(
            f"{FIGURES[name].title.lower()} {most:g}%" for name, most in self._thresholds.items()
        )
        yield Title(
            f"{len(self.worse):,} of {counted(len(judged), 'kernel')} got worse", f"against {self._baseline}"
        )
        yield Note(f"Compared: spills, occupancy, findings, and growth past these thresholds: {allowed}.")
        yield from map(Note, dict.fromkeys(self._remarks))
        if any(
            len({side.gpu for side in (one.before, one.after) if side and side.gpu}) > 1 for one in judged
        ):
            yield Note("The times are predicted for different GPUs, so they are not compared.", "warning")
        if judged:
            yield view.table([(_status(change), change) for change in judged])
        yield from view.not_compared(self._changes)
        if self.worse:
            yield Note(f"Worse than in {self._baseline}:", "warning")
            yield from view.regressions(self.worse)
        else:
            yield Note(f"No kernel is worse than in {self._baseline}.", "good")
        yield from self._details


def _status(change: Change) -> str:
    if change.regressions:
        return "worse" if change.before else "new, worse"
    return "gone" if change.after is None else "ok" if change.before else "new"
