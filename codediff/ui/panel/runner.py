"""A search that runs on a thread and is kept in a file. Panels and saved views only watch it."""

import dataclasses
import functools
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from codediff.api import tuning as api
from codediff.model.errors import Error
from codediff.render.blocks import Block, Chart, Note
from codediff.render.views import tuning_view
from codediff.results.tuning import Tuning
from codediff.support import process
from codediff.tuning.search import Search
from codediff.tuning.state import State
from codediff.ui.panel import keeping

_TICK_SECONDS, _CHART_SECONDS = 0.5, 3.0
_CONFIRMING = "Confirming on the GPU"
_log = logging.getLogger("codediff")


class Order(NamedTuple):
    """What the user asked to have searched."""

    target: Any
    options: dict[str, Any]
    seconds: float | None
    confirm: bool


class Runner:
    """One that only holds a result from a file has no `search`, and cannot run."""

    def __init__(self, tuning: Tuning, kept: Path | None) -> None:
        self.tuning, self.kept = tuning, kept
        self.search: Search | None = None
        self.goal: int | None = None  # trials in all
        self.activity = ""  # what it is doing; empty when idle
        self.failure: Error | None = None
        self.earlier: Path | None = None  # the file of this kernel's search before this one
        self.watchers: list[Callable[[], None]] = []
        self._order: Order | None = None
        self._chart: tuple[object, float, Chart] | None = None
        self._stop, self._idle = threading.Event(), threading.Event()
        self._idle.set()

    @classmethod
    def open(cls, order: Order, objective: str, goal: int | None) -> "Runner":
        search = api.open_search(order.target, objective, **order.options)
        checkpoint = search.settings.checkpoint
        runner = cls(api.result_of(search), Path(checkpoint).expanduser().resolve() if checkpoint else None)
        runner.search, runner.goal, runner._order = search, goal, order
        runner.earlier = None if checkpoint else keeping.latest_file(runner.stem)
        return runner

    @property
    def stem(self) -> str:
        return self.tuning._stem.removesuffix(".tuned")

    @property
    def done(self) -> int:
        return len(self.tuning._state.records)

    @property
    def state(self) -> State:
        """A copy, which the search's thread does not change under a reader."""
        state = self.tuning._state
        return dataclasses.replace(state, records=list(state.records))

    @property
    def has_time_limit(self) -> bool:
        return self._order is not None and self._order.seconds is not None

    def restart(self, objective: str) -> None:
        """Begin another search, in another file: the one before stays as it is."""
        assert self._order is not None
        if self.done or objective != self.tuning.objective:
            options: dict[str, Any] = {**self._order.options, "checkpoint": None}
            self.search = api.open_search(self._order.target, objective, **options)
            self.earlier = self.kept if self.done else self.earlier
            self.tuning, self.kept, self._chart = api.result_of(self.search), None, None

    def leave_file(self) -> None:
        """Another search goes on from this one's file, so this one must never write to it again."""
        self.stop()
        self.wait()
        self._keep_in(None)
        self.tell_watchers()

    def run(self, wait: bool) -> None:
        search, order = self.search, self._order
        assert search is not None and order is not None

        def work() -> None:
            for _ in api.run(search, self.goal, order.seconds, confirm=False):
                pass

        def work_and_confirm() -> None:
            with search.gpu():
                work()
                self.activity = _CONFIRMING
                api.try_to_confirm(search)

        self._launch("Searching", work_and_confirm if order.confirm and not search.obstacle else work, wait)

    def confirm(self, wait: bool) -> None:
        assert self.search is not None
        self._launch(_CONFIRMING, self.search.confirm, wait)

    def stop(self) -> None:
        self._stop.set()

    def wait(self, timeout: float | None = None) -> bool:
        return self._idle.wait(timeout)

    def blocks(self, activity: str) -> list[Block]:
        """The result, or how far it has come; `activity` words that for the one who shows it."""
        state = self.state
        if not self.activity:
            shown = [
                self._shared_chart() if isinstance(part, Chart) else part for part in self.tuning._blocks()
            ]
        else:
            shown = [
                *tuning_view.summary(state, activity),
                *([self._shared_chart()] if state.records else []),
            ]
        if self.failure:
            shown.insert(1, Note(str(self.failure), "warning"))
        return shown

    def tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    def _shared_chart(self) -> Chart:
        """Drawing one takes a while, so the watchers share it, and it lags behind a running search."""
        state, now = self.state, time.monotonic()
        key = (len(state.records), state.confirmation, bool(self.activity))
        if self._chart is None or (self._chart[0] != key and (not self.activity or now > self._chart[1])):
            chart = tuning_view.chart(state)
            self._chart = (
                key,
                now + _CHART_SECONDS,
                dataclasses.replace(chart, png=functools.cache(chart.png)),
            )
        return self._chart[2]

    def _keep_in(self, path: Path | None) -> None:
        self.kept = path
        if self.search:
            self.search.settings = dataclasses.replace(self.search.settings, checkpoint=path)
            self.search.checkpoint()

    def _launch(self, activity: str, work: Callable[[], None], wait: bool) -> None:
        assert self.search is not None and self._order is not None
        if self.activity:
            return
        is_new_file = self.kept is None and self._order.options.get("checkpoint") is not False
        if is_new_file:
            try:
                self._keep_in(keeping.new_file(self.stem))
            except Error as error:
                self.search.note(f"{error.cause} {error.fix}")
        self.activity, self.failure, self._chart = activity, None, None
        self._stop.clear()
        self._idle.clear()
        self._tick()  # so that no output is left saying that nothing runs
        ended = threading.Event()
        threading.Thread(target=self._work, args=(work, ended), daemon=True, name="codediff-search").start()
        if wait:
            self._watch(ended, is_new_file)
        else:
            threading.Thread(
                target=self._watch, args=(ended, is_new_file), daemon=True, name="codediff-watch"
            ).start()

    def _work(self, work: Callable[[], None], ended: threading.Event) -> None:
        try:
            with process.stoppable(self._stop):
                work()
        except process.Stopped:
            pass
        except (
            Error
        ) as error:  # an interrupt also reaches the search's own processes, whose end is no failure
            self.failure = None if self._stop.is_set() else error
        except Exception as error:  # a thread has nowhere else to say it
            _log.debug("The search failed.", exc_info=True)
            self.failure = Error(
                f"The search failed: {error!r}.", "This is a bug in codediff; please report it."
            )
        finally:
            ended.set()

    def _watch(self, ended: threading.Event, is_new_file: bool) -> None:
        assert self.search is not None
        seen = written = self.done
        try:
            while not ended.is_set():
                self._tick(ended)
                if written < seen == self.done:  # a slow trial must not hold back those before it
                    self.search.checkpoint()
                    written = seen
                seen = self.done
        finally:
            self.stop()
            ended.wait()
            self._finish(is_new_file)

    def _tick(self, ended: threading.Event | None = None) -> None:
        try:
            self.tell_watchers()
            if ended:
                ended.wait(_TICK_SECONDS)
        except KeyboardInterrupt:
            self.stop()

    def _finish(self, is_new_file: bool) -> None:
        try:
            if is_new_file and self.kept and not self.done:
                self.kept.unlink(missing_ok=True)
                self.kept = None
            self._keep_in(self.kept)
            self.activity = ""
            self.tell_watchers()
        finally:
            self.activity = ""
            self._idle.set()
