"""The source lines behind a view's rows: what each is called, and where one gives way to the next."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from codediff.analysis.source_listing import source_listing
from codediff.diff import source_pairing
from codediff.diff.comparison import Comparison, Row
from codediff.model.code import Document, Line, Source
from codediff.render import blocks

T = TypeVar("T")  # a row of the view


class Sources(ABC, Generic[T]):
    def __init__(self, sources: Iterable[Source]) -> None:
        self.numbers = {source: number for number, source in enumerate(dict.fromkeys(sources))}
        self.known = bool(self.numbers)
        self._last: object = None

    @abstractmethod
    def lines(self, row: T) -> Sequence[Line]:
        """The code in a row: one line, or one for each side."""

    @abstractmethod
    def heading(self, row: T) -> list[tuple[str, str]]:
        """Where a row comes from, as a place and its text. Sides that differ have one each."""

    def of(self, row: T) -> tuple[Source, ...]:
        """The row's own source, then the calls that it was inlined into."""
        return self.lines(row)[0].frames

    def merged(self, source: Source) -> Source:
        """The key in `numbers` that stands for a line."""
        return source

    def label(self, source: Source) -> str:
        return blocks.source_label(source)

    def remarks(self, row: T) -> list[str]:
        return [f"{place}: {text}" if text else place for place, text in self.heading(row)]

    def starts(self, row: T) -> bool:
        """Asked row after row: is its source another than the one before?"""
        if not self.known or not any(line.instruction or line.source for line in self.lines(row)):
            return False
        before, self._last = self._last, (self.of(row), self.heading(row))
        return before != self._last

    def restart(self) -> None:
        self._last = None


class ListingSources(Sources[Line]):
    def __init__(self, *documents: Document) -> None:
        super().__init__(source for document in documents for source in document.sources)

    def lines(self, row: Line) -> Sequence[Line]:
        return (row,)

    def heading(self, row: Line) -> list[tuple[str, str]]:
        return [blocks.source_parts(row.source)]


class DiffSources(Sources[Row]):
    """Each side has its own lines. Two with the same text are twins, which are counted and picked as one."""

    def __init__(self, comparison: Comparison) -> None:
        self._sides = comparison.left, comparison.right
        self._left, self._right = (side.sources for side in self._sides)
        # With the lines between, which may have code on the other side alone.
        self.partners = source_pairing.paired(*(source_listing(side.sources, side) for side in self._sides))
        self._left_partners = {right: left for left, right in self.partners.items()}
        self._twins = {
            left: right for left, right in self.partners.items() if left.text.strip() == right.text.strip()
        }
        super().__init__([*self._right, *map(self.merged, self._left)])

    def merged(self, source: Source) -> Source:
        return self._twins.get(source, source)

    def lines(self, row: Row) -> Sequence[Line]:
        return [line for line in reversed(self.halves(row)) if line]

    def halves(self, row: Row) -> list[Line | None]:
        indices = zip(self._sides, (row.left, row.right), strict=True)
        return [None if index is None else side.lines[index] for side, index in indices]

    def of(self, row: Row) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(self.merged(source) for line in self.lines(row) for source in line.frames))

    def heading(self, row: Row) -> list[tuple[str, str]]:
        """It names no side where both have that very line under that number."""
        left, right = (line and line.source for line in self.halves(row))
        places = list(dict.fromkeys(self.merged(source) for source in (left, right) if source))
        if not places:
            return [blocks.source_parts(None)]
        if len(places) == 1 and None not in (line.source for line in self.lines(row)):
            twin = self._left_twin(places[0])
            if twin and blocks.source_parts(twin) == blocks.source_parts(places[0]):
                return [blocks.source_parts(twin)]
            return [_whose(left, right)]
        return [_whose(*sides) for sides in ((left, None), (None, right)) if any(sides)]

    def label(self, source: Source) -> str:
        """A line's label, which always says whose the line is."""
        twin = self._left_twin(source)
        is_rights = twin or source in self._right or source in self._left_partners
        return ": ".join(filter(None, _whose(twin, source) if is_rights else _whose(source, None)))

    def label_of_pair(self, source: Source) -> str:
        """For a line of the right side, with the number of the left line that it is an edit of."""
        partner = self._left_partners.get(source)
        if partner is None or self._left_twin(source):
            return self.label(source)
        return "Right {} (was left {was}): {}".format(*blocks.source_parts(source), was=partner.line)

    def _left_twin(self, source: Source) -> Source | None:
        partner = self._left_partners.get(source)
        return partner if partner in self._twins else None


def _whose(left: Source | None, right: Source | None) -> tuple[str, str]:
    (ours, _), (theirs, _) = blocks.source_parts(left), blocks.source_parts(right)
    _, text = blocks.source_parts(right or left)
    if left and right:
        return f"Both {ours}" if ours == theirs else f"Left {ours}, right {theirs}", text
    return f"Left {ours}" if left else f"Right {theirs}", text
