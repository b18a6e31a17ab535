"""The panel's Save button, which replaces no file unasked."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

import ipywidgets as widgets

from codediff.model.errors import Error
from codediff.render.blocks import Note
from codediff.results.tuning import Trial, Tuning

_OF_ONE_TRIAL = (".cubin", ".ptx", ".acf")
_OF_THE_SEARCH = (".tuning", ".json", ".html", ".htm", ".txt")


class SaveBar:
    def __init__(self, chosen: Callable[[], tuple[Tuning, Trial | None]]) -> None:
        self.path = widgets.Text(layout={"width": "13em"})
        self.saved: dict[Tuning, int] = {}  # how many trials each search had when it was last saved
        self._stem = self._suggested = ""
        self.replace = widgets.Button(
            description="Replace", button_style="warning", layout={"width": "auto", "display": "none"}
        )
        self.path.observe(lambda _: self.withdraw_question(), "value")
        self._chosen = chosen
        self._asked_about: Path | None = None

    def suggest(self, stem: str) -> None:
        """A free name for a kernel's search, unless the user has typed another."""
        if stem != self._stem and self.path.value == self._suggested:
            names = (f"{stem}{f'-{number}' if number > 1 else ''}.tuning" for number in itertools.count(1))
            self._stem = stem
            self._suggested = self.path.value = next(name for name in names if not os.path.lexists(name))

    def save(self) -> Note:
        path = self._named()
        if os.path.lexists(path):
            self._asked_about, self.replace.layout.display = path, None
            return Note(f"{path} exists. Press Replace to overwrite it, or type another name.", "warning")
        return self._write(path)

    def save_over(self) -> Note:
        return self._write(self._named()) if self._asked_about == self._named() else self.save()

    def withdraw_question(self) -> None:
        self._asked_about, self.replace.layout.display = None, "none"

    def _named(self) -> Path:
        path = Path(os.path.expanduser(self.path.value.strip()))  # noqa: PTH111 - it leaves ~nobody as it is
        if os.path.isdir(path):  # noqa: PTH112 - it takes a name that is too long
            cause = f"{path} is a folder." if self.path.value.strip() else "No file is named."
            raise Error(cause, "Type the name of a file, such as best.tuning.")
        if path.suffix.lower() not in (*_OF_THE_SEARCH, *_OF_ONE_TRIAL, ""):
            raise Error(
                f"Nothing was saved: a search is no {path.suffix} file.",
                "End the name in .tuning for the search, .html for its view, or .cubin, .ptx or .acf for a trial.",
            )
        return path if path.suffix else path.with_suffix(".tuning")

    def _write(self, path: Path) -> Note:
        self.withdraw_question()
        tuning, picked = self._chosen()
        if path.suffix.lower() not in _OF_ONE_TRIAL:
            trials, written = len(tuning.trials), tuning.save(path)
            if path.suffix.lower() in (".tuning", ".json"):
                self.saved[tuning] = trials
            return Note(f"Saved the search as {written}.", "good")
        trial, best = picked or tuning.best, tuning.best
        rank = "" if trial == best else f" The best is {_name(best)}."
        return Note(f"Saved {_name(trial)} as {trial.save(path)}.{rank}", "good")


def _name(trial: Trial) -> str:
    return f"trial {trial.number}" if trial.number else "the baseline"
