"""A diff's two sides as HTML."""

from collections import Counter
from collections.abc import Iterator, Sequence

from codediff.analysis.loops import loop_marks
from codediff.diff.comparison import Row
from codediff.render import blocks, segments
from codediff.render.html import rows as html_rows
from codediff.render.html.markup import Budget, Detail, escape
from codediff.render.html.rows import Painter, class_of, closed
from codediff.render.segments import Fold
from codediff.render.source_lines import DiffSources

_CLASSES = {"added": "ad", "removed": "rm", "changed": "ch", "moved": "mv"}
_TINTS = {"del": "248,81,73", "ins": "46,160,67", "moved": "128,128,255"}
_FOLD_BYTES = 100
_WIDEST_PADDING = 56


def side_by_side(block: blocks.SideBySide, budget: Budget) -> str:
    comparison = block.comparison
    sources = DiffSources(comparison)
    drawer = _Rows(block, Painter(sources, budget, block.stalls))
    runs = list(segments.runs(comparison.rows, block.context))
    counts = Counter(
        source for row in comparison.rows if row.status in segments.CHANGES for source in sources.of(row)
    )
    is_long = html_rows.begin(budget, sum(1 if isinstance(run, Fold) else len(run) for run in runs))
    overview = html_rows.overview(sources, counts, "changed row", budget) if is_long else ""
    pane = html_rows.pane(_fitted(runs, drawer, budget), sources, counts, "changed row", is_long)
    heads = "".join(
        f'<th style="text-align:left">{name}: {escape(side.code.name)} <small>{escape(blocks.describe(side))}</small></th>'
        for name, side in (("Left", comparison.left), ("Right", comparison.right))
    )
    if drawer.beside:
        heads += '<th class=source style="text-align:left">Source</th>'
    return html_rows.frame(
        f'{overview}<table style="width:100%;table-layout:fixed"><tr>{heads}</tr></table>{pane}',
        "diff beside" if drawer.beside else "diff least" if budget.detail == Detail.LEAST else "diff",
        drawer.digits,
        (line.text for side in drawer.sides for line in side.lines),
    )


def _fitted(runs: Sequence[Sequence[Row] | Fold], drawer: "_Rows", budget: Budget) -> str:
    """Changes get the room first, then the folds, from the smallest."""
    parts: list[str] = []
    drawn = 0
    for run in runs:
        budget.left -= _FOLD_BYTES
        if isinstance(run, Fold):
            parts.append(f"<div class=cut>{run} (left out)</div>")
            continue
        parts.append(closed(shown := budget.take(drawer.pieces(run))))
        drawn += len(shown)
        if len(shown) < len(run):
            break
    folds = [(position, run) for position, run in enumerate(runs[: len(parts)]) if isinstance(run, Fold)]
    for position, fold in sorted(folds, key=lambda item: len(item[1].rows)):
        if len(shown := budget.take(drawer.pieces(fold.rows))) == len(fold.rows):
            parts[position] = f"<details><summary>{fold}</summary>{closed(shown)}</details>"
            drawn += len(shown)
    total = sum(len(run.rows if isinstance(run, Fold) else run) for run in runs)
    if drawn < total:
        budget.omitted.append(f"{total - drawn:,} of the diff's {total:,} rows")
    return "".join(parts)


class _Rows:
    def __init__(self, block: blocks.SideBySide, painter: Painter[Row]) -> None:
        self._comparison, self._painter = block.comparison, painter
        self.sides = (block.comparison.left, block.comparison.right)
        self.digits = len(str(max(len(side.lines) for side in self.sides)))
        self.beside = painter.sources.known and not block.with_source and painter.detail > Detail.LEAST
        self._marks = [loop_marks(side) for side in self.sides]
        # Spaces line the right side up where there are no styles to do it.
        widest = max((len(line.text) for line in self.sides[0].lines), default=0)
        self._width = min(widest, _WIDEST_PADDING) if painter.detail > Detail.BARE else 0

    def pieces(self, rows: Sequence[Row]) -> Iterator[str]:
        if self._painter.detail > Detail.LEAST:
            return self._painter.runs(map(self._row, rows), self.beside)
        return (("" if count else "<div>") + self._least_row(row) for count, row in enumerate(rows))

    def _least_row(self, row: Row) -> str:
        """In well-scheduled code nearly every row starts a run, so here a row is its own."""
        halves = []
        for side, index in zip(self.sides, (row.left, row.right), strict=True):
            if index is None:
                halves.append(f" <tt class=no>{'' if row.other is None else f'row {row.other + 1}'}</tt>")
            else:
                halves.append(f"{index + 1} <tt>{self._painter.code(side, side.lines[index]).lstrip()}</tt>")
        attributes = self._painter.run_attributes(row, _CLASSES.get(row.status, ""))
        lines = reversed(self._painter.sources.lines(row))
        numbers = "|".join(dict.fromkeys(blocks.line_number(line.source) for line in lines if line.source))
        ending = numbers and f" {escape(numbers)}"
        return f"<div{attributes}>{halves[0]}{segments.SIGNS[row.status]} {halves[1]}{ending}</div>"

    def _row(self, row: Row) -> tuple[Row, str]:
        pieces = segments.row_segments(self._comparison, row, self._painter.budget.unlimited)
        left, right = (self._half(row, side, pieces[side]) for side in (0, 1))
        title = f' title="{escape(row.reason)}"' if row.reason and self._painter.detail > Detail.BARE else ""
        captions = "".join(
            html_rows.caption(f"{name}: {loop}")
            for name, marks, index in zip(("Left", "Right"), self._marks, (row.left, row.right), strict=True)
            if index is not None and (loop := marks[index].starts)
        )
        start = f"{captions}<div{class_of(_CLASSES.get(row.status, ''))}{title}>"
        return row, f"{start}{left}{segments.SIGNS[row.status]} {right}</div>"

    def _half(self, row: Row, side: int, pieces: Sequence[segments.Segment]) -> str:
        index, mark = (row.left, "del") if side == 0 else (row.right, "ins")
        width = self._width if side == 0 else 0
        if index is None:
            where = "" if row.other is None else f"  {'from' if side == 0 else 'to'} row {row.other + 1}"
            note = f"<i>{where}</i>" if where else ""
            return f"{'':{self.digits}} <tt class=no>{note}{' ' * (width - len(where))}</tt>"
        attributes = html_rows.in_loops(self._marks[side][index].depth)
        if row.status in _CLASSES and self._painter.detail == Detail.FULL:
            attributes += f' style="background-color:rgba({_TINTS.get(row.status, _TINTS[mark])},0.14)"'
        code = self._painter.code(self.sides[side], self.sides[side].lines[index], pieces, mark)
        padding = " " * (width - sum(len(piece.text) for piece in pieces))
        return f"{index + 1:>{self.digits}} <tt{attributes}>{code}{padding}</tt>"
