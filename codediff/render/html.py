"""Blocks as HTML, with no script and nothing from the network."""

import base64
import functools
import importlib.resources
from collections.abc import Iterable

from codediff.analysis.findings import Finding
from codediff.render import blocks, html_code
from codediff.render.html_code import PRE, Budget, escape

# With the plain text beside it and JSON's escapes, a notebook's output then stays under 1 MB.
INLINE_BYTES = 650_000
_MAX_INLINE_TEXT = 2000


def fragment(parts: Iterable[blocks.Block], size: float = INLINE_BYTES) -> str:
    # The last two classes keep MathJax away from `$`.
    body = _all(parts, Budget(size))
    return f'<div class="cd tex2jax_ignore mathjax_ignore"><style>{_style()}</style>{body}</div>'


def page(parts: Iterable[blocks.Block], title: str) -> str:
    """A whole page, with nothing left out."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        f"<title>{escape(title)}</title></head><body>{fragment(parts, float('inf'))}</body></html>\n"
    )


@functools.cache
def _style() -> str:
    return " ".join(importlib.resources.files("codediff.render").joinpath("style.css").read_text().split())


def _all(parts: Iterable[blocks.Block], budget: Budget) -> str:
    return "".join(_block(block, budget) for block in parts)


def _block(block: blocks.Block, budget: Budget) -> str:
    match block:
        case blocks.Title(text, detail):
            return f"<p><b>{_text(text, budget)}</b> <small>{_text(detail, budget)}</small></p>"
        case blocks.Note(text, "command"):
            return f"<div class=command>{PRE}{_text(text, budget)}</pre></div>"
        case blocks.Note(text, tone):
            return f'<p class={tone} style="white-space:pre-wrap">{_text(text, budget)}</p>'
        case blocks.Table():
            return _table(block, budget)
        case blocks.Findings(items):
            return f"<ul>{''.join(_finding(item, budget) for item in items)}</ul>"
        case blocks.Chart(png, description):
            picture = base64.b64encode(png()).decode()
            budget.left -= len(picture)
            return f'<img width=720 alt="{escape(description)}" src="data:image/png;base64,{picture}">'
        case blocks.Section(title, inner, is_open):
            return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{_all(inner, budget)}</details>"
        case blocks.Listing():
            return html_code.listing(block, budget)
        case blocks.Linked():
            return html_code.linked(block, budget)
        case blocks.SideBySide():
            return html_code.side_by_side(block, budget)


def _text(text: str, budget: Budget) -> str:
    return escape(
        text if budget.unlimited or len(text) <= _MAX_INLINE_TEXT else text[:_MAX_INLINE_TEXT] + " …"
    )


def _finding(finding: Finding, budget: Budget) -> str:
    source = finding.source
    where = (
        f" <small>{escape(blocks.place(source))}</small> <code>{_text(source.text.strip(), budget)}</code>"
        if source
        else ""
    )
    return f"<li><b>{escape(finding.kind)}</b>{where}<br>{_text(finding.message, budget)}</li>"


def _table(table: blocks.Table, budget: Budget) -> str:
    def cell(tag: str, column: int, text: str) -> str:
        align, content = table.alignment(column), _text(text, budget)
        content = f"{PRE}{content}</pre>" if align == "c" and tag == "td" else content
        content = f"<small>{content}</small>" if align == "d" and tag == "td" else content
        return f'<{tag} style="text-align:{"right" if align == "r" else "left"}">{content}</{tag}>'

    head = "".join(cell("th", column, text) for column, text in enumerate(table.headers))
    rows = budget.take(
        f"<tr>{''.join(cell('td', *item) for item in enumerate(row))}</tr>" for row in table.rows
    )
    missing = len(table.rows) - len(rows)
    return (
        f'<table style="margin-left:0">{f"<thead><tr>{head}</tr></thead>" if head else ""}<tbody>{"".join(rows)}</tbody></table>'
        + (html_code.left_out(f"{missing:,} rows") if missing else "")
    )
