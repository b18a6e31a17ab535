"""The table and the notes that a diff of many kernels and the gate share."""

from collections.abc import Iterable, Iterator, Sequence

from codediff.render.blocks import Note, Table
from codediff.render.views.capture_view import shortened
from codediff.review.gate import FIGURES, Change

_LABEL_LENGTH = 72
_MOST_NAMED = 20  # kernels in one note


def table(changes: Sequence[tuple[str, Change]]) -> Table:
    """A row for each status and change. A figure has a column if some kernel has it."""
    sides = [side for _, change in changes for side in (change.before, change.after) if side]
    names = [name for name in FIGURES if any(side.figures.get(name) for side in sides)]
    rows = [
        (shortened(change.kernel.label, _LABEL_LENGTH), status, *(_cell(name, change) for name in names))
        for status, change in changes
    ]
    return Table(("Kernel", "Status", *(FIGURES[name].title for name in names)), rows, "clr")


def regressions(changes: Iterable[Change]) -> Iterator[Note]:
    for change in changes:
        yield from (Note(f"{change.kernel.label}: {text}", "warning") for text in change.regressions)


def not_compared(changes: Iterable[Change]) -> Iterator[Note]:
    """One note for each reason why a kernel has no code on a side."""
    labels: dict[str, list[str]] = {}
    for change in changes:
        reason = next((side.reason for side in (change.after, change.before) if side and side.reason), "")
        if reason and not (change.regressions and change.kernel.reason):
            labels.setdefault(reason if change.kernel.reason else f"Before the change: {reason}", []).append(
                change.kernel.label
            )
    for reason, own in labels.items():
        more = f" and {len(own) - _MOST_NAMED:,} more" if len(own) > _MOST_NAMED else ""
        yield Note(
            f"{', '.join(own[:_MOST_NAMED])}{more} {'are' if own[1:] else 'is'} not compared. {reason}"
        )


def _cell(name: str, change: Change) -> str:
    values = (side.figures.get(name) for side in (change.before, change.after) if side)
    return " → ".join(dict.fromkeys("–" if value is None else FIGURES[name].text(value) for value in values))
