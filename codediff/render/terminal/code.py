"""Listings and diffs as text."""

import itertools
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells

from codediff.analysis import schedule
from codediff.analysis.loops import loop_marks
from codediff.diff.comparison import Row
from codediff.model.code import Document
from codediff.render import blocks, segments
from codediff.render.blocks import describe
from codediff.render.segments import Fold, Segment
from codediff.render.source_lines import DiffSources, ListingSources
from codediff.render.terminal.painter import Painter
from codediff.support.text import printable

SIDE_BY_SIDE_FROM = 100  # columns


class CodePrinter(Painter):
    def lines(self, block: blocks.Listing | blocks.Linked | blocks.SideBySide) -> Iterator[str]:
        match block:
            case blocks.Listing():
                yield from self._listing(block)
            case blocks.Linked(documents, stalls):
                for document in documents:
                    yield from ("", self.paint(printable(describe(document)), "k"))
                    yield from self._listing(blocks.Listing(document, with_source=True, stalls=stalls))
            case blocks.SideBySide():
                yield from self._diff(block)

    def _code(self, pieces: Sequence[Segment]) -> str:
        return "".join(self.paint(piece.text, piece.style, piece.marked) for piece in pieces)

    def _remark(self, remark: object) -> str:
        return self.paint(chop_cells(printable(f"# {remark}"), self.width)[0], "c")

    def _listing(self, block: blocks.Listing) -> Iterator[str]:
        document, sources = block.document, ListingSources(block.document)
        margins, marks = _margins(document, block.stalls), loop_marks(document)
        for index in document.shown:
            line = document.lines[index]
            if block.with_source and sources.starts(line):
                yield self._remark(blocks.source_label(line.source))
            if marks[index].starts:
                yield self._remark(marks[index].starts)
            yield self.paint(margins[index], "c") + (
                self._code(segments.highlight(document.code.language, line.text, True))
                if self.colour
                else printable(line.text)
            )

    def _diff(self, block: blocks.SideBySide) -> Iterator[str]:
        comparison = block.comparison
        sides = (comparison.left, comparison.right)
        digits = len(str(max(len(side.lines) for side in sides)))
        sources = DiffSources(comparison)
        margins = [_margins(side, block.stalls) for side in sides]
        marks = [loop_marks(side) for side in sides]
        yield ""
        for mark, side in zip(("---", "+++"), sides, strict=True):
            yield from (
                self.paint(line, "k") for line in self.wrap(f"{mark} {side.code.name}  {describe(side)}")
            )
        for run in segments.runs(comparison.rows, block.context):
            if isinstance(run, Fold):
                yield self.paint(f"{'':{digits}} ⋯ {run}", "c")
                sources.restart()
                continue
            for row in run:
                if (block.with_source or row.status in segments.CHANGES) and sources.starts(row):
                    yield from map(self._remark, sources.remarks(row))
                halves = segments.row_segments(comparison, row)
                for half, (name, index) in enumerate((("Left", row.left), ("Right", row.right))):
                    if index is not None:
                        halves[half] = (Segment("c", margins[half][index]), *halves[half])
                        if loop := marks[half][index].starts:
                            yield self._remark(f"{name}: {loop}")
                draw = self._columns if self.width >= SIDE_BY_SIDE_FROM else self._unified
                yield from draw(row, halves, digits)
                if row.reason and row.right is not None:
                    yield from (self.paint(part, "c") for part in self.wrap(row.reason, " " * (digits + 5)))

    def _columns(self, row: Row, halves: list[Sequence[Segment]], digits: int) -> Iterator[str]:
        room = (self.width - 2 * digits - 5) // 2
        numbers = ["" if index is None else str(index + 1) for index in (row.left, row.right)]
        for left, right in itertools.zip_longest(*(_folded(half, room) for half in halves), fillvalue=()):
            padding = " " * (room - sum(cell_len(piece.text) for piece in left))
            a, b = (self.paint(number.rjust(digits), "c") for number in numbers)
            sign = self.paint(segments.SIGNS[row.status], row.status)
            yield f"{a} {self._code(left)}{padding} {sign} {b} {self._code(right)}"
            numbers = ["", ""]

    def _unified(self, row: Row, halves: list[Sequence[Segment]], digits: int) -> Iterator[str]:
        sides = list(zip((row.left, row.right), halves, ("removed", "added"), strict=True))
        for index, half, own in sides[row.status in ("same", "renamed") and row.right is not None :]:
            if index is not None:
                status = own if row.status == "changed" else row.status
                start = f"{self.paint(segments.SIGNS[status], status)} {self.paint(str(index + 1).rjust(digits), 'c')}"
                for part in _folded(half, self.width - digits - 3):
                    yield f"{start} {self._code(part)}"
                    start = " " * (digits + 2)


def _margins(document: Document, stalls: bool) -> list[str]:
    """What stands before each line: a bar for each loop around it, and its scheduling bits."""
    marks = loop_marks(document)
    deepest = max((mark.depth for mark in marks), default=0)
    margins = [("│" * mark.depth).ljust(deepest) for mark in marks]
    for index, line in enumerate(document.lines if stalls else ()):
        margins[index] += str((line.instruction and schedule.schedule_of(line.instruction)) or "")
    return margins


def _folded(pieces: Sequence[Segment], room: int) -> list[list[Segment]]:
    """A line broken to fit, since cutting it could hide the difference."""
    lines: list[list[Segment]] = [[]]
    used = 0
    for piece in pieces:
        for part in chop_cells(piece.text, room) if cell_len(piece.text) > room else [piece.text]:
            if used + cell_len(part) > room:
                lines.append([])
                used = 0
            lines[-1].append(piece._replace(text=part))
            used += cell_len(part)
    return lines
