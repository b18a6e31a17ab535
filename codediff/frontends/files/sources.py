"""Turns a path or a string into a `SourceFile`."""

import functools
import importlib.util
import os
import re
from pathlib import Path

from codediff.frontends.files import ncu_source
from codediff.model.code import Source
from codediff.model.errors import Error
from codediff.model.job import SourceFile
from codediff.support.text import decode, normalise, read_bytes
from codediff.toolchain.disassembly import spirv

MAX_LINE_LENGTH = 16 * 2**20  # PTX puts a whole initialised array on one line
_BY_SUFFIX = {
    **{"cu": "cuda", "cuh": "cuda", "cl": "opencl", "py": "python", "metal": "msl"},
    **{"amdgcn": "gcn", "spvasm": "spirv", "ll": "llvm", "llir": "llvm"},
}
_KNOWN_SUFFIXES = {
    *_BY_SUFFIX,
    "ptx",
    "sass",
    "cubin",
    "slang",
    "gcn",
    "spirv",
    "llvm",
    "mlir",
    "ttir",
    "ttgir",
}
_TELLTALES = {
    "ptx": r"^[ \t]*\.version[ \t]+\d",
    "sass": r"^[ \t]*(\.headerflags|\.elftype|code for sm_|/\*[0-9a-f]{4,}\*/[ \t]+[@A-Z{]|Resource usage:"
    r"|(--|\d\d):[-\d]:[-\d]:[-Y]:)",
    "csv": ncu_source.HEADER,
    "python": r"^[ \t]*def \w+\(",
    "gcn": r"^[ \t]*(\.amdgcn_target|s_endpgm)\b",
    "spirv": r"^[ \t]*OpCapability \w",
    "llvm": r"^define .*@.*\{[ \t]*$",
    "cuda": r"\b(__global__|__device__)\b",
    "opencl": r"\b(__kernel\b|kernel void\b)",
    "slang": r"\[(shader|numthreads)\(",
}
_CUDA_MACHINE = (190).to_bytes(2, "little")  # at byte 18 of an ELF file
_HOLDS_FATBIN = (b"\x7fELF", b"!<arch>\n", b"\x50\xed\x55\xba", b"MZ\x90\0", b"\x64\x86")
_SPIRV_BINARY = b"\x03\x02\x23\x07"
# What a terminal or a web page adds to text that is copied from it. A string keeps its own spaces.
_DECORATION = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\u200b\u2060\ufeff\x1a]|\0\s*\Z")
_ODD_SPACE = "[\xa0\u2000-\u200a\u202f\u3000\f]"


def open_source(target: str | os.PathLike[str], language: str | None = None) -> SourceFile:
    """A string is code if it has several lines or looks like a kernel, and otherwise a path."""
    if isinstance(target, str) and _is_code(target):
        text = _plain(normalise(target))
        return _of_text(text, language or _recognise(text) or "python", None)
    path = os.fspath(target)
    return source_of(read_bytes(path), path, language)


def source_of(data: bytes, path: str, language: str | None = None) -> SourceFile:
    """A file's content. Its language is the one given, else what its name or its text says."""
    if not data.strip():
        raise Error(f"The file {path} is empty.", "Check the command that wrote it.")
    suffix = Path(path).suffix.lower().removeprefix(".")
    is_cubin = data.startswith(b"\x7fELF") and data[18:20] in (_CUDA_MACHINE, bytes(2), b"")
    if data.startswith(_HOLDS_FATBIN) and not is_cubin:
        return SourceFile("fatbin", data=data, path=path)
    if is_cubin or (language or suffix) == "cubin":
        return SourceFile("cubin", data=data, path=path)
    if data.startswith(_SPIRV_BINARY):
        return SourceFile("spirv", spirv.disassemble(data), path=path)
    is_python = (language or _BY_SUFFIX.get(suffix)) == "python"
    text = _plain(_python_text(data, path) if is_python else decode(data))
    if not text:
        raise Error(f"The file {path} is neither text nor GPU code.", "Check that it is the right file.")
    recognised = None if suffix in _KNOWN_SUFFIXES else _recognise(text)
    return _of_text(text, language or recognised or _BY_SUFFIX.get(suffix, suffix), path)


def _python_text(data: bytes, path: str) -> str:
    try:
        return importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError) as error:
        raise Error(f"Python cannot read {path}: {error}.", "Save it as UTF-8.") from None


def _of_text(text: str, language: str, path: str | None) -> SourceFile:
    if len(text) > MAX_LINE_LENGTH and max(map(len, text.split("\n"))) > MAX_LINE_LENGTH:
        raise Error(
            f"The text has a line of over {MAX_LINE_LENGTH:,} characters.", "Check that it is the right file."
        )
    if language == "csv":
        return SourceFile("sass", ncu_source.to_sass(text, path or "The text"), path=path)
    return SourceFile(language, text, path=path)


def _plain(text: str) -> str:
    if text.isascii() and not any(mark in text for mark in "\x1b\x1a\f\0"):
        return text
    text = _DECORATION.sub("", text)
    if not re.search(r"\b(__global__|__device__|__kernel|def)\b", text):  # no source, and so no such strings
        return re.sub(_ODD_SPACE, " ", text)
    return re.sub(rf'("(?:\\.|[^"\\\n])*")|{_ODD_SPACE}', lambda match: match[1] or " ", text)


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
