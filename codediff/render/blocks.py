"""The parts that a view is made of. HTML and the terminal each draw all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Literal, NamedTuple

from codediff.analysis import schedule
from codediff.model.code import Document, Source

if TYPE_CHECKING:  # a program's report needs none of the analyses
    from codediff.analysis.findings import Finding
    from codediff.diff.comparison import Comparison

Tone = Literal["plain", "good", "warning", "command"]


@dataclass(frozen=True)
class Title:
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Note:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # a letter for each column: l(eft), r(ight), c(ode), d(im), s(entences); the last repeats

    def alignment(self, column: int) -> str:
        return self.align[min(column, len(self.align) - 1)]


class Target(NamedTuple):
    """The kernel that some findings are about, for the lines that show and time their fixes."""

    text: str  # with its options, as a magic takes them
    can_be_launched: bool


@dataclass(frozen=True)
class Findings:
    items: Sequence["Finding"]
    target: Target | None = None


@dataclass(frozen=True)
class Chart:
    """Drawn only where pictures can be shown."""

    png: Callable[[], bytes]
    description: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    open: bool = True


@dataclass(frozen=True)
class Listing:
    document: Document
    with_source: bool = False
    stalls: bool = False


@dataclass(frozen=True)
class Linked:
    """Stages in columns beside their source."""

    documents: Sequence[Document]
    stalls: bool = False


@dataclass(frozen=True)
class SideBySide:
    comparison: "Comparison"
    context: int = 3
    with_source: bool = False
    stalls: bool = False


Block = Title | Note | Table | Findings | Chart | Section | Listing | Linked | SideBySide
NO_SOURCE = "(no source line)"


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "–"
    text = (
        f"{value:,}" if isinstance(value, int) else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    )
    return text + (unit if unit in ("", "%") else f" {unit}")


def change(before: float | None, after: float | None, unit: str = "") -> str:
    if before is None or after is None or before == after:
        return ""
    return ("+" if after > before else "−") + number(abs(after - before), unit)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.4g} {unit}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def percentage(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


def shortened(text: str, most: int = 48) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def describe(document: Document) -> str:
    """A stage, with its architecture, route and tool."""
    part = document.excerpt and f"{document.excerpt.of} only"
    return " · ".join(filter(None, (document.code.language, part, str(document.code.origin))))


def stalls_legend(documents: Sequence[Document]) -> Note:
    instructions = (line.instruction for document in documents for line in document.lines if line.instruction)
    if any(map(schedule.schedule_of, instructions)):
        return Note(schedule.LEGEND)
    return Note("There are no stall counts to show: only SASS with its encodings has them.", "warning")


def place(source: Source) -> str:
    """`kernels.py:12`, or `line 12` in a cell, whose file name says nothing; with a device function's name."""
    name = PurePath(source.file).name
    if name.startswith("<") or "ipykernel" in source.file:
        return source.in_words
    return f"{name}:{source.line}" + (f" in {source.function}" if source.function else "")


def line_number(source: Source) -> str:
    """`12`; in a device function, `wrap, 12`."""
    return f"{source.function}, {source.line}" if source.function else str(source.line)


def source_parts(source: Source | None) -> tuple[str, str]:
    """A line's number and its text; or its place alone, where its text is not known."""
    if source is None:
        return NO_SOURCE, ""
    return (line_number(source), source.text.strip()) if source.text else (place(source), "")


def source_label(source: Source | None) -> str:
    return ": ".join(filter(None, source_parts(source)))
