"""Reads users' files, however they were saved."""

import codecs
import linecache
import stat
from pathlib import Path

from codediff.model.code import Source
from codediff.model.errors import Error

MAX_FILE_BYTES = 256 * 2**20
MAX_LINE_LENGTH = 16 * 2**20  # PTX puts a whole initialised array on one line
_MAX_SOURCE_BYTES = 16 * 2**20

_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    """Text from UTF-8, UTF-16, UTF-32 or a Windows code page, as `normalise` leaves it."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 4:
        if data[0] and data[2] and not data[1] and not data[3]:
            encoding = "utf-16-le"
        elif data[1] and data[3] and not data[0] and not data[2]:
            encoding = "utf-16-be"
    if encoding:
        return normalise(data.decode(encoding, errors="replace"))
    try:
        return normalise(data.decode())
    except UnicodeDecodeError:
        return normalise(data.decode("cp1252", errors="replace"))


def normalise(text: str) -> str:
    """Text with "\\n" line ends, no byte-order mark and no trailing NUL."""
    text = text.removeprefix("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text[-8:]:
        text = text.rstrip("\0\n\x1a") + "\n"
    if len(text) > MAX_LINE_LENGTH and max(map(len, text.split("\n"))) > MAX_LINE_LENGTH:
        raise Error(
            f"The text has a line of over {MAX_LINE_LENGTH:,} characters.", "Check that it is the right file."
        )
    return text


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
