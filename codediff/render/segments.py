"""Lines as coloured pieces, and a diff's rows as shown and folded runs."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pygments.lexer import Lexer
from pygments.token import Comment, Keyword, Name, Number, String

from codediff.dialects.registry import dialect
from codediff.diff.comparison import Comparison, Row
from codediff.support.alignment import common_subsequence
from codediff.support.text import printable

SIGNS = {"added": "+", "removed": "-", "changed": "!", "moved": "↕", "renamed": "≈", "same": " "}
CHANGES = ("added", "removed", "changed")
MAX_SHOWN_LENGTH = 2000  # an initialised array can fill megabytes on one line
# Most specific first: (m)odifier, (d)irective, (k)eyword, (v)ariable, (l)abel, (p)redicate, ...
_STYLES = (
    (Keyword.Type, "m"), (Keyword.Pseudo, "d"), (Keyword, "k"), (Name.Function, "k"), (Name.Variable, "v"),
    (Name.Label, "l"), (Name.Decorator, "p"), (Name.Builtin, "m"), (Number, "n"), (String, "s"), (Comment, "c"),
)  # fmt: skip
_WORD = re.compile(r"[\w$%]+|[^\w\s$%]")


class Segment(NamedTuple):
    style: str  # a letter of `_STYLES`, or empty
    text: str
    marked: bool = False  # it is what differs from the other side


class Fold(NamedTuple):
    rows: Sequence[Row]

    def __str__(self) -> str:
        counts = Counter("unchanged" if row.status == "same" else row.status for row in self.rows)
        return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())


def highlight(language: str, text: str, whole: bool = False) -> tuple[Segment, ...]:
    if len(text) <= MAX_SHOWN_LENGTH:
        return _lex(language, text)
    rest = text[MAX_SHOWN_LENGTH:]
    end = Segment("", printable(rest)) if whole else Segment("c", f" … {len(rest):,} more characters")
    return (*_lex(language, text[:MAX_SHOWN_LENGTH]), end)


@functools.lru_cache(maxsize=8192)
def _lex(language: str, text: str) -> tuple[Segment, ...]:
    segments: list[Segment] = []
    for _, token, piece in _lexer(language).get_tokens_unprocessed(printable(text).expandtabs(4) + "\n"):
        style, piece = _style(token), piece.removesuffix("\n")
        if segments and segments[-1].style == style == "":
            segments[-1] = Segment("", segments[-1].text + piece)
        elif piece:
            segments.append(Segment(style, piece))
    return tuple(segments)


@functools.cache
def _lexer(language: str) -> Lexer:
    return dialect(language).lexer()


@functools.cache
def _style(token: Any) -> str:
    return next((style for family, style in _STYLES if token in family), "")


def row_segments(comparison: Comparison, row: Row, whole: bool = False) -> list[Sequence[Segment]]:
    """The left and the right half of a row, with what differs marked."""
    sides = (comparison.left, comparison.right)
    indices = [
        row.other if index is None and row.status == "changed" else index for index in (row.left, row.right)
    ]
    halves: list[Sequence[Segment]] = [
        () if index is None else highlight(side.code.language, side.lines[index].text, whole)
        for side, index in zip(sides, indices, strict=True)
    ]
    if row.status == "changed":
        halves = _marked(halves, row, sides[0].cleaned)
    return [() if index is None else half for index, half in zip((row.left, row.right), halves, strict=True)]


def _marked(halves: list[Sequence[Segment]], row: Row, ignore_registers: bool) -> list[Sequence[Segment]]:
    if row.registers:
        return [_mark_registers(half, {pair[n] for pair in row.registers}) for n, half in enumerate(halves)]
    words = [
        [
            Segment(style, piece)
            for style, text, _ in half
            for piece in (re.split(r"(\W)", text) if not style else [text])
            if piece
        ]
        for half in halves
    ]
    keys = [
        [style if ignore_registers and style in ("v", "l") else text for style, text, _ in half]
        for half in words
    ]
    if keys[0] == keys[1] and not row.reason:
        keys = [[word.text for word in half] for half in words]
    pairs = common_subsequence(keys[0], keys[1])
    kept = [{pair[n] for pair in pairs} for n in (0, 1)]
    return [
        [
            word._replace(marked=index not in kept[n] and not word.text.isspace())
            for index, word in enumerate(half)
        ]
        for n, half in enumerate(words)
    ]


def _mark_registers(half: Sequence[Segment], names: set[str]) -> list[Segment]:
    """Mark each name where it last stands, since the result may be written to the same register."""
    last = {
        word: n for n, segment in enumerate(half) for word in (segment.text, *_WORD.findall(segment.text))
    }
    chosen = {last[name] for name in names if name in last}
    return [segment._replace(marked=index in chosen) for index, segment in enumerate(half)]


def runs(rows: Sequence[Row], context: int) -> Iterator[Sequence[Row] | Fold]:
    """Rows near a real change are shown. Moves alone are shown only where nothing else happened."""
    real = [n for n, row in enumerate(rows) if row.status in CHANGES]
    shown_to = start = 0
    for index in real or [n for n, row in enumerate(rows) if row.status == "moved"]:
        if index - context > shown_to + 1:  # a fold is no shorter than one row
            if shown_to > start:
                yield rows[start:shown_to]
            yield Fold(rows[shown_to : (start := index - context)])
        shown_to = index + context + 1
    if shown_to > start:
        yield rows[start:shown_to]
    if shown_to < len(rows):
        yield Fold(rows[shown_to:])
