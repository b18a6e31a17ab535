"""Turns a path or a string into a `SourceFile`."""

import functools
import os
import re
from pathlib import Path

from codediff.model.code import Source
from codediff.model.errors import Error
from codediff.model.job import SourceFile
from codediff.support.text import decode, normalise, read_bytes

_BY_SUFFIX = {"cu": "cuda", "cuh": "cuda", "cl": "opencl", "py": "python"}
_KNOWN_SUFFIXES = {*_BY_SUFFIX, "ptx", "sass", "cubin", "slang"}
_TELLTALES = {
    "ptx": r"^[ \t]*\.version[ \t]+\d",
    "sass": r"^[ \t]*(\.headerflags|\.elftype|code for sm_|/\*[0-9a-f]{4,}\*/[ \t]+[@A-Z])",
    "python": r"^[ \t]*def \w+\(",
    "cuda": r"\b__global__\b",
    "opencl": r"\b(__kernel\b|kernel void\b)",
    "slang": r"\[(shader|numthreads)\(",
}


def open_source(target: str | os.PathLike[str], language: str | None = None) -> SourceFile:
    """A string is code if it has several lines or looks like a kernel, and otherwise a path."""
    if isinstance(target, str) and _is_code(target):
        text = normalise(target)
        return SourceFile(language or _recognise(text) or "python", text)
    path = os.fspath(target)
    return source_of(read_bytes(path), path, language)


def source_of(data: bytes, path: str, language: str | None = None) -> SourceFile:
    """A file's content. Its language is the one given, else what its name or its text says."""
    if not data.strip():
        raise Error(f"The file {path} is empty.", "Check the command that wrote it.")
    suffix = Path(path).suffix.lower().removeprefix(".")
    if data.startswith(b"\x7fELF") or (language or suffix) == "cubin":
        return SourceFile("cubin", data=data, path=path)
    text = decode(data)
    if not text:
        raise Error(f"The file {path} is neither text nor GPU code.", "Check that it is the right file.")
    recognised = None if suffix in _KNOWN_SUFFIXES else _recognise(text)
    return SourceFile(language or recognised or _BY_SUFFIX.get(suffix, suffix), text, path=path)


def _is_code(text: str) -> bool:
    if "\n" in text:
        return True
    if os.path.exists(text):  # noqa: PTH110 - unlike Path's, it never raises
        return False
    looks_like_path = re.search(r"\.[A-Za-z]\w*$|^[~.]*/", text) or not re.search(r"[(=+*:]", text)
    return _recognise(text) is not None or not looks_like_path


def _recognise(text: str) -> str | None:
    return next((name for name, mark in _TELLTALES.items() if re.search(mark, text, re.MULTILINE)), None)


def label(source: SourceFile) -> str:
    return source.path or "The source"


def line_of(source: SourceFile, file: str, line: int) -> Source | None:
    lines = _lines(source.text)
    return Source(file, line, lines[line - 1].rstrip()) if 0 < line <= len(lines) else None


@functools.lru_cache(maxsize=4)
def _lines(text: str) -> list[str]:
    return text.split("\n")
