"""A Python compiler's errors, cut down to what a kernel's author needs."""

import contextlib
import re
from collections.abc import Iterator

from codediff.model.errors import Error
from codediff.toolchain.process import Stopped
from codediff.toolchain.text import source_line

_NOISE = re.compile(
    r"Failed in \w+ mode pipeline|During: (Pass|typing of|lowering)|Of which \d+ did not match"
)
_MAX_LINES = 16


@contextlib.contextmanager
def explained(name: str, compiler: str = "Numba") -> Iterator[None]:
    """Turn whatever compiling the user's code raises into an Error."""
    try:
        yield
    except (Error, Stopped):
        raise
    except Exception as error:
        reason = f"\n{error.__cause__}" if compiler == "Triton" and error.__cause__ else ""
        text = re.sub(r"\x1b\[[\d;]*m", "", f"{error}{reason}")
        lines = [line[:240] for line in text.splitlines() if line.strip() and not _NOISE.search(line)]
        place = getattr(error, "loc", None)
        source = source_line(place.filename, place.line) if place and getattr(place, "line", None) else None
        if source and source.text.strip() not in text:
            lines.append(f"Line {source.line}: {source.text.strip()}")
        if len(lines) > _MAX_LINES:  # the reason comes first and the user's line last
            lines = [*lines[: _MAX_LINES - 6], "...", *lines[-5:]]
        raise Error(
            f"{compiler} cannot compile {name} ({type(error).__name__}):\n" + "\n".join(lines),
            "Correct that line, or pass arguments of other types.",
        ) from None
