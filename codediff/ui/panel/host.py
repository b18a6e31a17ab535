"""What the notebook around a panel can do, and what happens in it: cells that run, and interrupts."""

import asyncio
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from codediff.ui.panel.runner import Runner

_hosts: "weakref.WeakKeyDictionary[Any, Host]" = weakref.WeakKeyDictionary()


def host_of(shell: Any) -> "Host":
    if shell not in _hosts:
        _hosts[shell] = Host(shell)
    return _hosts[shell]


class _Output(NamedTuple):
    cell: str | None
    request: object
    close: Callable[[], None]


class Host:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.runners: weakref.WeakSet[Runner] = weakref.WeakSet()
        self.cell_watchers: list[Callable[[], None]] = []  # told when a cell starts or ends
        self.request: object = None  # tells one run of a cell from the next; None between cells
        self._cell: str | None = None
        self._outputs: list[_Output] = []
        self._note_cell("")  # the one that loads the extension is running already
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    @property
    def is_terminal(self) -> bool:
        return type(self._shell).__name__ == "TerminalInteractiveShell"

    @property
    def has_kernel(self) -> bool:
        return hasattr(self._shell, "kernel")

    @property
    def has_user(self) -> bool:
        """Under nbconvert or papermill nobody can press a button, and a widget would be saved dead."""
        return self.has_kernel and bool(getattr(self._shell.kernel, "_allow_stdin", False))

    @property
    def shows_threads(self) -> bool:
        """Colab delivers no update that is made between requests."""
        return "google.colab" not in sys.modules

    @property
    def hears_buttons(self) -> bool:
        """A click waits in line behind a running cell."""
        return self.shows_threads and not (self.has_kernel and self.request)

    def adopt(self, runner: Runner) -> None:
        """Have an interrupt stop it. Between cells ipykernel ignores one, by a handler that it saves here."""
        self.runners.add(runner)
        if self.has_kernel:
            self._shell.kernel.saved_sigint_handler = self._stop_all

    def when_output_goes(self, close: Callable[[], None]) -> None:
        """Call `close` when the running cell is run again or deleted."""
        self._outputs.append(_Output(self._cell, self.request, close))

    def on_main_thread(self) -> Callable[[Callable[[], None]], object]:
        """A function through which any thread can have outputs changed."""
        try:
            return asyncio.get_running_loop().call_soon_threadsafe
        except RuntimeError:  # a shell with no event loop has no saved notebook either
            return lambda change: None

    def _note_cell(self, source: str) -> dict[str, Any]:
        message = getattr(self._shell, "parent_header", None) or {}
        metadata: dict[str, Any] = message.get("metadata") or {}
        self._cell = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id") or source
        self.request = message.get("header", {}).get("msg_id") or object()
        return metadata

    def _before_cell(self, info: Any) -> None:
        deleted = self._note_cell(info.raw_cell).get("deletedCells") or ()
        for output in list(self._outputs):
            if output.cell in (self._cell, *deleted) and output.request != self.request:
                self._outputs.remove(output)
                output.close()
        self._tell_watchers()

    def _after_cell(self, result: Any) -> None:
        self.request = None
        if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
            self._stop_all()
        self._tell_watchers()

    def _tell_watchers(self) -> None:
        for watcher in list(self.cell_watchers):
            watcher()

    def _stop_all(self, *_: object) -> None:
        for runner in list(self.runners):
            runner.stop()
