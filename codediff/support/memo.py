"""Results that are made once, and then remembered."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from codediff.model.errors import Refused

K = TypeVar("K")
T = TypeVar("T")


class Memo:
    """Each is made once. Unlike Python 3.11's `cached_property`, making one holds up no other.

    A refusal is remembered too, since it may take as long to reach as a result.
    """

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                try:
                    self._made[key] = make()
                except Refused as refusal:
                    self._made[key] = refusal.with_traceback(None)
        if isinstance(refused := self._made[key], Refused):
            raise type(refused)(refused.cause, refused.fix)
        made: T = self._made[key]
        return made


class BoundedDict(dict[K, T]):
    """A cache whose look-ups cost no more than a dictionary's. It starts afresh when it is full."""

    def __init__(self, most: int) -> None:
        self._most = most

    def remember(self, key: K, value: T) -> T:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value


def while_alive(function: Callable[[K], T]) -> Callable[[K], T]:
    """Remembers each result without keeping its argument, which may hold the user's arrays, alive."""
    made: weakref.WeakKeyDictionary[K, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(argument: K) -> T:
        if (found := made.get(argument)) is None:
            found = made[argument] = function(argument)
        return found

    return remembered
