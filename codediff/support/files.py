"""Writes files so that a crash or a full disk never leaves half of one."""

import contextlib
import errno
import logging
import os
import shutil
import socket
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

from codediff.model.errors import Error

_ABANDONED_SECONDS = 600


def write_atomically(path: str | os.PathLike[str], data: bytes) -> Path:
    """Replace `path` with `data`, or leave it as it was. It keeps its permissions."""
    with _writing(path) as target:
        if not target.exists() or target.is_file():
            _replace(target, data)
        else:  # a device or a pipe, such as /dev/null
            target.write_bytes(data)
    return target


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise what `write_atomically` would, short of a disk that fills up, and change nothing."""
    with _writing(path) as target:
        if not target.exists() or target.is_file():
            tempfile.TemporaryFile(dir=target.parent).close()


@contextlib.contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    target = Path(path).expanduser().resolve()
    if os.path.isdir(target):  # noqa: PTH112 - it takes a name that is too long
        raise Error(f"Could not write {os.fspath(path)!r}: it is a folder.", "Add the name of a file to it.")
    try:
        if target.is_file() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        yield target
    except OSError as error:
        raise Error(
            f"Could not write {path}: {error.strerror or error}.",
            "Choose a folder that exists, has room and can be written to.",
        ) from None


def _replace(target: Path, data: bytes) -> None:
    _remove_abandoned(target.parent)
    draft = target.with_name(f"{_drafts_here()}{os.getpid()}-{uuid.uuid4().hex}.part")
    try:
        if not _write_unnamed(draft, data):
            with draft.open("xb") as file:
                _write(file, data)
        with contextlib.suppress(FileNotFoundError, PermissionError):  # it is new; the disk has no modes
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write_unnamed(draft: Path, data: bytes) -> bool:
    """Writes the draft with no name until it is whole, so that a killed process leaves nothing. Only Linux can."""
    try:
        with os.fdopen(os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb") as file:
            _write(file, data)
            os.link(
                f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno()
            )  # so that it follows links
    except (AttributeError, OSError) as error:  # another system or file system; a full disk is met again
        logging.getLogger("codediff").debug("No unnamed file in %s: %s", draft.parent, error)
        return False
    return True


def _write(file: IO[bytes], data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _drafts_here() -> str:
    """How the names of this machine's drafts begin. The number of the writing process follows."""
    return f".codediff-{zlib.crc32(socket.gethostname().encode()):08x}-"


def _remove_abandoned(folder: Path) -> None:
    """Deletes the drafts whose writer was killed. For another machine's, only their age tells."""
    for draft in folder.glob(".codediff-*.part"):
        writer = draft.name.removeprefix(_drafts_here()).partition("-")[0]
        with contextlib.suppress(OSError):  # another's, or just renamed
            is_old = time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS
            if is_old or (writer.isdecimal() and not psutil.pid_exists(int(writer))):
                draft.unlink()
