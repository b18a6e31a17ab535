"""Two listings, compared."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from codediff.diff.comparison import Comparison
from codediff.model.code import Delta, Line
from codediff.render.blocks import Block
from codediff.render.views import diff_summary, diff_view
from codediff.results.base import Result, plain
from codediff.results.listing import Listing, line_dict


class Counts(dict[str, int]):
    """Rows by status, as keys or as attributes."""

    def __getattr__(self, status: str) -> int:
        try:
            return self[status]
        except KeyError:
            raise AttributeError(status) from None


class DiffRow(NamedTuple):
    status: str  # same, renamed, moved, changed, added or removed
    left: Line | None
    right: Line | None


class Diff(Result):
    """`identical`; `counts`; `rows`; the `left` and `right` listings; the `deltas` of their statistics."""

    def __init__(
        self,
        left: Listing,
        right: Listing,
        comparison: Comparison,
        deltas: Sequence[Delta],
        context: int,
        with_source: bool,
    ) -> None:
        self._comparison, self._context, self._with_source = comparison, context, with_source
        self.left, self.right, self.deltas = left, right, list(deltas)
        self.identical = comparison.identical
        self.counts = Counts(comparison.counts)
        self.notes = comparison.unseen  # differences that no row shows

    @property
    def rows(self) -> list[DiffRow]:
        """Each side's lines in their order. A pair that is out of order has a row at each end."""
        left, right = self._comparison.left.lines, self._comparison.right.lines
        return [
            DiffRow(
                row.status,
                None if row.left is None else left[row.left],
                None if row.right is None else right[row.right],
            )
            for row in self._comparison.rows
        ]

    @property
    def inner_loop(self) -> str | None:
        """A sentence on what became of the inner loop; None without loops."""
        return diff_summary.inner_loop(self._comparison)

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {"status": s, "left": a and line_dict(a), "right": b and line_dict(b)} for s, a, b in self.rows
        ]
        figures = {
            name: plain(getattr(self, name))
            for name in ("identical", "counts", "notes", "deltas", "inner_loop")
        }
        return {**figures, "left": self.left.to_dict(), "right": self.right.to_dict(), "rows": rows}

    def _blocks(self) -> Iterator[Block]:
        stalls = self.left._stalls or self.right._stalls
        return diff_view.view(self._comparison, self.deltas, self._context, self._with_source, stalls)
