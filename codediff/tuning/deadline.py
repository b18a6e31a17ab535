"""Holds a search to its `seconds=`, whatever its compilers and analyses are doing."""

import contextvars
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from codediff.support import process

T = TypeVar("T")


class OutOfTime(Exception):
    """The deadline has passed."""


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def call(self, task: Callable[[], T]) -> T:
        """Python code cannot be interrupted, so the task has a thread, which is told to stop and is left behind."""
        if self._end == math.inf:
            return task()
        if self.left <= 0:
            raise OutOfTime
        stop, pending = threading.Event(), Future[T]()
        pending.set_running_or_notify_cancel()

        def work() -> None:
            try:
                with process.stoppable(stop):
                    pending.set_result(task())
            except BaseException as error:  # it is raised again on the thread that waits
                pending.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        try:
            result: T = process.result_of(pending, self.left)
        except process.Timeout:
            if pending.done():
                return pending.result()
            raise OutOfTime from None
        finally:
            stop.set()
        return result
