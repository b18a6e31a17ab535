"""Reads Advanced Controls Files. They are NVIDIA's and opaque: only ptxas looks inside."""

import os
import re
import zipfile
import zlib
from pathlib import Path

from codediff.model.errors import Error
from codediff.support.text import decode, read_bytes

# CompileIQ's licence requires it of all that holds one of its ACFs.
NOTICE = (
    "© NVIDIA Corporation, 2026. This applies to the ACFs, which are under NVIDIA's licence for CompileIQ."
)
MAX_ACF_BYTES = 4 * 2**20
MAX_PACK_FILES = 10_000
MAX_PACK_BYTES = 256 * 2**20
_SUFFIXES = (".acf", ".bin", ".config", ".hex")
_MIN_HEX_DIGITS = 32


class _FromFile(bytes):
    """An ACF that knows its file, so that a refusal can name it."""

    path: str


def acf_name(acf: bytes) -> str:
    return f"this ACF, {acf.path}" if isinstance(acf, _FromFile) else "this ACF"


def read_acf(value: object) -> bytes:
    """An ACF from a path, from bytes, or from CompileIQ's hex string, which a file may hold too."""
    path = None
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
    elif isinstance(value, str) and (not value or _from_hex(value)):
        data = value.encode()
    elif isinstance(value, str | os.PathLike):
        data = read_bytes(path := os.fspath(value), "ACF", MAX_ACF_BYTES)
    else:
        raise Error(f"acf= is a {type(value).__name__}.", "Give a path, bytes, or CompileIQ's hex string.")
    if not data.strip():
        raise Error("The ACF is empty.", "Save it again, or make one with %cuda_tune.")
    data = _from_hex(decode(data)) or data
    if path is None:
        return data
    named = _FromFile(data)
    named.path = path
    return named


def _from_hex(text: str) -> bytes | None:
    digits = "".join(text.strip().strip("\"'").removeprefix("0x").split())
    if len(digits) >= _MIN_HEX_DIGITS and len(digits) % 2 == 0 and re.fullmatch("[0-9a-fA-F]+", digits):
        return bytes.fromhex(digits)
    return None


def read_pack(path: str | os.PathLike[str]) -> list[bytes]:
    """The ACFs in a folder or a zip, in the order of their names."""
    source = Path(path).expanduser()
    if source.is_dir():
        files = sorted(file for file in source.rglob("*") if _is_acf(file) and file.is_file())
        _check_size(source, [file.stat().st_size for file in files])
        found = [read_acf(file) for file in files if file.stat().st_size]
    elif source.is_file() and _is_acf(source):
        found = [read_acf(source)]
    else:
        try:
            with zipfile.ZipFile(source) as archive:
                members = sorted(archive.infolist(), key=lambda member: member.filename)
                members = [
                    member for member in members if _is_acf(Path(member.filename)) and member.file_size
                ]
                _check_size(source, [member.file_size for member in members])
                found = [read_acf(archive.read(member)) for member in members]
        except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise Error(
                f"{path} cannot be read as a zip: {error}.", "Give a folder or a zip of ACFs."
            ) from None
    if not found:
        raise Error(f"{path} holds no ACF.", f"Their names must end in one of {', '.join(_SUFFIXES)}.")
    return found


def _is_acf(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith("._")  # macOS adds ._ copies to zips


def _check_size(source: Path, sizes: list[int]) -> None:
    if len(sizes) > MAX_PACK_FILES or sum(sizes) > MAX_PACK_BYTES or max(sizes, default=0) > MAX_ACF_BYTES:
        raise Error(
            f"{source} is over the limits of {MAX_PACK_FILES:,} ACFs, {MAX_ACF_BYTES // 2**20} MiB each "
            f"and {MAX_PACK_BYTES // 2**20} MiB in all.",
            "Give a smaller folder or zip.",
        )
