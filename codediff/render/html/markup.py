"""Pieces of HTML, and the room that a notebook's output has for them."""

import html
import json
from collections.abc import Iterable, Sequence
from enum import IntEnum

from codediff.render.segments import Segment
from codediff.support.text import printable

PRE = '<pre style="margin:0;text-align:left;background:none;word-break:normal">'
# The commonest tokens get the shortest tags that read well where styles are stripped.
_TAGS = {"k": "b", "v": "tt"}


class Detail(IntEnum):
    """How much markup a row of code gets. A view has the most that lets all of its rows fit."""

    LEAST = 0  # a diff marks no operands, and each of its rows ends in the number of its source line
    BARE = 1  # no colours; a source line is spelt out once, and then goes by its number
    COLOURED = 2
    FULL = 3  # hover texts on every row, and inline styles for untrusted notebooks, which drop <style>


class Budget:
    """How many more bytes a view may take, as a notebook's JSON holds them; and what did not fit."""

    def __init__(self, size: float, detail: Detail = Detail.FULL) -> None:
        self.left, self.detail = size, detail
        self.unlimited = size == float("inf")
        self.omitted: list[str] = []
        self.has_code = False
        self.needs_script = False

    def take(self, rows: Iterable[str]) -> list[str]:
        taken = []
        for row in rows if self.left > 0 else ():
            self.left -= len(json.dumps(row)) - 2
            if self.left < 0:
                break
            taken.append(row)
        return taken


def escape(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))


def spans(
    pieces: Sequence[Segment], hint: str | None = None, mark: str = "ins", coloured: bool = True
) -> str:
    """`hint` is the opcode's hover text."""
    parts = []
    for style, text, marked in pieces:
        part = html.escape(text, quote=False)
        if style == "k" and hint:
            holder = "b" if coloured else "span"  # among plain opcodes, a coloured one would look marked
            part, hint = f'<{holder} title="{html.escape(hint)}">{part}</{holder}>', None
        elif style and coloured:
            tag = _TAGS.get(style)
            part = f"<{tag}>{part}</{tag}>" if tag else f"<span class={style}>{part}</span>"
        parts.append(f"<{mark}>{part}</{mark}>" if marked else part)
    return "".join(parts).replace(f"</{mark}><{mark}>", "")
