"""Runs a search on a thread, one run at a time. Panels and saved views only watch it."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from codediff.model.errors import Error
from codediff.render.blocks import Block, Note
from codediff.results.base import Result
from codediff.support import process

if TYPE_CHECKING:
    from codediff.ui.panel.kernel_runner import KernelRunner

SEARCHING, CONFIRMING = "Searching", "Confirming on the GPU"
_TICK_SECONDS = 0.5
_log = logging.getLogger("codediff")


class Order(NamedTuple):
    """What the user asked to have searched."""

    target: Any
    options: dict[str, Any]
    seconds: float | None
    confirm: bool
    store: Path | None


class Runner(ABC):
    """Owns a search and its thread. One that only holds a result from a file has no `order`, and cannot run."""

    def __init__(self, order: Order | None, objective: str, goal: int | None) -> None:
        self.order, self.objective = order, objective
        self.goal = goal  # trials in all
        self.activity = ""  # what it is doing; empty when idle
        self.failure: Error | None = None
        self.watchers: list[Callable[[], None]] = []
        self._telling = threading.RLock()
        self._stop, self._idle = threading.Event(), threading.Event()
        self._idle.set()

    @property
    @abstractmethod
    def result(self) -> Result: ...

    @property
    @abstractmethod
    def kernels(self) -> Mapping[str, "KernelRunner"]:
        """By label, the search of each kernel that has one so far."""

    @abstractmethod
    def run(self, wait: bool) -> None:
        """Search until there are `goal` trials, then confirm."""

    @abstractmethod
    def confirm(self, wait: bool) -> None: ...

    @abstractmethod
    def restart(self, objective: str) -> None:
        """Make ready for another search, in other files: the one before stays as it is."""

    @abstractmethod
    def whereabouts(self) -> list[Block]:
        """Where the search is kept, and how to go on with it."""

    @abstractmethod
    def _view(self, activity: str) -> list[Block]: ...

    @property
    def done(self) -> int:
        return sum(len(kernel.tuning._state.records) for kernel in self.kernels.values())

    def blocks(self, activity: str) -> list[Block]:
        """The result, or how far it has come; `activity` words that for the one who shows it."""
        shown = self._view(activity if self.activity else "")
        if self.failure:
            shown.insert(1, Note(str(self.failure), "warning"))
        return shown

    def stop(self) -> None:
        self._stop.set()

    def wait(self, timeout: float | None = None) -> bool:
        return self._idle.wait(timeout)

    def tell_watchers(self) -> None:
        with self._telling:  # so that what one run draws at its end cannot overwrite the next run's start
            for watcher in list(self.watchers):
                watcher()

    def _prepare(self) -> None:  # noqa: B027 - a subclass may have nothing to do
        """A hook that is called before each run."""

    def _keep_up(self) -> None:  # noqa: B027
        """A hook that is called at each tick of a run."""

    def _conclude(self) -> None:  # noqa: B027
        """A hook that is called after each run, however it ended."""

    def _launch(self, activity: str, work: Callable[[], None], wait: bool) -> None:
        if self.activity:
            return
        self._prepare()
        # Each run has its own events, since the one before may still be telling the watchers of its end.
        self._stop, self._idle = threading.Event(), threading.Event()
        self.activity, self.failure = activity, None
        self._tick()  # so that no output is left saying that nothing runs
        ended = threading.Event()
        threading.Thread(target=self._work, args=(work, ended), daemon=True, name="codediff-search").start()
        if wait:
            self._watch(ended)
        else:
            threading.Thread(target=self._watch, args=(ended,), daemon=True, name="codediff-watch").start()

    def _work(self, work: Callable[[], None], ended: threading.Event) -> None:
        try:
            with process.stoppable(self._stop):
                work()
        except process.Stopped:
            pass
        except Error as error:
            # An interrupt also reaches the search's own processes, whose end is no failure.
            self.failure = None if self._stop.is_set() else error
        except Exception as error:  # a thread has nowhere else to say it
            _log.debug("The search failed.", exc_info=True)
            self.failure = Error(
                f"The search failed: {error!r}.", "This is a bug in codediff; please report it."
            )
        finally:
            ended.set()

    def _watch(self, ended: threading.Event) -> None:
        try:
            while not ended.is_set():
                self._tick(ended)
                self._keep_up()
        finally:
            self.stop()
            ended.wait()
            self._finish(self._idle)

    def _finish(self, idle: threading.Event) -> None:
        """Once `activity` is empty another run may start, so nothing of the runner's is set after that."""
        try:
            try:
                self._conclude()
            finally:
                self.activity = ""
            self.tell_watchers()
        finally:
            idle.set()

    def _tick(self, ended: threading.Event | None = None) -> None:
        try:
            self.tell_watchers()
            if ended:
                ended.wait(_TICK_SECONDS)
        except KeyboardInterrupt:
            self.stop()
