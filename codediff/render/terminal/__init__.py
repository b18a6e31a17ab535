"""Blocks as text for a terminal, a pipe or a notebook's plain output."""

import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from codediff.render import blocks
from codediff.render.terminal.painter import Painter
from codediff.support.text import printable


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


class _Printer(Painter):
    """It imports the printers of code and findings late, since a program's report needs no dialect or analysis."""

    def all(self, parts: Iterable[blocks.Block]) -> Iterator[str]:
        for block in parts:
            yield from self._block(block)

    def _block(self, block: blocks.Block) -> Iterator[str]:
        match block:
            case blocks.Title(title, detail):
                yield f"{self.paint(printable(title), 'k')}  {self.paint(printable(detail), 'c')}"
            case blocks.Note(note, "command"):
                yield from (f"  {printable(line)}" for line in note.split("\n"))
            case blocks.Note(note, tone):
                yield from (self.paint(line, tone) for line in self.wrap(note))
            case blocks.Table():
                yield from self._table(block)
            case blocks.Findings():
                from codediff.render.terminal import findings

                yield from findings.lines(block, self)
            case blocks.Section(title, inner):
                if any(not isinstance(part, blocks.Chart) for part in inner):
                    yield from ("", self.paint(printable(title), "k"), *self.all(inner))
            case blocks.Listing() | blocks.Linked() | blocks.SideBySide():
                from codediff.render.terminal.code import CodePrinter

                yield from CodePrinter(self.colour, self.width).lines(block)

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
