"""The panel's list of trials, and the diff of the one that is picked."""

import logging
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import ipywidgets as widgets

from codediff.api.inspection import code_diff
from codediff.model.errors import Error
from codediff.render import blocks, html
from codediff.render.views import tuning_view
from codediff.results.tuning import Trial, Tuning
from codediff.support import process
from codediff.tuning.state import Record
from codediff.ui.panel.kernel_runner import KernelRunner

_MOST_ROWS = 400  # past these, a running search adds only a new best
_log = logging.getLogger("codediff")


class TrialList:
    """Each trial is a button of its own, and a running search only appends: no row moves under the pointer."""

    def __init__(self) -> None:
        self.rows: dict[int, widgets.Button] = {}
        self.picked: Trial | None = None
        self.box = widgets.VBox().add_class("cd-trials")
        self.detail = widgets.HTML()
        self.drawing: Future[None] | None = None
        self._shared = {"layout": widgets.Layout(width="auto"), "style": widgets.ButtonStyle()}
        self._tuning: Tuning | None = None
        self._follows_best = True
        self._unwanted = (
            threading.Event()
        )  # set when the diff that is being drawn is no longer the picked one's
        self._lock = threading.RLock()
        # Disassembly takes a second, which neither the search nor Stop should wait for.
        self._drawer = ThreadPoolExecutor(1, "codediff-draw")

    def show(self, runner: KernelRunner | None) -> None:
        with self._lock:
            if (tuning := runner.tuning if runner else None) is not self._tuning:
                self._list([])
                self._pick(0)
                self._tuning, self._follows_best = tuning, True
            if runner is None:
                return
            state = runner.state
            records, best = state.records, state.best
            if runner.activity:
                fresh = [record for record in records if record.number not in self.rows]
                room = max(0, _MOST_ROWS - len(self.rows))
                listed = [
                    *map(state.record, self.rows),
                    *fresh[:room],
                    *(r for r in fresh[room:] if r is best),
                ]
            else:
                ranked = sorted(state.ranked(records), key=lambda record: record is not best)
                listed = [*ranked, *(record for record in records if state.score(record) is None)][
                    :_MOST_ROWS
                ]
            self._list(listed)
            self._pick(best.number if self._follows_best or not self.picked else self.picked.number)

    def close(self) -> None:
        self._unwanted.set()
        self._drawer.shutdown(wait=False, cancel_futures=True)
        for widget in (*self.rows.values(), *self._shared.values()):
            widget.close()

    def _list(self, records: Iterable[Record]) -> None:
        old, self.rows = self.rows, {}
        for record in records:
            row = old.pop(record.number, None) or self._new_row(record.number)
            row.description = row.tooltip = tuning_view.trial_row(record)
            self.rows[record.number] = row
        self.box.children = tuple(self.rows.values())
        for row in old.values():
            row.close()

    def _new_row(self, number: int) -> widgets.Button:
        def clicked(_: object) -> None:
            with self._lock:
                self._follows_best = False
                self._pick(number)

        row = widgets.Button(**self._shared)
        row.on_click(clicked)
        return row

    def _pick(self, number: int) -> None:
        tuning = self._tuning
        trial = tuning._trial(tuning._state.record(number)) if tuning and number else None
        for own, row in self.rows.items():
            row.button_style = "primary" if own == number else ""
        if trial is not self.picked:
            self._unwanted.set()
            self.picked, self._unwanted = trial, threading.Event()
            self.detail.value = html.fragment([_title(trial), blocks.Note("Comparing…")]) if trial else ""
            self.drawing = (
                self._drawer.submit(self._draw, tuning, trial, self._unwanted) if tuning and trial else None
            )

    def _draw(self, tuning: Tuning, trial: Trial, unwanted: threading.Event) -> None:
        if unwanted.is_set():
            return
        parts: list[blocks.Block] = [_title(trial)]
        try:
            if trial.stats.registers is not None:
                with process.stoppable(unwanted):
                    parts += code_diff(tuning.baseline, trial, context=2)._blocks()
        except process.Stopped:
            return
        except Error as error:
            parts.append(blocks.Note(str(error), "warning"))
        except Exception as error:  # a thread has nowhere else to say it
            _log.debug("The diff of a trial failed.", exc_info=True)
            parts.append(blocks.Note(f"The diff failed: {error!r}. This is a bug in codediff.", "warning"))
        drawn = html.fragment(parts)
        with self._lock:
            if not unwanted.is_set():
                self.detail.value = drawn


def _title(trial: Trial) -> blocks.Title:
    return blocks.Title(
        f"Trial {trial.number} against the baseline", ": ".join(filter(None, (trial.status, trial.reason)))
    )
