"""The search of one kernel, which is kept in a file as it runs."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codediff.api import tuning as api
from codediff.api.program_tuning import keep
from codediff.model.errors import Error
from codediff.render.blocks import Block, Chart, Note
from codediff.render.views import tuning_view
from codediff.results.tuning import Tuning
from codediff.tuning.search import Search
from codediff.tuning.state import State
from codediff.ui.panel import keeping
from codediff.ui.panel.runner import CONFIRMING, SEARCHING, Order, Runner

_CHART_SECONDS = 3.0


class KernelRunner(Runner):
    def __init__(self, tuning: Tuning, kept: Path | None) -> None:
        super().__init__(None, tuning.objective, None)
        self.tuning, self.kept = tuning, kept
        self.search: Search | None = None
        self.stored: Path | None = None  # its file in the order's store
        self.earlier: Path | None = None  # the file of this kernel's search before this one
        self._chart: tuple[object, float, Chart] | None = None
        self._is_new_file = False
        self._seen = self._written = 0  # trials at the last tick, and at the last write

    @classmethod
    def open(cls, order: Order, objective: str, goal: int | None) -> "KernelRunner":
        search = api.open_search(order.target, objective, **order.options)
        checkpoint = search.settings.checkpoint
        runner = cls(api.result_of(search), Path(checkpoint).expanduser().resolve() if checkpoint else None)
        runner.search, runner.goal, runner.order = search, goal, order
        runner.earlier = None if checkpoint else keeping.latest_file(runner.stem)
        return runner

    @property
    def result(self) -> Tuning:
        return self.tuning

    @property
    def kernels(self) -> Mapping[str, "KernelRunner"]:
        return {self.stem: self}

    @property
    def stem(self) -> str:
        return self.tuning._stem.removesuffix(".tuned")

    @property
    def state(self) -> State:
        """A copy, which the search's thread does not change under a reader."""
        state = self.tuning._state
        return dataclasses.replace(state, records=list(state.records))

    @property
    def can_measure(self) -> bool:
        return self.search is not None and not self.search.obstacle

    def restart(self, objective: str) -> None:
        assert self.order is not None
        if self.done or objective != self.objective:
            options: dict[str, Any] = {**self.order.options, "checkpoint": None}
            self.search = api.open_search(self.order.target, objective, **options)
            self.earlier = self.kept if self.done else self.earlier
            self.tuning, self.kept, self.objective = api.result_of(self.search), None, objective

    def leave_file(self) -> None:
        """Another search goes on from this one's file, so this one must never write to it again."""
        self.stop()
        self.wait()
        self._keep_in(None)
        self.tell_watchers()

    def run(self, wait: bool) -> None:
        search, order = self.search, self.order
        assert search is not None and order is not None

        def work() -> None:
            with search.gpu() if self.can_measure else contextlib.nullcontext():
                trials = list(api.run(search, self.goal, order.seconds, confirm=False))
                if order.confirm and self.can_measure:
                    self.activity = CONFIRMING
                    api.try_to_confirm(search)
                elif order.confirm and trials:
                    search.conclude_without_gpu()

        self._launch(SEARCHING, work, wait)

    def confirm(self, wait: bool) -> None:
        assert self.search is not None
        self._launch(CONFIRMING, self.search.confirm, wait)

    def whereabouts(self) -> list[Block]:
        notes = []
        if self.kept:
            path = keeping.as_typed(self.kept)
            notes.append(
                f"%cuda_tune {path} reopens this search. To go on, add checkpoint={path} to the line that started it."
            )
        if self.stored:
            notes.append(f"codediff.apply({keeping.as_typed(self.stored.parent)}) launches its result.")
        return list(map(Note, notes))

    def _view(self, activity: str) -> list[Block]:
        if activity:
            return [
                *tuning_view.summary(self.state, activity),
                *([self._shared_chart()] if self.done else []),
            ]
        return [self._shared_chart() if isinstance(part, Chart) else part for part in self.tuning._blocks()]

    def _shared_chart(self) -> Chart:
        """Drawing one takes a while, so the watchers share it, and it lags behind a running search."""
        state, now, known = self.state, time.monotonic(), self._chart
        key = (len(state.records), state.confirmation, bool(self.activity))
        if known is None or (known[0] != key and (not self.activity or now > known[1])):
            chart = tuning_view.chart(state)
            shared = dataclasses.replace(chart, png=functools.cache(chart.png))
            known = self._chart = key, now + _CHART_SECONDS, shared
        return known[2]

    def _keep_in(self, path: Path | None) -> None:
        self.kept = path
        if self.search:
            self.search.settings = dataclasses.replace(self.search.settings, checkpoint=path)
            self.search.checkpoint(all_lines=True)

    def _prepare(self) -> None:
        assert self.search is not None and self.order is not None
        self._chart, self._seen, self._written = None, self.done, self.done
        self._is_new_file = self.kept is None and self.order.options.get("checkpoint") is not False
        if self._is_new_file:
            try:
                self._keep_in(keeping.new_file(self.stem))
            except Error as error:
                self.search.note(f"{error.cause} {error.fix}")

    def _keep_up(self) -> None:
        assert self.search is not None
        if self._written < self._seen == self.done:  # a slow trial must not hold back those before it
            self.search.checkpoint()
            self._written = self._seen
        self._seen = self.done

    def _conclude(self) -> None:
        assert self.order is not None
        if self._is_new_file and self.kept and not self.done:
            self.kept.unlink(missing_ok=True)
            self.kept = None
        if self.done or not self.failure:
            self.stored = keep(self.tuning, self.order.store)
        self._keep_in(self.kept)
