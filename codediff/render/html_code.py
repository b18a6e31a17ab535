"""Code as HTML tables. What must survive an untrusted notebook, which drops <style>, is inline."""

import html
from collections.abc import Iterable, Iterator, Sequence

from codediff.analysis.diff import Comparison, Row
from codediff.analysis.statistics import source_listing
from codediff.dialects.registry import dialect
from codediff.model.code import Document, Line
from codediff.render import blocks, segments
from codediff.render.blocks import describe
from codediff.render.segments import Fold, Segment, SourceChanges

PRE = '<pre style="margin:0;text-align:left;background:none">'
_TINTS = {"left": "248,81,73", "right": "46,160,67", "moved": "128,128,255"}
_PALETTE = (
    "31,119,180",
    "255,127,14",
    "44,160,44",
    "214,39,40",
    "148,103,189",
    "188,189,34",
    "23,190,207",
    "227,119,194",
)


class Budget:
    """How many more bytes of rows a page may take."""

    def __init__(self, size: float) -> None:
        self.left = size
        self.unlimited = size == float("inf")

    def take(self, rows: Iterable[str]) -> list[str]:
        taken = []
        for row in rows if self.left > 0 else ():
            self.left -= len(row.encode())
            if self.left < 0:
                break
            taken.append(row)
        return taken


def escape(text: str) -> str:
    return html.escape("\n".join(map(segments.printable, text.split("\n"))))


def left_out(what: str) -> str:
    return (
        f'<p>Left out to keep the notebook small: {what}. <code>save("x.html")</code> writes everything.</p>'
    )


def spans(pieces: Sequence[Segment], hint: str | None = None, mark: str = "ins") -> str:
    parts = []
    for style, text, marked in pieces:
        part = html.escape(text, quote=False)
        if style == "k" and hint:
            part, hint = f'<span class=k title="{html.escape(hint)}">{part}</span>', None
        elif style:
            part = f"<span class={style}>{part}</span>"
        parts.append(f"<{mark}>{part}</{mark}>" if marked else part)
    return "".join(parts)


def _hint(document: Document, line: Line) -> str | None:
    return dialect(document.code.language).describe(line.instruction) if line.instruction else None


def _code(document: Document, line: Line, whole: bool) -> str:
    return spans(segments.highlight(document.code.language, line.text, whole), _hint(document, line))


def _table(widths: Sequence[str], rows: Iterable[str]) -> str:
    columns = "".join(f'<col style="width:{width}">' if width else "<col>" for width in widths)
    return (
        f'<table style="width:100%;table-layout:fixed"><colgroup>{columns}</colgroup>{"".join(rows)}</table>'
    )


def _number_width(*documents: Document) -> str:
    return f"{8 * len(str(max(len(document.lines) for document in documents))) + 14}px"


def _beside(line: Line, changes: SourceChanges) -> str:
    """The cell that names a row's source, where that is another than the row's above."""
    if not changes.starts(line):
        return "<td class=o></td>"
    chain = [f"{blocks.place(s)}: {s.text.strip()[:200]}" for s in (line.source, *line.callers[:4]) if s]
    title = escape("\nfrom ".join(chain))
    return f'<td class=o style="text-align:left" title="{title}">{escape(blocks.source_label(line.source)[:120])}</td>'


def _above(line: Line, changes: SourceChanges, columns: int) -> str:
    if not changes.starts(line):
        return ""
    return f"<tr class=from><td colspan={columns}>{PRE}# {escape(blocks.source_label(line.source)[:400])}</pre></td></tr>"


def listing(block: blocks.Listing, budget: Budget) -> str:
    document, changes = block.document, SourceChanges(block.document)
    beside = changes.known and not block.with_source

    def rows() -> Iterator[str]:
        for number, line in enumerate(document.lines, 1):
            cells = f"<td class=i>{number}</td><td>{PRE}{_code(document, line, budget.unlimited)}</pre></td>"
            above = _above(line, changes, 2) if block.with_source else ""
            yield f"{above}<tr>{cells}{_beside(line, changes) if beside else ''}</tr>"

    shown = budget.take(rows())
    missing = len(document.lines) - len(shown)
    table = _table([_number_width(document), "", *["40%"] * beside], shown)
    return f"<div class=rows>{table}{left_out(f'the last {missing:,} lines') if missing else ''}</div>"


