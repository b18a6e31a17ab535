"""Collects what Numba would link into a kernel, and the files that this comes from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.cuda.core import config
from numba.cuda.cudadrv import driver

from codediff.frontends.common.recompile import LinkedFile, Watched

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include\b[ \t]*(?:["<]([^">\n]+))?', re.MULTILINE)


class Gatherer(driver._Linker):  # type: ignore[misc]
    """It reads files afresh, where Numba keeps the first content it saw."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.sources: list[LinkedFile | Watched] = []

    def add_file_guess_ext(self, linked: Any, *more: Any) -> None:
        if not isinstance(linked, str):
            self.sources.append(Watched(lambda: linked.data))  # it may be a stream that is written again
        super().add_file_guess_ext(linked, *more)

    def add_cu_file(self, path: str) -> None:
        self.add_file(path, "cu")

    def add_file(self, path: str, kind: Any) -> None:
        self.sources.append(LinkedFile(path))
        content, name = Path(path).read_bytes(), Path(path).name
        if kind == "cu":
            self.add_cu(content, name)
        else:
            self.add_data(content, kind, name)

    def add_cu(self, source: str | bytes, name: str) -> None:
        text = source.encode() if isinstance(source, str) else source
        self.sources += _headers(text, Path(name).parent, set())
        super().add_cu(source, name)


def _headers(source: bytes, folder: Path, seen: set[Path]) -> Iterator[LinkedFile | Watched]:
    """Every place of the user's where an included file is, or may come to be."""
    extra = (config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or "").split(":")
    for name in _INCLUDE.findall(source):
        if not name:  # a macro names it, so no compile is ever known to be fresh
            yield Watched(object)
        for path in (Path(place, os.fsdecode(name)) for place in (folder, *extra) if name):
            if path.resolve() not in seen:
                seen.add(path.resolve())
                yield LinkedFile(path)
                yield from _headers(path.read_bytes(), path.parent, seen) if path.is_file() else ()
