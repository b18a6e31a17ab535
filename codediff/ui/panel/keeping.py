"""The files in which panels keep their searches without being asked."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from codediff.model.errors import Error

FOLDER = ".codediff"
_log = logging.getLogger("codediff")


def new_file(stem: str) -> Path:
    """An empty file that nobody else has: beside the notebook, or else among the user's data."""
    for folder in _folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError), (folder / ".gitignore").open("x") as ignored:
                ignored.write("*\n")  # a search holds ACFs, which may not be published
            for number in itertools.count(max(_numbers(folder, stem), default=0) + 1):
                with contextlib.suppress(FileExistsError):
                    (path := folder / f"{stem}-{number}.tuning").touch(exist_ok=False)
                    return path
        except OSError as error:
            _log.info("No search can be kept in %s: %s", folder, error)
    raise Error(
        f"The search is not kept, since {FOLDER} cannot be written.", "Press Save, or give checkpoint=."
    )


def latest_file(stem: str) -> Path | None:
    for folder in _folders():
        if numbers := _numbers(folder, stem):
            return folder / f"{stem}-{max(numbers)}.tuning"
    return None


def as_typed(path: Path) -> str:
    """In quotes, as a magic's line takes it; and relative, where the notebook's folder holds it."""
    short = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return repr(short.as_posix()) if '"' in str(short) else f'"{short.as_posix()}"'


def _folders() -> Iterator[Path]:
    yield Path.cwd() / FOLDER
    yield platformdirs.user_data_path("codediff") / "searches"


def _numbers(folder: Path, stem: str) -> list[int]:
    names = (re.fullmatch(rf"{re.escape(stem)}-(\d+)", path.stem) for path in folder.glob("*.tuning"))
    return [int(name[1]) for name in names if name]
