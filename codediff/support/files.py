"""Writes files so that a crash or a full disk never leaves half of one."""

import os
import uuid
from pathlib import Path

from codediff.model.errors import Error


def write_atomically(path: str | os.PathLike[str], data: bytes) -> Path:
    """Replace `path` with `data`, or leave it as it was."""
    target = Path(path).expanduser().resolve()
    if os.path.isdir(target):  # noqa: PTH112 - it takes a name that is too long
        raise Error(f"Could not write {os.fspath(path)!r}: it is a folder.", "Add the name of a file to it.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        try:
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(
            f"Could not write {path}: {error.strerror or error}.",
            "Choose a folder that exists, has room and can be written to.",
        ) from None
    return target
