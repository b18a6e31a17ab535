"""The tuning panel. From a background thread it only sets widget values, which every front end delivers."""

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from codediff.api import tuning as api
from codediff.api.inspection import code_diff
from codediff.model.errors import Error
from codediff.render import blocks, html, tuning_view
from codediff.results.tuning import Tuning
from codediff.ui.runner import Runner

_TEXT_SECONDS, _CHART_SECONDS = 0.25, 2.0  # between redraws
_ROWS_LISTED = 200


def open_panel(
    shell: Any, target: Any, /, *, wait: bool | None = None, start: bool = True, **options: Any
) -> Tuning:
    if type(shell).__name__ == "TerminalInteractiveShell":
        return api.tune(target, **{"progress": True, **options})
    # With nobody to press a button (nbconvert, papermill), or no updates from threads (Colab), it must block.
    is_live = (
        getattr(getattr(shell, "kernel", None), "_allow_stdin", False) and "google.colab" not in sys.modules
    )
    options.pop("progress", None)
    panel = Panel(target, **options)
    display(panel.widget)
    blocking = not is_live if wait is None else wait
    if not (blocking and start):
        panel.keep_static_view()
    if start:
        panel.start(wait=blocking)
        if blocking and panel.runner.failure:
            raise panel.runner.failure
        if blocking:
            panel.keep_static_view()
    return LiveTuning(panel, shell)


class LiveTuning(Tuning):
    """The panel's result, which grows as the panel runs."""

    def __init__(self, panel: "Panel", shell: Any) -> None:
        self.panel, self._shell, self._opened_in = panel, shell, shell.execution_count
        self._follow()
        panel.on_restart = self._follow

    def wait(self, timeout: float | None = None) -> "LiveTuning":
        """Block until the search and its confirmation have ended."""
        self.panel.runner.wait(timeout)
        return self

    def _follow(self) -> None:
        vars(self).update(vars(api.result_of(self.panel.runner.search)))

    def _ipython_display_(self) -> None:
        if self._opened_in == self._shell.execution_count and self._shell.displayhook.is_active:
            self._opened_in = None  # the panel above has just shown it
        else:
            display({"text/html": self.to_html(), "text/plain": repr(self)}, raw=True)


