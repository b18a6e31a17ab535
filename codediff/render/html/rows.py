"""What listings, diffs and linked columns share: rows of code, in runs by source line, in panes that scroll.

A run has the class `tN` for each source line N that it comes from, which is all that navigation.js goes by.
Rows are text in a <pre>, so that they read in order where styles and scripts are stripped.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic

from codediff.analysis import schedule
from codediff.dialects.registry import dialect
from codediff.model.code import Document, Line, Source
from codediff.render import blocks, segments
from codediff.render.html.markup import Budget, Detail, escape, spans
from codediff.render.segments import Segment
from codediff.render.source_lines import Sources, T

_MOST_ROWS_UNSCROLLED = 60
_PANE = "margin:0;text-align:left;background:none;white-space:pre;overflow:auto"
_MOST_IN_OVERVIEW = 200
_BAR = 12  # characters


class Painter(Generic[T]):
    """Draws one view's rows. What it has spelt out once, it repeats only at full detail."""

    def __init__(self, sources: Sources[T], budget: Budget, stalls: bool = False) -> None:
        self.sources, self.detail, self.budget, self._stalls = sources, budget.detail, budget, stalls
        self._hinted: set[str] = set()
        self._labelled: set[tuple[str, str]] = set()

    def code(self, document: Document, line: Line, pieces: Sequence[Segment] = (), mark: str = "ins") -> str:
        pieces = pieces or segments.highlight(document.code.language, line.text, self.budget.unlimited)
        hint = dialect(document.code.language).describe(line.instruction) if line.instruction else None
        return self._schedule(line) + spans(pieces, self._once(hint), mark, self.detail > Detail.BARE)

    def tags(self, row: T) -> str:
        return " ".join(f"t{self.sources.numbers[source]}" for source in self.sources.of(row))

    def run_attributes(self, row: T, classes: str = "") -> str:
        """Where a diff's sides come from two lines, a click on the left one picks the left's."""
        tags, lines = self.tags(row), self.sources.lines(row)
        attributes = class_of(f"{tags} {classes}".strip())
        if len(lines) > 1 and lines[1].source:
            left = f"t{self.sources.numbers[self.sources.merged(lines[1].source)]}"
            return attributes if tags.split()[0] == left else f"{attributes} data-left={left}"
        return attributes

    def runs(self, rows: Iterable[tuple[T, str]], beside: bool) -> Iterator[str]:
        """A piece for each row. Close the last run with `closed`."""
        self.sources.restart()
        for count, (row, drawn) in enumerate(rows):
            if self.sources.starts(row):
                start = f"<div{self.run_attributes(row)}>{self._label(row, beside)}"
                yield f"</div>{start}{drawn}" if count else start + drawn
            else:
                yield drawn if count else f"<div>{drawn}"

    def _label(self, row: T, beside: bool) -> str:
        heading, remarks = self.sources.heading(row), self.sources.remarks(row)
        is_known = self.detail < Detail.FULL and self._labelled.issuperset(heading)
        self._labelled.update(heading)
        if is_known and self.detail <= Detail.BARE:
            remarks = [place.replace(blocks.NO_SOURCE, "-") for place, _ in heading]
        if is_known or self.detail <= Detail.BARE:
            return f"<small>{_lines(remarks, 60)}</small>"
        chains = (line.frames[:5] for line in reversed(self.sources.lines(row)))
        title = "\n".join(dict.fromkeys(filter(None, map(_inlining, chains))))
        style = ' style="float:right;opacity:0.7"' if beside and self.detail == Detail.FULL else ""
        return f'<small title="{escape(title)}"{style}>{_lines(remarks, 120 if beside else 400)}</small>'

    def _schedule(self, line: Line) -> str:
        if not self._stalls:
            return ""
        found = schedule.schedule_of(line.instruction) if line.instruction else None
        if found is None:
            return ""
        hint = self._once(found.explanation)
        title = f' title="{escape(hint)}"' if hint else ""
        return f"<i{title}>{escape(str(found))}</i>"

    def _once(self, hint: str | None) -> str | None:
        if hint is None or (self.detail < Detail.FULL and hint in self._hinted):
            return None
        self._hinted.add(hint)
        return hint


def _inlining(frames: Sequence[Source]) -> str:
    return "\nfrom ".join(f"{blocks.place(source)}: {source.text.strip()[:200]}" for source in frames)


def _lines(texts: Iterable[str], most: int) -> str:
    return escape("\n".join(_cut(text, most) for text in texts))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def begin(budget: Budget, rows: int) -> bool:
    """Note that a view of so many rows is drawn, and say whether it is long."""
    is_long = rows > _MOST_ROWS_UNSCROLLED
    budget.has_code, budget.needs_script = True, budget.needs_script or is_long
    return is_long


def closed(pieces: Sequence[str]) -> str:
    return f"{''.join(pieces)}</div>" if pieces else ""


def class_of(names: str) -> str:
    return f' class="{names}"' if " " in names else f" class={names}" if names else ""


def in_loops(depth: int) -> str:
    """The attribute that gives a cell of code a bar for each loop around it."""
    return f" class=d{min(depth, 4)}" if depth else ""


def caption(loop: object) -> str:
    return f"<em>{escape(str(loop))}</em>" if loop else ""


def instruction_counts(document: Document) -> tuple[Counter[Source], str]:
    """How much each source line became, with what it calls; and of what."""
    lines = [document.lines[index] for index in document.shown]
    instructions = [line for line in lines if line.instruction]
    counts = Counter(source for line in instructions or lines for source in line.frames)
    return counts, "instruction" if instructions else "row"


def pane_style(is_long: bool) -> str:
    """Even a short view has a limit, since its folds may hold much more."""
    return f"{_PANE};max-height:{48 if is_long else 160}em"


def pane(content: str, sources: Sources[Any], counts: Counter[Source], unit: str, is_long: bool) -> str:
    figures = ",".join(str(counts[source]) for source in sources.numbers)
    return f'<pre class=pane style="{pane_style(is_long)}" data-counts="{figures}" data-unit="{unit}">{content}</pre>'


def overview(sources: Sources[Any], counts: Counter[Source], unit: str, budget: Budget) -> str:
    """The source lines of a long view, with how much of it each is."""
    if not counts:
        return ""
    most = max(counts.values())
    files = {source.file: None for source in sources.numbers}
    chosen = sorted(
        dict(counts.most_common(_MOST_IN_OVERVIEW)), key=lambda s: (list(files).index(s.file), s.line)
    )
    rows = budget.take(
        f"<div class=t{sources.numbers[source]}>{counts[source]:>6,} "
        f"<span class=v>{'■' * -(-counts[source] * _BAR // most):<{_BAR}}</span> "
        f"{escape(_cut(sources.label(source), 120))}</div>"
        for source in chosen
    )
    top = escape(_cut(sources.label(counts.most_common(1)[0][0]), 60))
    return (
        f"<details class=overview><summary>Overview: {unit}s by source line. The most, {most:,}, are from {top}"
        f'</summary><pre class=index style="{pane_style(True)}">{"".join(rows)}</pre></details>'
    )


def frame(content: str, kind: str, digits: int, texts: Iterable[str]) -> str:
    """A view's box. No column gets narrower than the longest of its tokens, so that none breaks."""
    words = (word for text in itertools.islice(texts, 20_000) for word in text.split())
    longest = min(max(map(len, words), default=0), 40)
    return f'<div class="rows {kind}" style="--digits:{digits}ch;--token:{longest + 2}ch">{content}</div>'
