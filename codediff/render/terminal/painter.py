"""Colours and wraps text for a terminal."""

import textwrap
from collections.abc import Iterator

from rich.style import Style

from codediff.support.text import printable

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


class Painter:
    def __init__(self, colour: bool, width: int) -> None:
        self.colour, self.width = colour, max(width, 40)

    def paint(self, piece: str, style: str, marked: bool = False) -> str:
        if not self.colour or not piece:
            return piece
        return Style.parse(
            f"{_COLOURS[style] if style else ''} reverse" if marked else _COLOURS[style]
        ).render(piece)

    def wrap(self, note: str, indent: str = "") -> Iterator[str]:
        for line in note.split("\n"):
            yield from textwrap.wrap(
                printable(line), self.width, initial_indent=indent, subsequent_indent=indent
            )