def side_by_side(block: blocks.SideBySide, budget: Budget) -> str:
    comparison = block.comparison
    sides = (comparison.left, comparison.right)
    changes = SourceChanges(*sides)
    beside = changes.known and not block.with_source
    widths = [_number_width(*sides), "", "18px", _number_width(*sides), "", *["20%"] * beside]

    def rows(run: Sequence[Row]) -> Iterator[str]:
        changes.restart()
        for row in run:
            line = segments.row_line(comparison, row)
            above = _above(line, changes, 5) if block.with_source else ""
            yield f"{above}<tr>{_cells(comparison, row, budget.unlimited)}{_beside(line, changes) if beside else ''}</tr>"

    runs = list(segments.runs(comparison.rows, block.context))
    parts = [""] * len(runs)
    end, cut = len(runs), 0
    for position, run in enumerate(runs):  # changes get the room first
        if isinstance(run, Fold):
            parts[position] = f"<p>{run} (left out)</p>"
        else:
            parts[position] = _table(widths, shown := budget.take(rows(run)))
            if len(shown) < len(run):
                end, cut = position + 1, len(run) - len(shown)
                break
        budget.left -= 300
    omitted = cut + sum(len(run.rows if isinstance(run, Fold) else run) for run in runs[end:])
    for position, run in sorted(
        enumerate(runs[:end]), key=lambda item: len(item[1][0]) if isinstance(item[1], Fold) else 0
    ):
        if isinstance(run, Fold):
            shown = budget.take(rows(run.rows)) if 400 * len(run.rows) < budget.left else []
            if len(shown) == len(run.rows):
                parts[position] = f"<details><summary>{run}</summary>{_table(widths, shown)}</details>"
            else:
                omitted += len(run.rows)
    heads = [
        f'<th colspan={span} style="text-align:left">{escape(side.code.name)} <small>{escape(describe(side))}</small></th>'
        for side, span in zip(sides, (2, 3), strict=True)
    ]
    header = _table(widths, ["<tr>", *heads, '<th style="text-align:left">Source</th>' * beside, "</tr>"])
    return f"<div class=rows>{header}{''.join(parts[:end])}{left_out(f'{omitted:,} rows') if omitted else ''}</div>"


def _cells(comparison: Comparison, row: Row, whole: bool) -> str:
    halves = []
    pieces = segments.row_segments(comparison, row, whole)
    for side, document, index, half in zip(
        ("left", "right"), (comparison.left, comparison.right), row[1:3], pieces, strict=True
    ):
        if index is None:
            where = "" if row.other is None else f"{'from' if side == 'left' else 'now'} line {row.other + 1}"
            halves.append(f'<td></td><td class=i style="text-align:left">{where}</td>')
            continue
        tint = _TINTS["moved" if row.status == "moved" else side]
        style = "" if row.status in ("same", "renamed") else f' style="background-color:rgba({tint},0.14)"'
        code = spans(half, _hint(document, document.lines[index]), "del" if side == "left" else "ins")
        halves.append(f"<td class=i>{index + 1}</td><td{style}>{PRE}{code}</pre></td>")
    title = "" if row.status == "same" else f' title="{row.status}{". " + row.reason if row.reason else ""}"'
    return f"{halves[0]}<td class=g{title}>{segments.SIGNS[row.status]}</td>{halves[1]}"


def linked(block: blocks.Linked, budget: Budget) -> str:
    """Each source line has a colour and a number, which every line made from it repeats."""
    documents = block.documents
    used = dict.fromkeys(line.source for document in documents for line in document.lines if line.source)
    sources = list(source_listing(used, documents[0]))
    tags = {source: number for number, source in enumerate(source for source in sources if source in used)}

    def row(source: object, number: object, code: str) -> str:
        if source not in tags:
            return f"{PRE}<span class=c>{number:>4}</span> {code}</pre>"
        tag = tags[source]
        style = f"margin:0;text-align:left;background-color:rgba({_PALETTE[tag % len(_PALETTE)]},0.17)"
        return f'<pre class=t{tag} style="{style}"><span class=c>{number:>4}</span> {code}</pre>'

    language = "python" if any(s.file.endswith((".py", ">")) for s in sources) else "msl"
    columns = [
        (
            "Source",
            len(sources),
            (row(s, s.line, spans(segments.highlight(language, s.text))) for s in sources),
        )
    ]
    for document in documents:
        lines = (
            row(x.source, x.source.line if x.source else "", _code(d, x, budget.unlimited))
            for d in [document]
            for x in d.lines
        )
        columns.append((describe(document), len(document.lines), lines))
    heads, cells = [], []
    for title, length, lines in columns:
        shown = Budget(budget.left / len(columns)).take(lines)
        more = left_out(f"the last {length - len(shown):,} lines") if len(shown) < length else ""
        stage, _, origin = escape(title).partition(" · ")
        heads.append(f'<th style="text-align:left">{stage} <small>{origin}</small></th>')
        cells.append(f'<td style="vertical-align:top"><div class=column>{"".join(shown)}{more}</div></td>')
    hover = ",".join(f".cd .rows:has(.t{tag}:hover) .t{tag}" for tag in range(min(len(tags), 500)))
    table = _table([""] * len(columns), ["<tr>", *heads, "</tr><tr>", *cells, "</tr>"])
    return f"<style>{hover}{{box-shadow:inset 3px 0 currentColor;font-weight:700}}</style><div class=rows>{table}</div>"
