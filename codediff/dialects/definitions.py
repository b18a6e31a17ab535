"""Which of the user's functions a source line stands in. Line tables do not say, so this reads the source."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from codediff.dialects.base import locator
from codediff.model.code import CalleeSource, Document, Line, Locator, Source

_DEFINITION = re.compile(
    r"\s*(?:async\s+)?def\s+(\w+)|(\w+)\s*=.*\blambda\b"
    r"|.*?__(?:device|global)__(?:__launch_bounds__\(.*?\)|[^(])*?\b(?!__)(\w+)\s*\("
)
_FARTHEST_DEFINITION = 2000  # lines
_MOST_DECORATOR_LINES = 20


class Definition(NamedTuple):
    name: str
    file: str
    line: int


def with_callees_named(document: Document) -> Document:
    """The document, with each source that lies outside the kernel's own function as a `CalleeSource`."""
    named = callee_sources(document)

    def renamed(line: Line) -> Line:
        source, *callers = (named.get(frame, frame) for frame in line.frames)
        return line._replace(source=source, callers=tuple(callers))

    lines = (line if named.keys().isdisjoint(line.frames) else renamed(line) for line in document.lines)
    return replace(document, lines=tuple(lines)) if named else document


def callee_sources(document: Document, others: Iterable[Source] = ()) -> dict[Source, Source]:
    """Of the document's source lines and the `others`, those outside the kernel, each with its function's name."""
    found = definitions([*document.sources, *others], locator(document.code))
    in_order = [found[source] for source in document.sources if source in found]
    kernel = re.split(r"[(<]", document.code.name)[0].rpartition("::")[2]
    # A generated kernel has another name than its source. Its first instruction still comes from its own body.
    own = next((one for one in in_order if one.name == kernel), next(iter(in_order), None))
    return {source: CalleeSource.of(source, one.name) for source, one in found.items() if one != own}


def definitions(sources: Iterable[Source], locate: Locator) -> dict[Source, Definition]:
    """The innermost definition around each line that has one."""
    by_file: dict[str, dict[int, Source]] = {}
    for source in sources:
        if source.text:
            by_file.setdefault(source.file, {})[source.line] = source
    return {
        wanted[number]: definition
        for file, wanted in by_file.items()
        for number, definition in _scan(file, min(wanted), max(wanted), locate)
        if number in wanted
    }


def _scan(file: str, first: int, last: int, locate: Locator) -> Iterator[tuple[int, Definition]]:
    around: list[tuple[int, Definition]] = []  # with its indentation; the innermost is last
    decorators: list[int] = []  # Python counts a function from its first decorator
    for number in range(max(1, first - _FARTHEST_DEFINITION), last + _MOST_DECORATOR_LINES):
        text = source.text[:300] if (source := locate(file, number)) else ""
        code, indent = text.lstrip(), len(text) - len(text.lstrip())
        if code[:1] == "@":
            decorators.append(number)
            continue
        if definition := _DEFINITION.match(text):
            around = [outer for outer in around if outer[0] < indent]
            around.append((indent, Definition(definition[definition.lastindex or 0], file, number)))
            yield from ((line, around[-1][1]) for line in decorators)
            decorators = []
        elif code[:1] not in "#){}":
            # The outermost stays open: C++ and Python's strings have lines at the margin inside a function.
            around[1:] = [inner for inner in around[1:] if inner[0] < indent]
        if around:
            yield number, around[-1][1]
