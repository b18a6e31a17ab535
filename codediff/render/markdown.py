"""Blocks as Markdown that fits a comment on GitHub. Names and source stay text: no markup, mention or link."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from codediff.render import blocks, terminal
from codediff.render.terminal.code import SIDE_BY_SIDE_FROM
from codediff.support.text import printable

COMMENT_BYTES = 60_000  # GitHub takes 65,536 characters, and a workflow may add a few of its own
_LEFT_OUT = "… The rest is left out, to fit a comment. A report saved as `.html` has all of it."
_LEAST_SHARE = 3000  # with less room than this, a section is of no use
_LONGEST_TEXT = 2000
_ACTIVE = re.compile(
    r"[\\`*_<>\[\]&|~$@#]|:[\w+-]+:|://|www\.|\bGH-\d"
)  # what Markdown or GitHub would act on
_CODE_OR_WORD = re.compile(r"`([^`]+)`|\S+")


def text(parts: Iterable[blocks.Block], size: int = COMMENT_BYTES) -> str:
    return _all(list(parts), size) + "\n"


def _all(parts: Sequence[blocks.Block], room: int) -> str:
    """Sections share what room is left, so that one long diff does not crowd out the others."""
    pieces, room = [], room - _size(_LEFT_OUT)
    sections = sum(isinstance(block, blocks.Section) for block in parts)
    for block in parts:
        if isinstance(block, blocks.Section):
            share, sections = min(room, max(room // sections, _LEAST_SHARE)), sections - 1
        else:
            share = room // 2 if sections else room
        piece = _block(block, share)
        if (room := room - _size(piece)) < 0:
            pieces.append(_LEFT_OUT)
            break
        pieces.append(piece)
    return "\n\n".join(filter(None, pieces))


def _block(block: blocks.Block, room: int) -> str:
    match block:
        case blocks.Title(title, detail):
            return f"### {_prose(title)}" + (f"\n\n{_prose(detail)}" if detail else "")
        case blocks.Note(note, "command"):
            return _fenced(map(printable, note.split("\n")), "text", room)
        case blocks.Note(note):
            return _prose(note)
        case blocks.Table():
            return _cut(_table(block), room)
        case blocks.Findings(items):
            where = (f" at {blocks.place(one.source)}" if one.source else "" for one in items)
            lines = (
                f"- {_prose(f'{one.kind}{at}: {one.message}')}" for one, at in zip(items, where, strict=True)
            )
            return _cut(lines, room)
        case blocks.Section(title, inner):
            start = (
                f"<details><summary><code>{html.escape(printable(title[:_LONGEST_TEXT]))}</code></summary>"
            )
            body = _all(inner, room - _size(start) - _size("</details>") - 2)
            return f"{start}\n\n{body}\n\n</details>" if body else ""
        case blocks.Chart():
            return ""
    lines_of_code = terminal.text([block], width=SIDE_BY_SIDE_FROM - 1, limit=max(2 * room, 1))
    return _fenced(
        lines_of_code.split("\n"), "diff" if isinstance(block, blocks.SideBySide) else "text", room
    )


def _table(table: blocks.Table) -> Iterator[str]:
    def row(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    if not table.rows:
        return
    aligns = [table.alignment(column) for column in range(len(table.rows[0]))]
    yield row(map(_prose, table.headers or [""] * len(aligns)))
    yield row("--:" if align == "r" else "---" for align in aligns)
    for cells in table.rows:
        yield row(
            (_code if align in "cd" else _prose)(cell) for align, cell in zip(aligns, cells, strict=False)
        )


def _prose(sentence: str) -> str:
    """Each word that could be taken for anything else becomes code, in which GitHub acts on nothing."""
    sentence = printable(" ".join(sentence[:_LONGEST_TEXT].split()))
    safe = _CODE_OR_WORD.sub(
        lambda word: f"{_code(word[1] or word[0])}\0" if _ACTIVE.search(word[0]) else word[0], sentence
    )
    safe = safe.replace("\0`", " `").replace("\0", "")  # two spans that touch would be read as one
    return re.sub(
        r"^(\d+(?=[.)](?: |$))|(?=[-+=]))", lambda start: f"{start[0]}\\", safe
    )  # no list, and no rule


def _code(content: str) -> str:
    content = printable(content[:_LONGEST_TEXT]).strip()
    ticks, pad = _ticks(content, 1), " " * ("`" in content)
    return content and f"{ticks}{pad}{content}{pad}{ticks}"


def _fenced(lines: Iterable[str], language: str, room: int) -> str:
    body = _cut(lines, room - 100, "\n")
    return f"{(ticks := _ticks(body, 3))}{language}\n{body}\n{ticks}"


def _ticks(content: str, least: int) -> str:
    """More backticks than the content has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def _cut(lines: Iterable[str], room: int, gap: str = "\n\n") -> str:
    """The first lines that fit, with a note if any is left out."""
    whole = list(lines)
    if _size("\n".join(whole)) <= room:
        return "\n".join(whole)
    sizes = itertools.accumulate(map(_size, whole), initial=2 * _size(_LEFT_OUT))
    return (
        "\n".join(
            line for line, size in zip(whole, itertools.islice(sizes, 1, None), strict=True) if size <= room
        )
        + gap
        + _LEFT_OUT
    )


def _size(piece: str) -> int:
    """A text's size in bytes, with the line ends after it."""
    return len(piece.encode()) + 2
