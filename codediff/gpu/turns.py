"""Workers that name the same file in CODEDIFF_GPU_LOCK take turns, so that none disturbs another's timing."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from codediff.model.errors import Error


@contextlib.contextmanager
def alone_on_the_gpu(linger: float = 0.0) -> Iterator[None]:
    """The turn lasts `linger` seconds more, so that a run of short requests need not wait for one each."""
    if not (path := os.environ.get("CODEDIFF_GPU_LOCK")):
        yield
        return
    try:
        _lock(path).acquire(poll_interval=0.002)
    except OSError as error:
        raise Error(
            f"CODEDIFF_GPU_LOCK is {path!r}: {error.strerror}.", "Name a file that can be written."
        ) from None
    try:
        yield
    finally:
        if linger:
            threading.Timer(linger, _lock(path).release).start()
        else:
            _lock(path).release()


@functools.cache
def _lock(path: str) -> Any:
    """The file lock, which counts its holders."""
    import filelock

    return filelock.FileLock(path, thread_local=False)