class Panel:
    def __init__(
        self,
        target: Any,
        /,
        objective: str = "spills",
        budget: Any = None,
        seconds: Any = None,
        confirm: bool = True,
        **options: Any,
    ) -> None:
        budget, self._seconds = api.limits(budget, seconds)
        self._confirms, self._goal = confirm, budget
        self.runner = Runner(target, objective, options)
        self.runner.on_change = self._refresh
        self.on_restart: Callable[[], None] = lambda: None
        self._drawn = {"text": 0.0, "chart": 0.0}
        self._publish: Callable[[], object] = lambda: None
        self._pick_lock, self._chart_lock = threading.Lock(), threading.Lock()
        self._follows_best, self._listing = True, False

        narrow = {"layout": {"width": "auto"}, "style": {"description_width": "initial"}}
        self.objective = widgets.Dropdown(
            options=["spills", "time"], value=objective, description="Objective", **narrow
        )
        self.budget = widgets.BoundedIntText(budget or 0, min=0, max=10**6, description="Trials", **narrow)
        self.path = widgets.Text(
            f"{self._result._stem.removesuffix('.tuned')}.tuning", layout={"width": "11em"}
        )
        actions = {
            "Start": self._restart,
            "Stop": self.runner.stop,
            "Continue": self._continue,
            "Confirm on GPU": self.runner.confirm,
            "Save": self._save,
        }
        self.buttons = {name: widgets.Button(description=name, layout={"width": "auto"}) for name in actions}
        for name, action in actions.items():
            self.buttons[name].on_click(lambda _, action=action: self._act(action))
        self.progress = widgets.IntProgress(min=0, max=1, layout={"width": "98%"})
        self.message, self.summary = widgets.HTML(), widgets.HTML()
        self.detail = widgets.HTML(layout={"max_height": "36em", "overflow": "auto"})
        self.chart = widgets.Image(format="png", layout={"max_width": "720px", "display": "none"})
        self.trials = widgets.Select(options=[], rows=7, layout={"width": "98%"})
        self.trials.add_class("cd-trials").observe(self._picked, "value")
        bar = widgets.HBox(
            [self.objective, self.budget, *self.buttons.values(), self.path], layout={"flex_flow": "row wrap"}
        )
        self.widget = widgets.VBox(
            [bar, self.progress, self.message, self.summary, self.chart, self.trials, self.detail]
        )
        self._refresh()

    @property
    def _result(self) -> Tuning:
        return api.result_of(self.runner.search)

    def start(self, wait: bool = False) -> None:
        self.runner.search_for(self._goal, self._seconds, self._confirms, wait)

    def keep_static_view(self) -> None:
        """Widgets leave nothing in a saved notebook, so an ordinary output repeats the result."""

        def bundle() -> dict[str, str]:
            result = self._result
            section = blocks.Section(
                "The result, as a saved notebook keeps it", list(result._blocks()), open=was_finished
            )
            return {"text/html": html.fragment([section]), "text/plain": str(result)}

        was_finished = bool(self.runner.search.state.ending)
        handle = display(bundle(), raw=True, display_id=True)
        with contextlib.suppress(RuntimeError):  # with no event loop, nothing runs in the background
            loop = asyncio.get_running_loop()
            self._publish = lambda: loop.call_soon_threadsafe(lambda: handle.update(bundle(), raw=True))

    def _act(self, action: Callable[[], None]) -> None:
        self.message.value = ""
        try:
            action()
        except Error as error:
            self.message.value = html.fragment([blocks.Note(str(error), "warning")])

    def _restart(self) -> None:
        if not self.runner.activity:
            self.runner.restart(self.objective.value)
            self.on_restart()
            self._goal, self._follows_best = (
                self.budget.value or None if self._seconds else self.budget.value,
                True,
            )
            self.start()

    def _continue(self) -> None:
        done = len(self.runner.search.state.records)
        if self._goal is not None and done >= self._goal and not self.runner.activity:
            self._goal = done + self.budget.value
        self.start()

    def _save(self) -> None:
        self.message.value = html.fragment(
            [blocks.Note(f"Saved {self._result.save(self.path.value)}.", "good")]
        )

    def _is_due(self, part: str, seconds: float) -> bool:
        due = not self.runner.activity or time.monotonic() > self._drawn[part] + seconds
        self._drawn[part] = time.monotonic() if due else self._drawn[part]
        return due

    def _refresh(self) -> None:
        runner, state = self.runner, self.runner.search.state
        busy = bool(runner.activity)
        enabled = {
            "Start": not busy,
            "Stop": busy,
            "Continue": not busy and bool(state.records),
            "Confirm on GPU": not busy and not runner.search.obstacle,
            "Save": True,
        }
        for name, button in self.buttons.items():
            button.disabled = not enabled[name]
        self.progress.max = max(1, self._goal or 0, len(state.records))
        self.progress.value = len(state.records)
        if runner.failure:
            self.message.value = html.fragment([blocks.Note(str(runner.failure), "warning")])
        if self._is_due("text", _TEXT_SECONDS):
            self.summary.value = html.fragment(tuning_view.summary(state, runner.activity)) + _TRIALS_STYLE
            self._list_trials()
        if state.records and self._is_due("chart", _CHART_SECONDS):
            self._later(self._chart_lock, self._draw_chart)
        if not busy:
            self._publish()

    def _list_trials(self) -> None:
        state, chosen = self.runner.search.state, self.trials.value
        ranked = state.ranked()
        listed = [*ranked, *(r for r in list(state.records) if r.status != "ok")][:_ROWS_LISTED]
        numbers = [record.number for record in listed]
        wanted = (state.best.number or None) if self._follows_best else chosen
        self._listing = True
        try:
            self.trials.options = [(tuning_view.trial_row(record), record.number) for record in listed]
            self.trials.value = wanted if wanted in numbers else None
        finally:
            self._listing = False
        if self.trials.value != chosen:
            self._show_later()

    def _picked(self, _: object) -> None:
        if not self._listing:
            self._follows_best = False
            self._show_later()

    def _later(self, lock: threading.Lock, draw: Callable[[], None]) -> None:
        """Charts and disassembly take up to a second, which neither the search nor Stop should wait for."""

        def run() -> None:
            with lock:
                draw()

        threading.Thread(target=run, name="codediff-draw").start()

    def _draw_chart(self) -> None:
        self.chart.value, self.chart.layout.display = tuning_view.chart(self.runner.search.state).png(), None

    def _show_later(self) -> None:
        number = self.trials.value

        def show() -> None:
            if self.trials.value == number:
                self.detail.value = html.fragment(self._detail(number), html.INLINE_BYTES // 2)

        self._later(self._pick_lock, show)

    def _detail(self, number: int | None) -> Iterable[blocks.Block]:
        result = self._result
        if number is None or number > len(result.trials):
            return []
        trial = result.trials[number - 1]
        title = blocks.Title(f"Trial {number} against the baseline", f"{trial.status} {trial.reason}")
        try:
            return (
                [title]
                if trial.stats.registers is None
                else [title, *code_diff(result.baseline, trial, context=2)._blocks()]
            )
        except Error as error:
            return [title, blocks.Note(str(error), "warning")]


_TRIALS_STYLE = (
    "<style>.cd-trials select { font: 12px var(--jp-code-font-family, monospace) !important; }</style>"
)
