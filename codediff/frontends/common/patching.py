"""Replaces a compiler's private function for the length of one compile."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """On this thread alone, calls go to `replacement(original, ...)`."""
    original, thread = vars(owner)[name], threading.get_ident()
    real: Any = original.fget if isinstance(original, property) else original

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (
            replacement(real, *args, **kwargs) if threading.get_ident() == thread else real(*args, **kwargs)
        )

    setattr(owner, name, property(choose) if isinstance(original, property) else choose)
    try:
        yield
    finally:
        setattr(owner, name, original)
