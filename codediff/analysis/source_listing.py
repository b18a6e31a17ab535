"""The source lines to show beside some code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from codediff.dialects.base import locator
from codediff.model.code import Document, Source

_MAX_GAP = 12  # source lines with no code of their own are shown, unless there are more in a row than this


def source_listing(sources: Iterable[Source], document: Document) -> Iterator[Source]:
    """These lines file by file, with short gaps between them filled."""
    locate = locator(document.code)
    files: dict[str, set[Source]] = defaultdict(set)
    for source in sources:
        files[source.file].add(source)
    for file, used in files.items():
        last = None
        for source in sorted(used):
            if last is not None and source.line - last <= _MAX_GAP:
                between = (locate(file, number) for number in range(last + 1, source.line))
                yield from (line for line in between if line and line.text)
            yield source
            last = source.line
