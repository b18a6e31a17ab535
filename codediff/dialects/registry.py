"""Finds a language's dialect, and reads code with it."""

import functools
import importlib
import importlib.metadata
from dataclasses import replace
from typing import cast

from codediff.dialects.base import Dialect
from codediff.dialects.definitions import with_callees_named
from codediff.model.code import Code, Document, Line
from codediff.support import collector
from codediff.support.alignment import common_subsequence

ENTRY_POINT_GROUP = "codediff.dialects"
_MODULES = {
    "ptx": "ptx.dialect",
    "sass": "sass.dialect",
    "ttir": "mlir",
    "ttgir": "mlir",
    "msl": "cpp",
    "cuda": "cpp",
    "tile": "python",
    "ast": "python",
    "bytecode": "python",
    "triton": "python",
    "typed": "python",
}
_OWN = {"llvm", "mlir", "native", "gcn", "spirv", "python", *_MODULES}


@functools.cache
def dialect(language: str) -> Dialect:
    """A language's dialect: ours, another package's, or plain text."""
    if language in _OWN:
        module = importlib.import_module(f"codediff.dialects.{_MODULES.get(language, language)}")
        return cast(Dialect, module.DIALECTS[language])
    for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=language):
        return cast(Dialect, point.load()())
    return Dialect()


@collector.relaxed()
def read(code: Code, cleanup: bool = True) -> Document:
    lines = list(dialect(code.language).read(code))
    if code.with_lines:
        _borrow_sources(
            lines, list(dialect(code.language).read(replace(code, text=code.with_lines, with_lines=None)))
        )
    document = with_callees_named(Document(code, tuple(lines)))
    if cleanup:
        return document
    known = {line.raw_index: line for line in document.lines}
    raw = enumerate(code.text.removesuffix("\n").split("\n"))
    return Document(code, tuple(known.get(index, Line(""))._replace(text=text) for index, text in raw), False)


def _borrow_sources(lines: list[Line], with_lines: list[Line]) -> None:
    """Give each instruction the source of the one that it aligns with in the build with line information."""
    ours = [index for index, line in enumerate(lines) if line.instruction]
    theirs = [line for line in with_lines if line.instruction]
    left = [lines[index].instruction[:2] for index in ours]  # type: ignore[index]
    right = [line.instruction[:2] for line in theirs]  # type: ignore[index]
    for i, j in common_subsequence(left, right):
        like, address = theirs[j], theirs[j].instruction.address  # type: ignore[union-attr]
        lines[ours[i]] = lines[ours[i]]._replace(
            source=like.source, callers=like.callers, lender_address=address
        )
