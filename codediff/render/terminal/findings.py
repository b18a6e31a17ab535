"""Findings as text."""

from collections.abc import Iterator

from codediff.render import blocks, lanes
from codediff.render.terminal.painter import Painter
from codediff.render.views import remedy
from codediff.render.views.by_hand import by_hand_parts
from codediff.support.text import printable


def lines(block: blocks.Findings, painter: Painter) -> Iterator[str]:
    for item in block.items:
        where = f"  {blocks.place(item.source)}  {item.source.text.strip()}" if item.source else ""
        yield f"* {painter.paint(item.kind, 'changed')}{printable(where)}"
        yield from painter.wrap(item.message, "  ")
        if item._lanes:
            yield from (f"  {row}" for row in lanes.as_text(item._lanes))
            yield from painter.wrap(lanes.caption(item._lanes), "  ")
        for text, is_code in by_hand_parts(item, block.items):
            code = (f"    {printable(line)}" for line in text.splitlines())
            yield from code if is_code else painter.wrap(text, "  ")
        yield from (f"    {printable(line)}" for line in remedy.lines(item.fix, block.target))
