"""The table and the notes that a diff of many kernels and the gate share."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from codediff.render.blocks import Note, Table, counted, shortened
from codediff.review.gate import FIGURES, Change

_ALWAYS = ("time", "instructions", "registers")
_ARROW = " → "
_LABEL_LENGTH = 72
_MOST_NAMED = 20  # kernels in one note


def table(changes: Sequence[tuple[str, Change]], only_what_differs: bool = False) -> Table:
    """A row for each status and change. A figure has a column if some kernel has it."""
    sides = [side for _, change in changes for side in (change.before, change.after) if side]
    columns = {
        name: [_cell(name, change) for _, change in changes]
        for name in FIGURES
        if any(side.figures.get(name) for side in sides)
    }
    if only_what_differs:
        columns = {
            name: cells for name, cells in columns.items() if name in _ALWAYS or _ARROW in "".join(cells)
        }
    rows = [
        (shortened(change.kernel.label, _LABEL_LENGTH), status, *cells)
        for (status, change), *cells in zip(changes, *columns.values(), strict=True)
    ]
    return Table(("Kernel", "Status", *(FIGURES[name].title for name in columns)), rows, "clr")


def regressions(changes: Iterable[Change]) -> Iterator[Note]:
    for change in changes:
        yield from (Note(f"{change.kernel.label}: {text}", "warning") for text in change.regressions)


def not_compared(changes: Iterable[Change]) -> Iterator[Note]:
    """Why kernels have no code on a side, unless that is a regression and so already told."""
    reasons, without_kernels = {}, 0
    for before, after, regressions in changes:
        if after and after.holds_no_kernel:
            without_kernels += 1
        elif after and after.reason and not regressions:
            reasons[after.label] = after.reason
        elif after and before and before.reason and not after.reason:
            reasons[after.label] = f"Before the change: {before.reason}"
    yield from (Note(f"Not compared: {text}") for text in grouped(reasons))
    if without_kernels:
        yield Note(f"{counted(without_kernels, 'module')} with no sign of a kernel did not import.")


def grouped(reasons: Mapping[str, str]) -> Iterator[str]:
    """Each reason once, after the labels that share it. Modules that lack one library share theirs."""
    labels: dict[str, list[str]] = {}
    for label, reason in reasons.items():
        labels.setdefault(
            re.sub(r"^Importing \S+ failed( on line \d+)?", "Importing failed", reason), []
        ).append(label)
    for reason, own in labels.items():
        more = f" and {len(own) - _MOST_NAMED:,} more" if len(own) > _MOST_NAMED else ""
        yield f"{', '.join(own[:_MOST_NAMED])}{more}: {reason if own[1:] else reasons[own[0]]}"


def _cell(name: str, change: Change) -> str:
    values = (side.figures.get(name) for side in (change.before, change.after) if side)
    return _ARROW.join(dict.fromkeys("–" if value is None else FIGURES[name].text(value) for value in values))
