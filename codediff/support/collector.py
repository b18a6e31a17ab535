"""Makes Python's cycle collector run seldom."""

import contextlib
import gc
import threading
from collections.abc import Iterator

_THRESHOLDS = 1_000_000, 3  # new objects before a collection, and collections before older ones are walked
_lock = threading.RLock()
_usual: list[tuple[int, ...]] = []  # the thresholds that each open block found


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """As it is set, the collector walks a compile's millions of small objects again and again, and frees few."""
    with _lock:
        _usual.append(gc.get_threshold())
        if _usual[0][0]:  # 0 turns it off
            gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_usual.pop())
