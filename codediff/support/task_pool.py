"""Threads whose tools can be killed together."""

import contextvars
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, Self, TypeVar

from codediff.support import process

T = TypeVar("T")
_SECONDS_TO_END = 1.0  # for tools that have been killed


class TaskPool:
    """Leaving its block kills its tasks' tools. Python cannot be killed, and is left to end by itself."""

    def __init__(self, threads: int) -> None:
        self._pool, self._stop = futures.ThreadPoolExecutor(threads), threading.Event()
        self._futures: list[futures.Future[Any]] = []
        with process.stoppable(self._stop):
            self._context = contextvars.copy_context()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        futures.wait([future for future in self._futures if not future.cancelled()], _SECONDS_TO_END)

    def submit(self, function: Callable[..., T], *arguments: Any) -> futures.Future[T]:
        self._futures.append(future := self._pool.submit(self._context.copy().run, function, *arguments))
        return future
