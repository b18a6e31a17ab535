"""Blocks as text for a terminal, a pipe or a notebook's plain output."""

import io
import itertools
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from codediff.analysis import schedule
from codediff.analysis.loops import loop_marks
from codediff.diff.comparison import Row
from codediff.model.code import Document
from codediff.render import blocks, lanes, segments
from codediff.render.blocks import describe
from codediff.render.segments import Fold, Segment, printable
from codediff.render.source_lines import DiffSources, ListingSources
from codediff.render.views import remedy
from codediff.render.views.by_hand import by_hand_parts

SIDE_BY_SIDE_FROM = 100  # columns
_COLOURS = {
    # syntax
    "k": "bold", "m": "cyan", "d": "cyan", "v": "blue", "n": "yellow", "l": "magenta", "p": "magenta",
    "s": "red", "c": "dim", "": "none",
    # notes
    "plain": "none", "good": "green", "warning": "yellow", "command": "none",
    # rows
    "added": "bold green", "removed": "bold red", "changed": "bold yellow", "moved": "blue", "renamed": "dim",
    "same": "none",
}  # fmt: skip


def wants_colour() -> bool:
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def text(
    parts: Iterable[blocks.Block], colour: bool = False, width: int | None = None, limit: int | None = None
) -> str:
    """`limit` is in characters."""
    lines, size = [], 0
    for line in _Printer(colour, width or shutil.get_terminal_size((120, 24)).columns).all(parts):
        size += len(line) + 1
        if limit and size > limit:
            lines.append("… The rest is left out. print() or save() the result for all of it.")
            break
        lines.append(line.rstrip())
    return "\n".join(lines).strip("\n")


class _Printer:
    def __init__(self, colour: bool, width: int) -> None:
        self.colour, self.width = colour, max(width, 40)

    def all(self, parts: Iterable[blocks.Block]) -> Iterator[str]:
        for block in parts:
            yield from self._block(block)

    def _block(self, block: blocks.Block) -> Iterator[str]:
        match block:
            case blocks.Title(title, detail):
                yield f"{self._paint(printable(title), 'k')}  {self._paint(printable(detail), 'c')}"
            case blocks.Note(note, "command"):
                yield from (f"  {printable(line)}" for line in note.split("\n"))
            case blocks.Note(note, tone):
                yield from (self._paint(line, tone) for line in self._wrap(note))
            case blocks.Table():
                yield from self._table(block)
            case blocks.Findings(items, target):
                for item in items:
                    where = (
                        f"  {blocks.place(item.source)}  {item.source.text.strip()}" if item.source else ""
                    )
                    yield f"* {self._paint(item.kind, 'changed')}{printable(where)}"
                    yield from self._wrap(item.message, "  ")
                    if item._lanes:
                        yield from (f"  {row}" for row in lanes.as_text(item._lanes))
                        yield from self._wrap(lanes.caption(item._lanes), "  ")
                    for text, is_code in by_hand_parts(item, items):
                        code = (f"    {printable(line)}" for line in text.splitlines())
                        yield from code if is_code else self._wrap(text, "  ")
                    yield from (f"    {printable(line)}" for line in remedy.lines(item.fix, target))
            case blocks.Section(title, inner):
                if any(not isinstance(part, blocks.Chart) for part in inner):
                    yield from ("", self._paint(printable(title), "k"), *self.all(inner))
            case blocks.Listing():
                yield from self._listing(block)
            case blocks.Linked(documents, stalls):
                for document in documents:
                    yield from ("", self._paint(printable(describe(document)), "k"))
                    yield from self._listing(blocks.Listing(document, with_source=True, stalls=stalls))
            case blocks.SideBySide():
                yield from self._diff(block)

    def _paint(self, piece: str, style: str, marked: bool = False) -> str:
        if not self.colour or not piece:
            return piece
        return Style.parse(
            f"{_COLOURS[style] if style else ''} reverse" if marked else _COLOURS[style]
        ).render(piece)

    def _code(self, pieces: Sequence[Segment]) -> str:
        return "".join(self._paint(piece.text, piece.style, piece.marked) for piece in pieces)

    def _wrap(self, note: str, indent: str = "") -> Iterator[str]:
        for line in note.split("\n"):
            yield from textwrap.wrap(
                printable(line), self.width, initial_indent=indent, subsequent_indent=indent
            )

    def _table(self, block: blocks.Table) -> list[str]:
        table = Table(
            box=box.SIMPLE_HEAD,
            show_header=bool(block.headers),
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
        )
        for column in range(len(block.headers or block.rows[0]) if block.rows else 0):
            header = Text(printable(block.headers[column]) if block.headers else "")
            # The first column names the rows, and a name that is broken cannot be searched for.
            is_name = column == 0 and max(len(row[0]) for row in block.rows) <= self.width // 3
            justify: Any = "right" if block.alignment(column) == "r" else "left"
            table.add_column(header, justify=justify, overflow="fold", no_wrap=is_name)
        for row in block.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        output = io.StringIO()
        system = "standard" if self.colour else None
        Console(file=output, width=self.width, color_system=system, force_jupyter=False).print(table)  # type: ignore[arg-type]
        return output.getvalue().splitlines()

    def _remark(self, remark: object) -> str:
        return self._paint(chop_cells(printable(f"# {remark}"), self.width)[0], "c")

    def _listing(self, block: blocks.Listing) -> Iterator[str]:
        document, sources = block.document, ListingSources(block.document)
        margins, marks = _margins(document, block.stalls), loop_marks(document)
        for index in document.shown:
            line = document.lines[index]
            if block.with_source and sources.starts(line):
                yield self._remark(blocks.source_label(line.source))
            if marks[index].starts:
                yield self._remark(marks[index].starts)
            yield self._paint(margins[index], "c") + (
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
                self._paint(line, "k") for line in self._wrap(f"{mark} {side.code.name}  {describe(side)}")
            )
        for run in segments.runs(comparison.rows, block.context):
            if isinstance(run, Fold):
                yield self._paint(f"{'':{digits}} ⋯ {run}", "c")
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
                    yield from (self._paint(part, "c") for part in self._wrap(row.reason, " " * (digits + 5)))

    def _columns(self, row: Row, halves: list[Sequence[Segment]], digits: int) -> Iterator[str]:
        room = (self.width - 2 * digits - 5) // 2
        numbers = ["" if index is None else str(index + 1) for index in (row.left, row.right)]
        for left, right in itertools.zip_longest(*(_folded(half, room) for half in halves), fillvalue=()):
            padding = " " * (room - sum(cell_len(piece.text) for piece in left))
            a, b = (self._paint(number.rjust(digits), "c") for number in numbers)
            sign = self._paint(segments.SIGNS[row.status], row.status)
            yield f"{a} {self._code(left)}{padding} {sign} {b} {self._code(right)}"
            numbers = ["", ""]

    def _unified(self, row: Row, halves: list[Sequence[Segment]], digits: int) -> Iterator[str]:
        sides = list(zip((row.left, row.right), halves, ("removed", "added"), strict=True))
        for index, half, own in sides[row.status in ("same", "renamed") and row.right is not None :]:
            if index is not None:
                status = own if row.status == "changed" else row.status
                start = f"{self._paint(segments.SIGNS[status], status)} {self._paint(str(index + 1).rjust(digits), 'c')}"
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
