"""What ties a saved kernel's code to its source lines, once its compiler and its cells are gone."""

import posixpath
from dataclasses import dataclass, field

from codediff.model.binary import PtxModule
from codediff.model.code import Source


@dataclass
class LineInfo:
    # For each module, the same code with `.loc` directives; the module itself if it has its own, or can get none.
    builds: dict[PtxModule, PtxModule] = field(default_factory=dict, repr=False)
    # The user's line for each file and line that those name, and for the other lines of the same functions.
    sources: dict[tuple[str, int], Source] = field(default_factory=dict, repr=False)
    is_from_file: bool = False

    def add(self, file: str, line: int, source: Source) -> None:
        self.sources[posixpath.normpath(file), line] = source

    def locate(self, file: str, line: int) -> Source | None:
        return self.sources.get((posixpath.normpath(file), line))
