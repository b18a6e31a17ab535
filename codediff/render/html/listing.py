"""A listing, and stages in linked columns, as HTML."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from codediff.analysis.loops import loop_marks
from codediff.analysis.source_listing import source_listing
from codediff.model.code import Document, Line, Source
from codediff.render import blocks, segments
from codediff.render.html import rows as html_rows
from codediff.render.html.markup import Budget, Detail, escape, spans
from codediff.render.html.rows import Painter, class_of, closed
from codediff.render.source_lines import ListingSources, Sources

_PALETTE = (
    "31,119,180", "255,127,14", "44,160,44", "214,39,40", "148,103,189", "188,189,34", "23,190,207", "227,119,194",
)  # fmt: skip
_SHARE_OF_LATER_STAGE = 0.6  # of the room that is left, where the columns cannot all be whole


def listing(block: blocks.Listing, budget: Budget) -> str:
    document, sources = block.document, ListingSources(block.document)
    painter = Painter(sources, budget, block.stalls)
    marks, digits = loop_marks(document), len(str(len(document.lines)))
    counts, unit = html_rows.instruction_counts(document)
    is_long = html_rows.begin(budget, len(document.shown))
    overview = html_rows.overview(sources, counts, unit, budget) if is_long else ""

    def rows() -> Iterator[tuple[Line, str]]:
        for index in document.shown:
            line, mark = document.lines[index], marks[index]
            code = f"<tt{html_rows.in_loops(mark.depth)}>{painter.code(document, line)}</tt>"
            yield line, f"{html_rows.caption(mark.starts)}<div>{index + 1:>{digits}} {code}</div>"

    beside = sources.known and not block.with_source
    shown = budget.take(painter.runs(rows(), beside))
    _note_omitted(document, len(shown), budget)
    content = overview + html_rows.pane(closed(shown), sources, counts, unit, is_long)
    kind = "listing beside" if beside else "listing"
    return html_rows.frame(content, kind, digits, (line.text for line in document.lines))


def _note_omitted(document: Document, shown: int, budget: Budget) -> None:
    if missing := len(document.shown) - shown:
        budget.omitted.append(
            f"the last {missing:,} of {len(document.shown):,} rows of {document.code.language}"
        )


def linked(block: blocks.Linked, budget: Budget) -> str:
    """Each source line has a colour and a number, which every row made from it repeats."""
    documents, sources, detail = block.documents, ListingSources(*block.documents), budget.detail
    budget.has_code = budget.needs_script = True
    counts = [html_rows.instruction_counts(document) for document in documents]
    listed = list(source_listing(sources.numbers, documents[0]))
    source_rows = Budget(budget.left / 4).take(
        _source_rows(listed, sources, counts[-1][0], documents[0].code.name, detail)
    )
    if len(source_rows) < len(listed):
        budget.omitted.append(f"the last {len(listed) - len(source_rows):,} source lines")
    index = f'<pre class=index style="{html_rows.pane_style(True)}">{"".join(budget.take(source_rows))}</pre>'

    def column(document: Document, room: Budget) -> list[str]:
        return room.take(_stage_rows(document, Painter(sources, budget, block.stalls)))

    trial = Budget(budget.left)
    columns = [column(document, trial) for document in documents]
    if trial.left < 0 and detail == Detail.LEAST:
        trial, columns = Budget(budget.left), []
        for document in reversed(documents):
            share = 1 if document is documents[0] else _SHARE_OF_LATER_STAGE
            columns.insert(0, trial.take(column(document, Budget(trial.left * share))))
    budget.left = trial.left
    heads = [_head("Source", f"{documents[-1].code.language} {counts[-1][1]}s of each line")]
    panes = [index]
    for document, rows, count in zip(documents, columns, counts, strict=True):
        _note_omitted(document, len(rows), budget)
        heads.append(_head(*blocks.describe(document).partition(" · ")[::2]))
        panes.append(html_rows.pane(closed(rows), sources, *count, is_long=True))
    cells = "".join(f'<td style="vertical-align:top">{pane}</td>' for pane in panes)
    table = f'<table style="width:100%;table-layout:fixed"><tr>{"".join(heads)}</tr><tr>{cells}</tr></table>'
    return f'<div class="rows linked">{table}</div>'


def _head(name: str, detail: str) -> str:
    return f'<th style="text-align:left">{escape(name)} <small>{escape(detail)}</small></th>'


def _run_start(sources: Sources[Line], tags: str, source: Source | None, detail: Detail) -> str:
    if source not in sources.numbers:
        return "<div>"
    colour = sources.numbers[source] % len(_PALETTE)
    if detail == Detail.FULL:
        return f'<div{class_of(tags)} style="background-color:rgba({_PALETTE[colour]},0.17)">'
    return f"<div{class_of(f'{tags} p{colour}')}>"


def _source_rows(
    listed: Sequence[Source], sources: ListingSources, counts: Counter[Source], kernel: str, detail: Detail
) -> Iterator[str]:
    language = "python" if any(source.file.endswith((".py", ">")) for source in listed) else "msl"
    several = any(source.function for source in sources.numbers)
    function = None
    for source in listed:
        name = (source.function or kernel) if source in sources.numbers else function
        heading = html_rows.caption(name) if several and name != function else ""
        start = _run_start(sources, f"t{sources.numbers.get(source)}", source, detail)
        code = spans(segments.highlight(language, source.text or blocks.place(source)))
        count = f"{counts[source]:,}" if counts[source] else ""
        function = name
        yield f"{heading}{start}<span class=v>{count:>5}</span> <i>{source.line:>3}</i> {code}</div>"


def _stage_rows(document: Document, painter: Painter[Line]) -> Iterator[str]:
    """A piece for each row, under the number of its source line."""
    marks, end = loop_marks(document), ""
    for tags, run in itertools.groupby(document.shown, lambda index: painter.tags(document.lines[index])):
        for position, index in enumerate(run):
            line = document.lines[index]
            start = "\n" if position else end + _run_start(painter.sources, tags, line.source, painter.detail)
            number = escape(f" {blocks.line_number(line.source) if line.source else '':>3}")
            number = f"<i>{number}</i>" if painter.detail > Detail.BARE else number
            yield f"{start}{html_rows.caption(marks[index].starts)}{number} {painter.code(document, line)}"
        end = "</div>"
