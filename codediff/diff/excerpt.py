"""What some source lines became, in a listing or a diff: the option `lines=`."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from codediff.diff.comparison import Comparison
from codediff.model.code import Document, Excerpt, Source
from codediff.model.errors import Error

_SPAN = re.compile(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*")
_USAGE = 'Give a line number, a range or a list of them: 35, range(35, 41), "35-40" or [35, 52].'


def line_ranges(given: Any) -> tuple[range, ...]:
    """The user's `lines`, as ranges that are not empty."""
    parts = given.split(",") if isinstance(given, str) else given
    is_list = isinstance(parts, Iterable) and not isinstance(parts, range | bytes)
    ranges = tuple(_line_range(part) for part in (parts if is_list else [parts]))
    if not ranges or not all(span and span[0] > 0 for span in ranges):
        raise Error(f"lines is {given!r}.", _USAGE)
    return ranges


def _line_range(part: Any) -> range:
    if isinstance(part, range):
        return part if part.step > 0 else part[::-1]
    if isinstance(part, str) and (span := _SPAN.fullmatch(part)):
        return range(int(span[1]), int(span[2] or span[1]) + 1)
    if hasattr(part, "__index__") and not isinstance(part, bool):
        return range(int(part), int(part) + 1)
    return range(0)


def of_documents(documents: Sequence[Document], wanted: Sequence[tuple[range, ...] | None]) -> list[Document]:
    """Each document, narrowed to its wanted lines. Lines that lie outside all of them are a mistake."""
    asked = [(document, ranges) for document, ranges in zip(documents, wanted, strict=True) if ranges]
    if asked and not any(_reaches(document, ranges) for document, ranges in asked):
        document, ranges = asked[-1]
        if not (numbers := _numbers(document)):
            raise Error(
                f"The {document.code.language} of {document.code.name} has no source lines.",
                "Leave lines out, or build the file with -lineinfo.",
            )
        raise Error(
            f"{document.code.name} has no code from {_describe(ranges)}.",
            f"Its code comes from lines {min(numbers)} to {max(numbers)}.",
        )
    return [
        _narrowed(document, ranges) if ranges else document
        for document, ranges in zip(documents, wanted, strict=True)
    ]


def of_comparison(comparison: Comparison, wanted: Sequence[tuple[range, ...] | None]) -> Comparison:
    """The rows in which either side comes from a wanted line. The pairing is that of the whole kernels."""
    if not any(wanted):
        return comparison
    left, right = of_documents((comparison.left, comparison.right), wanted)
    ours, theirs = (set(side.excerpt.indices if side.excerpt else ()) for side in (left, right))
    rows = tuple(
        row
        for row in comparison.rows
        if row.left in ours or row.right in theirs or row.other in (ours if row.left is None else theirs)
    )
    return replace(comparison, left=left, right=right, rows=rows)


def _numbers(document: Document) -> set[int]:
    return {source.line for source in document.sources}


def _reaches(document: Document, ranges: Sequence[range]) -> bool:
    numbers = _numbers(document)
    return bool(numbers) and any(span[0] <= max(numbers) and span[-1] >= min(numbers) for span in ranges)


def _narrowed(document: Document, ranges: Sequence[range]) -> Document:
    chosen = {span: _lines_in(document, span) for span in ranges}
    wanted = {source for sources in chosen.values() for source in sources}
    indices = tuple(index for index, line in enumerate(document.lines) if not wanted.isdisjoint(line.frames))
    owners = [{source.function for source in sources} for sources in chosen.values()]
    return replace(document, excerpt=Excerpt(_describe(list(chosen), owners), indices))


def _lines_in(document: Document, span: range) -> list[Source]:
    """Numbers mean the kernel's own file or cell, and another only if the kernel's has no code among them."""
    home = next((source.file for source in document.sources if not source.function), None)
    found = [source for source in document.sources if source.line in span]
    return [source for source in found if source.file == home] or found


def _describe(ranges: Sequence[range], owners: Sequence[set[str]] = ()) -> str:
    """`owners` are the functions that each range lies in. Those of a range outside the kernel are named."""
    parts = []
    for span, functions in itertools.zip_longest(ranges, owners):
        numbers = str(span[0]) if len(span) == 1 else f"{span[0]} to {span[-1]}"
        step = f" by {span.step}" if len(span) > 1 and span.step > 1 else ""
        owner = f" of {' and '.join(sorted(functions))}" if functions and all(functions) else ""
        parts.append(numbers + step + owner)
    return f"{'line' if sum(map(len, ranges)) == 1 else 'lines'} {', '.join(parts)}"
