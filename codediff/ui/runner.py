"""Runs a search in the background or in the foreground, for a panel to watch."""

import threading
from collections.abc import Callable
from typing import Any

from codediff.api import tuning as api
from codediff.model.errors import Error
from codediff.support import process


class Runner:
    def __init__(self, target: Any, objective: str, options: dict[str, Any]) -> None:
        self._target, self._options = target, options
        self.search = api.open_search(target, objective, **options)
        self.activity = ""  # what it is doing; empty when idle
        self.failure: Error | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._stop = threading.Event()
        self._idle = threading.Event()
        self._idle.set()

    def restart(self, objective: str) -> None:
        """Forget the trials. A checkpoint belongs to the first search, and is left as it is."""
        if self.search.state.records or objective != self.search.state.objective:
            self._options.pop("checkpoint", None)
            self.search = api.open_search(self._target, objective, **self._options)

    def search_for(self, budget: int | None, seconds: float | None, confirm: bool, wait: bool) -> None:
        def work() -> None:
            for _ in api.run(self.search, budget, seconds, confirm):
                self.on_change()

        self._launch("Searching", work, wait)

    def confirm(self) -> None:
        self._launch("Confirming on the GPU", self.search.confirm, wait=False)

    def stop(self) -> None:
        self._stop.set()

    def wait(self, timeout: float | None = None) -> bool:
        return self._idle.wait(timeout)

    def _launch(self, activity: str, work: Callable[[], None], wait: bool) -> None:
        if self.activity:
            return
        self.activity, self.failure = activity, None
        self._stop.clear()
        self._idle.clear()
        self.on_change()
        if wait:
            self._guarded(work)
        else:
            threading.Thread(target=self._guarded, args=(work,), daemon=True, name="codediff-search").start()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            with process.stoppable(self._stop):
                work()
        except (process.Stopped, KeyboardInterrupt):
            pass
        except Error as error:
            self.failure = error
        except Exception as error:  # a background thread has nowhere else to say it
            self.failure = Error(
                f"The search failed: {error!r}.", "This is a bug in codediff; please report it."
            )
        finally:
            self.activity = ""
            try:
                self.on_change()
            finally:
                self._idle.set()
