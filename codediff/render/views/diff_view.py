"""What stands above a diff's rows."""

from collections.abc import Iterator, Sequence

from codediff.diff.comparison import Comparison
from codediff.model.code import Delta
from codediff.render.blocks import Block, Note, Section, SideBySide, Table, change, number, stalls_legend
from codediff.render.segments import SIGNS
from codediff.render.source_lines import SourceLines
from codediff.render.views import diff_summary

_MOST_LINES = 8
_MANY_ROWS = 20  # with fewer changes, the rows tell the story themselves


def view(
    comparison: Comparison, deltas: Sequence[Delta], context: int, with_source: bool, stalls: bool = False
) -> Iterator[Block]:
    counts = comparison.counts
    excerpt = comparison.right.excerpt or comparison.left.excerpt
    if excerpt:
        yield Note(
            f"Only the rows from {excerpt.of} are shown and counted. Other figures are the whole kernel's."
        )
    if comparison.identical:
        where = f" for {excerpt.of}" if excerpt else ""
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


def delta_table(deltas: Sequence[Delta]) -> Table:
    rows = [(label, number(a, unit), number(b, unit), change(a, b, unit)) for label, a, b, unit in deltas]
    return Table(("", "Left", "Right", "Change"), rows, "lr")


def _summary(comparison: Comparison, is_open: bool) -> Iterator[Block]:
    parts: list[Block] = []
    if mix := diff_summary.mix_changes(comparison.left, comparison.right):
        parts.append(Note("Instruction mix: " + ", ".join(f"{kind} {change(a, b)}" for kind, a, b, _ in mix)))
    if lines := diff_summary.line_changes(comparison.left, comparison.right):
        sources = SourceLines(comparison.right, other=comparison.left)
        rows = [
            (sources.label(source), *(f"{a:,} → {b:,}" if a != b else "" for a, b in pairs))
            for source, *pairs in lines[:_MOST_LINES]
        ]
        parts.append(Table(("Source line", "Instructions", "Spills and local accesses"), rows, "cr"))
    if parts:
        yield Section("Where it changed", parts, is_open)
