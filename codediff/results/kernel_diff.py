"""Two captures, modules, packages or revisions, compared kernel by kernel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from codediff.render.blocks import Block, Note, Section, Title, counted
from codediff.results.diff import Diff
from codediff.results.file_diff import FileDiff, PartDiff
from codediff.results.kernel_table import KernelTable
from codediff.review import view
from codediff.review.gate import Change

_DIFFERENT = ("changed", "added", "removed")


class KernelChange(PartDiff):
    """One kernel. Its `status` is `skipped` if its source is the same, and a side has no code to compare."""

    def __init__(self, change: Change, diff: Diff | None, status: str) -> None:
        super().__init__(
            change.kernel.label, change.kernel.arch or None, (lambda: diff) if diff else None, status
        )
        self._change, self.regressions = change, change.regressions

    def _names(self) -> set[str]:
        kernel = self._change.kernel
        return {*super()._names(), kernel.name, f"{kernel.module}.{kernel.name}"}


class KernelDiff(FileDiff):
    """A FileDiff whose `parts` are worst first. `skipped` says, by label, why a kernel's code is not compared."""

    parts: Sequence[KernelChange]

    def __init__(
        self, parts: Sequence[KernelChange], tables: Sequence[KernelTable], title: str, remarks: Sequence[str]
    ) -> None:
        ranked = sorted(parts, key=lambda part: (_is_listed(part), part._change.severity), reverse=True)
        super().__init__(ranked)
        self._tables, self._title, self._remarks = tables, title, remarks
        self.identical = not any(part.status in _DIFFERENT for part in parts)
        self.skipped = {
            part.name: side.reason
            for part in ranked
            for side in (part._change.before, part._change.after)
            if side and side.reason
        }

    @staticmethod
    def _in_order(parts: Sequence[PartDiff]) -> Sequence[PartDiff]:
        return parts

    def to_dict(self) -> dict[str, Any]:
        whole = super().to_dict()
        for written, part in zip(whole["parts"], self.parts, strict=True):
            before, after = (
                side and dict(side.figures) for side in (part._change.before, part._change.after)
            )
            written |= {"before": before, "after": after, "regressions": list(part.regressions)}
        return {**whole, "skipped": self.skipped}

    def _blocks(self) -> Iterator[Block]:
        tally = Counter(part.status for part in self.parts)
        yield Title(self._title)
        yield from map(Note, self._remarks)
        if self.identical:
            yield Note(
                f"Identical: both sides have the same code in {counted(tally['same'], 'kernel')}.", "good"
            )
        else:
            yield Note(
                "Kernels: " + ", ".join(f"{tally[status]:,} {status}" for status in (*_DIFFERENT, "same"))
            )
        if listed := [(_status_text(part), part._change) for part in self.parts if _is_listed(part)]:
            yield view.table(listed, only_what_differs=True)
        yield from view.regressions(change for _, change in listed)
        yield from view.not_compared(part._change for part in self.parts)
        yield from self._diffs(are_open=len(self._changes) == 1)

    def _diffs(self, are_open: bool) -> Iterator[Block]:
        for part, diff in self._changes:
            yield Section(part.name, list(diff._blocks()), are_open)


def _is_listed(part: KernelChange) -> bool:
    """The same code may be worse under another launch."""
    return part.status in _DIFFERENT or (part.status == "same" and bool(part.regressions))


def _status_text(part: KernelChange) -> str:
    if part.status == "same":
        return "other launch"
    return "not compared" if part.status == "changed" and not (part.diff or part.regressions) else part.status
