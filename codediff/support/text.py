"""Reads files, and turns their bytes into text."""

import linecache
import re
import stat
from pathlib import Path

from codediff.model.code import Source
from codediff.model.errors import Error

MAX_FILE_BYTES = 256 * 2**20
_MAX_SOURCE_BYTES = 16 * 2**20
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def read_bytes(path: str | Path, what: str = "file", limit: int = MAX_FILE_BYTES) -> bytes:
    """A regular file's content. Pipes and devices are refused, since reading them may never end."""
    try:
        file = Path(path).expanduser()
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Error(f"The {what} {path} is not a regular file.", "Give the path of a file.")
        if status.st_size > limit:
            raise Error(
                f"The {what} {path} has {status.st_size:,} bytes, over the limit of {limit:,}.",
                "Check that it is the right file, or cut it down to the kernel of interest.",
            )
        return file.read_bytes()
    except FileNotFoundError:
        raise Error(
            f"The {what} {path} does not exist.", f"Check the path; the working folder is {Path.cwd()}."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(
            f"The {what} {path} cannot be read: {error}.", "Check its name and permissions."
        ) from None


def decode(data: bytes) -> str:
    """The text of a file whose format states no encoding. It is empty if the bytes are not text."""
    import charset_normalizer  # late, since it slows `import codediff`

    return normalise(str(charset_normalizer.from_bytes(data).best() or ""))


def from_utf8(data: bytes) -> str:
    """The text that a tool or a compiler's library wrote."""
    return normalise(data.decode(errors="replace"))


def printable(text: str) -> str:
    """The text without characters that a terminal or a page would act on."""
    return _CONTROL.sub("\ufffd", text)


def normalise(text: str) -> str:
    """The text with "\\n" line ends, and without the NUL that ends a C string."""
    return re.sub(r"\r\r?\n|\r", "\n", text).rstrip("\0")


def source_line(file: str, line: int) -> Source | None:
    """A line of a notebook cell or of a file on disk. Its text is empty where neither has it."""
    if line <= 0:
        return None
    if file.endswith(">"):  # compilers make a path of a name such as <ipython-input-1>
        file = file[max(0, file.rfind("<")) :]
    readable = file in linecache.cache or _is_small_file(file)
    return Source(file, line, linecache.getline(file, line).rstrip() if readable else "")


def _is_small_file(file: str) -> bool:
    try:
        return Path(file).is_file() and Path(file).stat().st_size <= _MAX_SOURCE_BYTES
    except (OSError, ValueError):
        return False
