"""A Python compiler's errors, cut down to what a kernel's author needs."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any

from codediff.model.code import Source
from codediff.model.errors import Error, install_extra
from codediff.support.process import Stopped
from codediff.support.text import source_line
from codediff.toolchain.extras import install_cuda

_NOISE = re.compile(
    r"Failed in \w+ mode pipeline|During: (Pass|typing of|lowering|resolving)|Of which \d+ did not match"
)
_EXCERPT = re.compile(r'^File "[^\n]*", line \d+:\n(?:<source [^\n]*>|.*?^\s*\^)$', re.MULTILINE | re.DOTALL)
_PLACE = re.compile(r"^During: .* at (.+) \((\d+)\)$", re.MULTILINE)  # the innermost comes first
_MAX_LINES = 16
_MISSING_LIBRARY = ("DynamicLibNotFoundError", "NvvmSupportError", "BitcodeLibNotFoundError")


@contextlib.contextmanager
def explained(name: str, compiler: str = "Numba") -> Iterator[None]:
    """Turn whatever compiling the user's code raises into an Error."""
    try:
        yield
    except (Error, Stopped):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "numba":
            raise Error(f"Numba, which compiles {name}, is not installed.", install_extra("numba")) from None
        if type(error).__name__ in _MISSING_LIBRARY and "driver library" not in str(error):
            cause = str(error).strip().partition("\n")[0][:200]
            raise Error(
                f"{compiler} needs a part of CUDA that was not found: {cause}", install_cuda()
            ) from None
        reason = f"\n{error.__cause__}" if compiler == "Triton" and error.__cause__ else ""
        text = re.sub(r"\x1b\[[\d;]*m", "", f"{error}{reason}")
        source = _source_of(error, text)
        text = _EXCERPT.sub("", text) if source else text
        lines = [line[:240] for line in text.splitlines() if line.strip() and not _NOISE.search(line)]
        if source:
            lines.append(f"Line {source.line}: {source.text.strip()}")
        if len(lines) > _MAX_LINES:  # the reason comes first and the user's line last
            lines = [*lines[: _MAX_LINES - 6], "...", *lines[-5:]]
        fix = "Correct that line" if source or "^" in text else "Correct the code or its options"
        raise Error(
            f"{compiler} cannot compile {name} ({type(error).__name__}):\n" + "\n".join(lines),
            f"{fix}, or pass arguments of other types.",
        ) from None


def _source_of(error: Exception, text: str) -> Source | None:
    """The line that Numba blames. Many of its errors lose it, but the frames that they passed still hold it."""
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    holders = (local.get(name) for local in reversed(frames) for name in ("inst", "constraint"))
    held: Iterator[Any] = (getattr(holder, "loc", None) for holder in (error, *holders))
    places = [
        *_PLACE.findall(text),
        *((place.filename, place.line) for place in held if getattr(place, "line", None)),
    ]
    sources = (source_line(file, int(line)) for file, line in places)
    return next((source for source in sources if source and source.text), None)
