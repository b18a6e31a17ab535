"""The source lines behind a view: what each is called, and where one gives way to the next."""

import functools
import re

from codediff.dialects.base import locator
from codediff.diff.excerpt import frames
from codediff.model.code import Document, Line, Locator, Source
from codediff.render import blocks
from codediff.support.alignment import common_subsequence

_DEFINITION = re.compile(
    r"\s*(?:async\s+)?def\s+(\w+)|.*?__(?:device|global)__(?:__launch_bounds__\(.*?\)|[^(])*?\b(?!__)(\w+)\s*\("
)
_FARTHEST_DEFINITION = 2000  # lines


class SourceLines:
    """For a diff, `other` is the left side: where its source is the right side's too, the two are one line."""

    def __init__(self, *documents: Document, other: Document | None = None) -> None:
        self._locate: dict[Source, Locator] = {}
        for document in filter(None, (other, *documents)):
            self._locate |= dict.fromkeys(_sources(document), locator(document.code))
        self._equal = _equal_lines(other, documents[0]) if other else {}
        self.known = bool(self._locate)
        self.numbers = {
            source: number
            for number, source in enumerate(source for source in self._locate if source not in self._equal)
        }
        self.function = functools.cache(self._function)
        # The first source of a document is the outermost line of its first instruction.
        firsts = (next(iter(_sources(document)), None) for document in filter(None, (other, *documents)))
        self._kernels = {self.function(first) for first in firsts if first}
        self._last: tuple[Source, ...] | None = None

    def of(self, line: Line) -> tuple[Source, ...]:
        """The line's own source, then the calls that it was inlined into."""
        return tuple(self._equal.get(source, source) for source in frames(line))

    def label(self, source: Source | None) -> str:
        """`12: x = y`; a device function's line starts with its name."""
        name = self.function(source) if source else None
        text = blocks.source_label(source)
        return f"{name}, {text}" if name and name not in self._kernels else text

    def starts(self, line: Line) -> bool:
        """Asked line after line: is its source another than the one before?"""
        if not self.known or not (line.instruction or line.source):
            return False
        started, self._last = self.of(line) != self._last, self.of(line)
        return started

    def restart(self) -> None:
        self._last = None

    def heading(self, line: Line) -> str:
        return self.label(next(iter(self.of(line)), None))

    def _function(self, source: Source) -> str | None:
        """Line tables name no functions, so this reads the source: the nearest definition that encloses it."""
        locate = self._locate.get(source)
        if locate is None or not source.text:
            return None
        step = 1 if source.text.lstrip().startswith("@") else -1  # a function starts at its decorator
        indent = _indent(source.text) + 1
        for number in range(source.line, max(0, source.line + step * _FARTHEST_DEFINITION), step):
            text = near.text[:300] if (near := locate(source.file, number)) else ""
            if text.strip() and _indent(text) < indent:
                if definition := _DEFINITION.match(text):
                    return definition[1] or definition[2]
                if step < 0 and text.lstrip()[0] not in "#){}":
                    indent = max(_indent(text), 1)
        return None


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _sources(document: Document) -> dict[Source, None]:
    return dict.fromkeys(source for line in document.lines for source in reversed(frames(line)))


def _equal_lines(left: Document, right: Document) -> dict[Source, Source]:
    ours, theirs = sorted(_sources(left)), sorted(_sources(right))
    pairs = common_subsequence(
        *([source.text.strip() or source for source in side] for side in (ours, theirs))
    )
    shared = set(theirs)
    return {ours[i]: theirs[j] for i, j in pairs if ours[i] not in shared}
