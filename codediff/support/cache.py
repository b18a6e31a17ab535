"""Tool results on disk, by content. The cache is only ever a shortcut: every failure in it is a miss."""

import contextlib
import hashlib
import os
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path

import platformdirs

from codediff.support.process import setting

DEFAULT_MEGABYTES = 512
_FORMAT = "1"
_unpruned: dict[Path, int] = {}  # bytes written to each folder since it was last measured


def folder() -> Path:
    return Path(os.environ.get("CODEDIFF_CACHE_DIR") or platformdirs.user_cache_dir("codediff"))


def cached(
    key: tuple[object, ...], make: Callable[[], bytes], is_current: Callable[[bytes], bool] = lambda _: True
) -> bytes:
    """`make()`, or what it gave before for this key. The key must hold every input and tool version.

    `is_current` checks an earlier value against inputs that only its making showed.
    """
    value = read(key)
    if value is None or not is_current(value):
        write(key, value := make())
    return value


def read(key: tuple[object, ...]) -> bytes | None:
    name = digest(_FORMAT, *key)
    path = folder() / f"{name}.entry"
    with contextlib.suppress(OSError, zlib.error):
        # zlib's checksum finds damage.
        if _limit() > 0 and (content := zlib.decompress(path.read_bytes())).startswith(name.encode()):
            with contextlib.suppress(OSError):
                path.touch()
            return content[len(name) :]
    return None


def write(key: tuple[object, ...], value: bytes) -> None:
    name = digest(_FORMAT, *key)
    with contextlib.suppress(OSError):
        if (limit := _limit()) > 0:
            _store(folder() / f"{name}.entry", zlib.compress(name.encode() + value, 1), limit)


def digest(*parts: object) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else str(part).encode(errors="replace")
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()


def _limit() -> int:
    return int(setting("CODEDIFF_CACHE_MB", DEFAULT_MEGABYTES) * 2**20)


def _store(path: Path, content: bytes, limit: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.entry")  # a name that pruning collects after a crash
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _unpruned[path.parent] = _unpruned.get(path.parent, limit) + len(content)
    if _unpruned[path.parent] > limit // 10:
        _unpruned[path.parent] = 0
        _prune(path.parent, limit - limit // 10)


def _prune(directory: Path, room: int) -> None:
    """Keep the most recently used entries that fit."""
    entries = []
    for path in directory.glob("*.entry"):
        with contextlib.suppress(OSError):  # another process may be pruning too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
