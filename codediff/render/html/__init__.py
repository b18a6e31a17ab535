"""Blocks as HTML. It loads nothing from the network, and reads well without its script."""

import base64
import functools
import importlib.resources
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from codediff.render import blocks, lanes
from codediff.render.html import diff, listing
from codediff.render.html.markup import PRE, Budget, Detail, escape
from codediff.render.views import remedy
from codediff.render.views.by_hand import by_hand_parts

if TYPE_CHECKING:
    from codediff.analysis.findings import Finding

# With the styles, the script and the plain text beside it, a notebook's output then stays under 1 MB.
INLINE_BYTES = 880_000
_MAX_INLINE_TEXT = 2000


def fragment(parts: Iterable[blocks.Block], size: float = INLINE_BYTES) -> str:
    """Blocks as HTML, at the most detail that leaves no code out, or else at the least."""
    parts = list(parts)
    for detail in reversed(Detail):
        budget = Budget(size, detail)
        body = _all(parts, budget)
        if not (budget.omitted and budget.has_code):
            break
    style = asset("style.css") + (asset("code.css") if budget.has_code else "")
    script = navigation_script() if budget.needs_script else ""
    # The last two classes keep MathJax away from `$`.
    return f'<div class="cd tex2jax_ignore mathjax_ignore"><style>{style}</style>{_left_out(budget)}{body}{script}</div>'


def navigation_script() -> str:
    return f"<script>{asset('navigation.js')}</script>"


def page(parts: Iterable[blocks.Block], title: str) -> str:
    """A whole page, with nothing left out."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        f"<title>{escape(title)}</title></head><body>{fragment(parts, float('inf'))}</body></html>\n"
    )


@functools.cache
def asset(name: str) -> str:
    """A style sheet or a script of this package, without its comments and line breaks."""
    text = importlib.resources.files(__package__).joinpath(name).read_text("utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).split())


def _left_out(budget: Budget) -> str:
    if not budget.omitted:
        return ""
    by_line = "<code>lines=</code> shows what some source lines became, and " if budget.has_code else ""
    return (
        f"<p class=warning>Left out to keep the notebook small: {escape('; '.join(budget.omitted))}. "
        f'To see it: {by_line}<code>save("x.html")</code> writes everything.</p>'
    )


def _all(parts: Iterable[blocks.Block], budget: Budget) -> str:
    return "".join(_block(block, budget) for block in parts)


def _block(block: blocks.Block, budget: Budget) -> str:
    match block:
        case blocks.Title(text, detail):
            return f"<p><b>{_text(text, budget)}</b> <small>{_text(detail, budget)}</small></p>"
        case blocks.Note(text, "command"):
            return f"<div class=command>{PRE}{_text(text, budget)}</pre></div>"
        case blocks.Note(text, tone):
            return f'<p class={tone} style="white-space:pre-wrap">{_with_code(_text(text, budget))}</p>'
        case blocks.Table():
            return _table(block, budget)
        case blocks.Findings(items, target):
            return f"<ul>{''.join(_finding(item, items, target, budget) for item in items)}</ul>"
        case blocks.Chart(png, description):
            picture = base64.b64encode(png()).decode()
            budget.left -= len(picture)
            return f'<img width=720 alt="{escape(description)}" src="data:image/png;base64,{picture}">'
        case blocks.Section(title, inner, is_open):
            return f"<details{' open' if is_open else ''}><summary>{escape(title)}</summary>{_all(inner, budget)}</details>"
        case blocks.Listing():
            return listing.listing(block, budget)
        case blocks.Linked():
            return listing.linked(block, budget)
        case blocks.SideBySide():
            return diff.side_by_side(block, budget)


def _text(text: str, budget: Budget) -> str:
    return escape(
        text if budget.unlimited or len(text) <= _MAX_INLINE_TEXT else text[:_MAX_INLINE_TEXT] + " …"
    )


def _with_code(sentence: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code><b>\1</b></code>", sentence)


def _finding(
    finding: "Finding", among: Sequence["Finding"], target: blocks.Target | None, budget: Budget
) -> str:
    source = finding.source
    where = (
        f" <small>{escape(blocks.place(source))}</small> <code>{_text(source.text.strip(), budget)}</code>"
        if source
        else ""
    )
    message = _with_code(_text(finding.message, budget))
    picture = "".join(budget.take([lanes.as_html(finding._lanes)])) if finding._lanes else ""
    commands = "\n".join(remedy.lines(finding.fix, target))
    paste = _block(blocks.Note(commands, "command"), budget) if commands else ""
    by_hand = "".join(
        _block(blocks.Note(text, "command"), budget)
        if is_code
        else f"<p>{_with_code(_text(text, budget))}</p>"
        for text, is_code in by_hand_parts(finding, among)
    )
    return f"<li><b>{escape(finding.kind)}</b>{where}<br>{message}{picture}{by_hand}{paste}</li>"


def _table(table: blocks.Table, budget: Budget) -> str:
    def cell(tag: str, column: int, text: str) -> str:
        align, content = table.alignment(column), _text(text, budget)
        content = f"{PRE}{content}</pre>" if align == "c" and tag == "td" else content
        content = _with_code(content) if align == "s" else content
        content = f"<small>{content}</small>" if align == "d" and tag == "td" else content
        return f'<{tag} style="text-align:{"right" if align == "r" else "left"}">{content}</{tag}>'

    head = "".join(cell("th", column, text) for column, text in enumerate(table.headers))
    rows = budget.take(
        f"<tr>{''.join(cell('td', *item) for item in enumerate(row))}</tr>" for row in table.rows
    )
    if missing := len(table.rows) - len(rows):
        budget.omitted.append(f"the last {missing:,} rows of a table")
    head = f"<thead><tr>{head}</tr></thead>" if head else ""
    return f'<table style="margin-left:0">{head}<tbody>{"".join(rows)}</tbody></table>'
