"""Two files of several kernels or architectures, compared part by part."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codediff.diff.comparison import COUNTED
from codediff.model.code import Delta
from codediff.model.errors import unknown
from codediff.render.blocks import Block, Note, Section, Table
from codediff.results.diff import Counts, Diff, DiffRow
from codediff.results.listing import Listing

_STATUSES = ("added", "removed", "changed", "same")
_MOST_LISTED = 200  # unchanged parts in the table


class PartDiff:
    """One kernel for one architecture: its `name`, `arch` and `status`, and its `diff` if both files have it."""

    def __init__(
        self, name: str, arch: str | None, compare: Callable[[], Diff] | None, status: str | None
    ) -> None:
        self.name, self.arch, self._compare = name, arch, compare
        self.status = status or ("same" if self.diff and self.diff.identical else "changed")

    @functools.cached_property
    def diff(self) -> Diff | None:
        return self._compare() if self._compare else None

    def _names(self) -> set[str]:
        """The names that a part answers to."""
        return {self.name, self.name.partition("(")[0], str(self)}

    def __str__(self) -> str:
        return f"{self.name} for {self.arch}" if self.arch else self.name

    def __repr__(self) -> str:
        return f"<{self}: {self.status}>"


class FileDiff(Diff):
    """`parts`, and the names of those `added`, `removed`, `changed` and the `same`. Index it by name.

    `counts`, `rows` and `notes` cover every changed part. The rest are the first one's.
    """

    def __init__(self, parts: Sequence[PartDiff]) -> None:
        self.parts: Sequence[PartDiff] = self._in_order(parts)
        self.added, self.removed, self.changed, self.same = (
            list(dict.fromkeys(part.name for part in parts if part.status == status)) for status in _STATUSES
        )
        self._changes = [(part, part.diff) for part in parts if part.status == "changed" and part.diff]
        self.identical = all(part.status == "same" for part in parts)
        self.counts = Counts({name: sum(diff.counts[name] for _, diff in self._changes) for name in COUNTED})
        self.notes = (
            *(f"{part} is {part.status}." for part in self.parts if part.status in ("added", "removed")),
            *(f"{part}: {note}" for part, diff in self._changes for note in diff.notes),
        )

    @staticmethod
    def _in_order(parts: Sequence[PartDiff]) -> Sequence[PartDiff]:
        return sorted(parts, key=lambda part: _STATUSES.index(part.status))

    def __getitem__(self, name: str) -> PartDiff:
        """The first part of that name, a changed one if there is any."""
        for part in self.parts:
            if name in part._names():
                return part
        raise unknown("kernel", name, (part.name for part in self.parts))

    __iter__ = None  # else Python would iterate it through __getitem__

    @property
    def left(self) -> Listing:  # type: ignore[override]
        return self._first.left

    @property
    def right(self) -> Listing:  # type: ignore[override]
        return self._first.right

    @property
    def deltas(self) -> list[Delta]:  # type: ignore[override]
        return self._changes[0][1].deltas if self._changes else []

    @property
    def inner_loop(self) -> str | None:
        return self._changes[0][1].inner_loop if self._changes else None

    @property
    def rows(self) -> list[DiffRow]:
        return [row for _, diff in self._changes for row in diff.rows]

    def to_dict(self) -> dict[str, Any]:
        changes = dict(self._changes)
        parts = [
            {
                "name": p.name,
                "arch": p.arch,
                "status": p.status,
                "diff": changes[p].to_dict() if p in changes else None,
            }
            for p in self.parts
        ]
        names = {status: getattr(self, status) for status in _STATUSES}
        return {
            "identical": self.identical,
            "counts": dict(self.counts),
            "notes": list(self.notes),
            **names,
            "parts": parts,
        }

    @property
    def _first(self) -> Diff:
        if first := next((part.diff for part in self.parts if part.diff), None):
            return first
        raise AttributeError("The two files have no kernel in common.")

    def _blocks(self) -> Iterator[Block]:
        tally = {status: sum(part.status == status for part in self.parts) for status in _STATUSES}
        if self.identical:
            yield Note(f"Identical: both files have the same code in all {len(self.parts):,} parts.", "good")
        else:
            yield Note("Kernels: " + ", ".join(f"{count:,} {status}" for status, count in tally.items()))
        listed = self.parts[: len(self.parts) - max(0, tally["same"] - _MOST_LISTED)]
        changes = dict(self._changes)
        rows = [
            (p.name, p.arch or "", p.status, _in_short(changes[p]) if p in changes else "") for p in listed
        ]
        yield Table(("Kernel", "Architecture", "Status", "Rows"), rows, "cl")
        for part, diff in self._changes:
            yield Section(str(part), list(diff._blocks()))


def _in_short(diff: Diff) -> str:
    return (
        ", ".join(f"{count:,} {status}" for status, count in diff.counts.items() if count) or "see its notes"
    )
