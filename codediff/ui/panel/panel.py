"""The tuning panel: controls for a Runner, and its view. From a thread it only sets widget values."""

import atexit
import itertools
import threading
from collections.abc import Callable, Iterator

import ipywidgets as widgets
from IPython.display import display

from codediff.model.errors import Error
from codediff.render import html
from codediff.render.blocks import Note
from codediff.render.html.markup import escape
from codediff.results.tuning import Trial, Tuning
from codediff.ui.panel import keeping
from codediff.ui.panel.closing import close_with_parts
from codediff.ui.panel.host import Host
from codediff.ui.panel.kernel_picker import KernelPicker
from codediff.ui.panel.kernel_runner import KernelRunner
from codediff.ui.panel.runner import Runner
from codediff.ui.panel.save_bar import SaveBar
from codediff.ui.panel.trial_list import TrialList

_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
_DISCONNECTED = "jupyter-widgets-disconnected"  # the class of a widget whose kernel is gone
_MOST_TRIALS = 10**9


class Panel:
    def __init__(self, runner: Runner, host: Host, saved_name: str) -> None:
        self._runner, self._host = runner, host
        self._controls_lock, self._view_lock, self._beats = (
            threading.Lock(),
            threading.Lock(),
            itertools.count(),
        )
        narrow = {"style": {"description_width": "initial"}}
        self.objective = widgets.Dropdown(
            options=["spills", "time"],
            value=runner.objective,
            description="Objective",
            layout={"width": "auto"},
            **narrow,
        )
        self.budget = widgets.BoundedIntText(
            runner.goal or 0,
            min=0,
            max=_MOST_TRIALS,
            description="Trials",
            layout={"width": "10em"},
            **narrow,
        )
        self.trials = TrialList()
        self.kernels = None if isinstance(runner, KernelRunner) else KernelPicker(self._refresh)
        self._shown: KernelRunner | None = None  # whose trials are listed
        self._saving = SaveBar(self._chosen)
        self.path, self.detail = self._saving.path, self.trials.detail
        self.buttons = {
            "Start": self._button("Start", self._start),
            "Discard and start": self._button("Discard and start", self._restart),
            "Stop": self._button("Stop", runner.stop),
            "Continue": self._button("Continue", self._continue),
            "Confirm on GPU": self._button("Confirm on GPU", lambda: runner.confirm(not host.shows_threads)),
            "Save": self._button("Save", self._saving.save),
            "Replace": self._saving.replace,
        }
        self._discard = self.buttons["Discard and start"]
        self._discard.button_style, self._discard.layout.display = "warning", "none"
        self._saving.replace.on_click(lambda _: self._act(self._saving.save_over))
        self.objective.observe(lambda _: self._offer_controls(), "value")
        self.progress = widgets.IntProgress(min=0, max=1, layout={"width": "98%"})
        self.message, self.summary = widgets.HTML(), widgets.HTML()
        self._notice = widgets.HTML().add_class("cd-notice")
        self._footer = widgets.HTML()
        self.widget = self._laid_out(saved_name)
        runner.watchers.append(self._refresh)
        host.cell_watchers.append(self._offer_controls)
        atexit.register(self._mark_disconnected)
        self._refresh()

    def show(self) -> None:
        """With no text form: where the widget cannot be drawn, the saved view below says everything."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        display({_WIDGET_TYPE: view, "text/plain": ""}, raw=True)

    def close(self) -> None:
        self._runner.watchers.remove(self._refresh)
        self._host.cell_watchers.remove(self._offer_controls)
        atexit.unregister(self._mark_disconnected)
        self.trials.close()
        close_with_parts(self.widget)

    def _mark_disconnected(self) -> None:
        """JupyterLab does so itself after a restart, but not after a shutdown."""
        self.widget.add_class(_DISCONNECTED)

    def _laid_out(self, saved_name: str) -> widgets.VBox:
        *running, save, replace = self.buttons.values()
        controls = [self.objective, self.budget, *running] if self._runner.order else []
        bar = widgets.HBox(
            [*controls, widgets.HBox([self.path, save, replace])], layout={"flex_flow": "row wrap"}
        )
        alive = f".{saved_name}-panel:not(.{_DISCONNECTED})"
        rules = f"{html.asset('panel.css')} body:has({alive}) .{saved_name} {{ display: none; }}"
        style = widgets.HTML(f"<style>{rules}</style>", layout={"display": "none"})
        progress = [self.progress] if self._runner.order else []
        picker = [self.kernels.box] if self.kernels else []
        parts = [style, self._notice, bar, *progress, self.message, self.summary, *picker, self._footer]
        box = widgets.VBox([*parts, self.trials.box, self.detail])
        return box.add_class("cd-panel").add_class(f"{saved_name}-panel")

    def _button(self, name: str, action: Callable[[], Note | None]) -> widgets.Button:
        button = widgets.Button(description=name, layout={"width": "auto"})
        button.on_click(lambda _: self._act(action))
        return button

    def _act(self, action: Callable[[], Note | None]) -> None:
        self._discard.layout.display = "none"
        try:
            note = action()
        except Error as error:
            note = Note(str(error), "warning")
        self.message.value = html.fragment([note]) if note else ""
        self._offer_controls()

    def _chosen(self) -> tuple[Tuning, Trial | None]:
        if self._shown is None:
            raise Error("No kernel has been searched yet.", "Press Start.")
        return self._shown.tuning, self.trials.picked

    def _start(self) -> Note | None:
        kernels = self._runner.kernels.values()
        if any(not one.kept and one.done > self._saving.saved.get(one.tuning, 0) for one in kernels):
            self._discard.layout.display = None
            return Note("This search is in no file. Save it first, or press Discard and start.", "warning")
        self._restart()
        return None

    def _restart(self) -> None:
        if not self._runner.activity:
            self._runner.restart(self.objective.value)
            self._run(self.budget.value)

    def _continue(self) -> None:
        """Up to Trials in all; once there are so many, as many again."""
        runner, wanted = self._runner, self.budget.value
        if not runner.activity and self.objective.value == runner.objective:
            self._run(wanted and (wanted if wanted > runner.done else runner.done + wanted))

    def _run(self, goal: int) -> None:
        order = self._runner.order
        self._runner.goal = None if order and order.seconds and not goal else goal
        self._runner.run(wait=not self._host.shows_threads)

    def _offer_controls(self) -> None:
        """A control that would do nothing is disabled."""
        with self._controls_lock:
            runner = self._runner
            idle = runner.order is not None and not runner.activity
            is_same_search = self.objective.value == runner.objective
            enabled = {
                "Start": idle,
                "Stop": bool(runner.activity) and self._host.hears_buttons,
                "Continue": idle and is_same_search and runner.done > 0,
                "Confirm on GPU": idle and any(one.can_measure for one in runner.kernels.values()),
            }
            for name, is_enabled in enabled.items():
                self.buttons[name].disabled = not is_enabled
            self.objective.disabled = self.budget.disabled = not idle
            self.buttons["Continue"].tooltip = (
                "Search on, up to Trials in all; once there are so many, as many again."
                if is_same_search
                else "Another objective is another search. Press Start."
            )

    def _refresh(self) -> None:
        self._offer_controls()
        with self._view_lock:
            runner = self._runner
            self.progress.max = max(1, runner.goal or 0, runner.done)
            self.progress.value = runner.done
            hint = "" if self._host.hears_buttons else " To stop it, interrupt the kernel."
            self.summary.value = html.fragment(runner.blocks(f"{runner.activity}…{hint}"))
            shown = self._shown = (
                self.kernels.update(runner) if self.kernels else next(iter(runner.kernels.values()))
            )
            if shown:
                self._saving.suggest(shown.stem)
            if self.kernels:
                self.kernels.summary.value = (
                    html.fragment(shown.blocks(f"{shown.activity}…")) if shown else ""
                )
            # The list below must stay where it is while the text above it grows.
            (self.kernels or self).summary.layout.height = "31em" if runner.activity else None
            # After the summary: if Python ends while drawing it, "Searching…" must keep its warning.
            self._notice.value = self._notice_of_death()
            self._footer.value = html.fragment([*runner.whereabouts(), *self._earlier()])
            self.trials.show(shown)

    def _earlier(self) -> Iterator[Note]:
        if self._shown and self._shown.earlier:
            yield Note(
                f"The search before it is kept too: %cuda_tune {keeping.as_typed(self._shown.earlier)}"
            )

    def _notice_of_death(self) -> str:
        """panel.css shows the first once the kernel is gone, and the second if it is not replaced in time."""
        runner = self._runner
        path = isinstance(runner, KernelRunner) and runner.kept and keeping.as_typed(runner.kept)
        how = f"add checkpoint={path} to the line that started it, and " if path else ""
        advice = escape(f"this search is over. To go on, {how}run your cells again.")
        silent = f'<p class=silent title="{next(self._beats)}">Python does not answer. If it has ended, {advice}</p>'
        return f"<p class=gone>The notebook's kernel has ended, so {advice}</p>{silent if runner.activity else ''}"
