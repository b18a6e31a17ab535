"""A search as an ordinary output: what a saved notebook, an export and an untrusted page show.

A live panel hides it, and it hides a panel that has died, so one of the two is always in sight.
"""

import threading
import time
import uuid
from typing import Any

from IPython.display import display

from codediff.render import html, terminal
from codediff.render.blocks import Block
from codediff.ui.panel.host import Host
from codediff.ui.panel.runner import Runner

_SECONDS_BETWEEN_UPDATES = 2.0
# JupyterLab shows an error for a widget whose kernel is gone.
_HIDE_DEAD_PANEL = (
    "<style>.jp-OutputArea-child:has(+ * .cd-saved.under-panel):not(:has(.cd-panel)){display:none}</style>"
)


def snapshot(runner: Runner) -> list[Block]:
    """Worded to stay true whatever happens to the search afterwards."""
    return [*runner.blocks("The search was still running when this was shown."), *runner.whereabouts()]


class SavedView:
    def __init__(self, runner: Runner, host: Host) -> None:
        self.name = f"cd-{uuid.uuid4().hex[:12]}"  # a class by which its panel finds it
        self._runner, self._schedule, self._thread = runner, host.on_main_thread(), threading.current_thread()
        self._handle: Any = None
        self._mirror: Any = None
        self._latest: dict[str, str] = {}
        self._sent: dict[str, str] = {}
        self._due, self._is_under_panel = 0.0, False

    def show(self, under_panel: bool, mirror: Any = None) -> None:
        self._is_under_panel, self._mirror = under_panel, mirror
        self._latest = self._sent = self._bundle()
        self._handle = display(self._latest, raw=True, display_id=True)
        self._runner.watchers.append(self.refresh)

    def refresh(self) -> None:
        if self._runner.activity and time.monotonic() < self._due:
            return
        self._latest = self._bundle()
        self._due = time.monotonic() + _SECONDS_BETWEEN_UPDATES if self._runner.activity else 0.0
        if threading.current_thread() is self._thread:
            self.send()
        else:
            self._schedule(self.send)

    def send(self) -> None:
        if self._latest != self._sent:
            self._sent = self._latest
            self._handle.update(self._sent, raw=True)
            if self._mirror:
                self._mirror.write(self._sent)

    def close(self) -> None:
        self._runner.watchers.remove(self.refresh)
        if self._mirror:
            self._mirror.close()

    def _bundle(self) -> dict[str, str]:
        parts = snapshot(self._runner)
        classes, extras = f"cd-saved {self.name}", ""
        if self._is_under_panel:  # a widget runs no script, so this output brings the one for its diffs
            classes, extras = f"{classes} under-panel", _HIDE_DEAD_PANEL + html.navigation_script()
        return {
            "text/html": f'<div class="{classes}">{html.fragment(parts)}{extras}</div>',
            "text/plain": terminal.text(parts),
        }
