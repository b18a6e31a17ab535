"""What stands above a diff's rows."""

from collections.abc import Iterator, Sequence

from codediff.diff.comparison import Comparison
from codediff.model.code import Delta
from codediff.render.blocks import (
    NO_SOURCE,
    Block,
    Note,
    Section,
    SideBySide,
    Table,
    change,
    number,
    stalls_legend,
)
from codediff.render.segments import SIGNS
from codediff.render.source_lines import DiffSources
from codediff.render.views import diff_summary

_MOST_LINES = 8
_MANY_ROWS = 20  # with fewer changes, the rows tell the story themselves


def view(
    comparison: Comparison, deltas: Sequence[Delta], context: int, with_source: bool, stalls: bool = False
) -> Iterator[Block]:
    counts = comparison.counts
    excerpt = _excerpt_in_words(comparison)
    if excerpt:
        yield Note(
            f"Only the rows from {excerpt} are shown and counted. Other figures are the whole kernel's."
        )
    if comparison.identical:
        where = f" for {excerpt}" if excerpt else ""
        yield Note(f"Identical: both sides have the same {comparison.left.code.language}{where}.", "good")
    elif any(counts.values()):
        yield Note(
            "   ".join(f"{SIGNS[status]} {count:,} {status}" for status, count in counts.items() if count)
        )
    yield from (Note(reason, "warning") for reason in comparison.unseen)
    if any(counts.values()) and not excerpt and (sentence := diff_summary.inner_loop(comparison)):
        yield Note(sentence)
    if deltas:
        yield delta_table(deltas)
    if any(counts.values()) and comparison.left.cleaned and not excerpt:
        yield from _summary(comparison, counts["added"] + counts["removed"] + counts["changed"] > _MANY_ROWS)
    if stalls:
        yield stalls_legend([comparison.left, comparison.right])
    yield SideBySide(comparison, context, with_source, stalls)


def _excerpt_in_words(comparison: Comparison) -> str:
    left, right = (side.excerpt.of if side.excerpt else "" for side in (comparison.left, comparison.right))
    return (
        f"{left} on the left and {right} on the right" if left and right and left != right else left or right
    )


def delta_table(deltas: Sequence[Delta]) -> Table:
    rows = [(label, number(a, unit), number(b, unit), change(a, b, unit)) for label, a, b, unit in deltas]
    return Table(("", "Left", "Right", "Change"), rows, "lr")


def _summary(comparison: Comparison, is_open: bool) -> Iterator[Block]:
    work = diff_summary.work_in_words(comparison.left, comparison.right)
    parts: list[Block] = [Note(work)] if work else []
    if mix := diff_summary.mix_changes(comparison.left, comparison.right):
        parts.append(Note("Instruction mix: " + ", ".join(f"{kind} {change(a, b)}" for kind, a, b, _ in mix)))
    sources = DiffSources(comparison)
    if lines := diff_summary.line_changes(comparison.left, comparison.right, sources.partners):
        rows = [
            (
                sources.label_of_pair(source) if source else NO_SOURCE,
                *(f"{a:,} → {b:,}" if a != b else "" for a, b in pairs),
            )
            for source, *pairs in lines[:_MOST_LINES]
        ]
        parts.append(Table(("Source line", "Instructions", "Spills and local accesses"), rows, "cr"))
    if parts:
        yield Section("Where it changed", parts, is_open)
