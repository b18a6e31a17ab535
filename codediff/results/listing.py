"""One stage of one kernel."""

from collections.abc import Iterator, Sequence
from typing import Any

from codediff.model.code import Document, Line
from codediff.model.errors import Error
from codediff.pipeline.compilation import Compilation
from codediff.render import blocks
from codediff.render.source_lines import ListingSources
from codediff.results.base import Result, plain

_COMMENT = {
    "llvm": ";",
    "gcn": ";",
    "spirv": ";",
    "ptx": "//",
    "sass": "//",
    "mlir": "//",
    "ttir": "//",
    "ttgir": "//",
    "msl": "//",
}


class Listing(Result):
    """`text`, and `lines`, each with its `text` and its `source` (`file`, `line`, `text`) or None."""

    def __init__(
        self,
        compilation: Compilation | None,  # None for code that another process built
        document: Document,
        with_source: bool = False,
        beside: Sequence[Document] = (),
        stalls: bool = False,
    ) -> None:
        self._compilation, self._document, self._beside = compilation, document, beside
        self._with_source, self._stalls = with_source, stalls
        self.lines: tuple[Line, ...] = tuple(document.lines[index] for index in document.shown)
        self.kernel, self.stage = document.code.name, document.code.language
        origin = document.code.origin
        self.arch, self.route, self.tool, self.notes = origin.arch, origin.route, origin.tool, origin.notes

    @property
    def text(self) -> str:
        """The code; with `source=True`, its source lines stand in it as comments."""
        if not (self._document.cleaned or self._with_source or self._document.excerpt):
            return self._document.code.text
        sources, parts = ListingSources(self._document), []
        for line in self.lines:
            if self._with_source and sources.starts(line):
                parts.append(f"{_COMMENT.get(self.stage, '#')} {blocks.source_label(line.source)}")
            parts.append(line.text)
        return "\n".join(parts) + "\n"

    def to_dict(self) -> dict[str, Any]:
        header = {
            name: plain(getattr(self, name)) for name in ("kernel", "stage", "arch", "route", "tool", "notes")
        }
        return {**header, "text": self.text, "lines": [line_dict(line) for line in self.lines]}

    def _blocks(self) -> Iterator[blocks.Block]:
        yield blocks.Title(self.kernel, blocks.describe(self._document))
        if self._document.excerpt and not self.lines:
            yield blocks.Note(
                f"No {self.stage} comes from {self._document.excerpt.of}. A compiler drops work that is not "
                "needed, and may count the rest to a neighbouring line."
            )
        if self._stalls:
            yield blocks.stalls_legend([self._document])
        if self._beside:
            yield blocks.Linked([*self._beside, self._document], self._stalls)
        elif self.lines:
            yield blocks.Listing(self._document, self._with_source, self._stalls)

    def _file_content(self, suffix: str) -> bytes:
        if suffix in (".html", ".htm", ".json", ".md"):
            return super()._file_content(suffix)
        if suffix == ".cubin":
            built = self._compilation and self._compilation.has_binary and self._compilation.build().cubin
            if not (cubin := built or self._document.code.cubin):
                raise Error(f"{self.kernel} has no cubin here.", "Save it as .html, .json or .txt.")
            return cubin
        # Tools can read the compiler's own text, and cannot read the cleaned one.
        return (self._document.code.text if suffix == f".{self.stage}" else self.text).encode()


def line_dict(line: Line) -> dict[str, Any]:
    return {"text": line.text, "source": line.source and line.source._asdict()}
