"""What `%cuda_tune` does: it joins a search to a panel and a saved view, and returns a result that follows it."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from IPython.display import display

import codediff
from codediff.api import tuning as api
from codediff.model.errors import Error
from codediff.programs.store import prepare
from codediff.render import html, terminal
from codediff.render.blocks import Block
from codediff.results.capture import Capture
from codediff.results.program_tuning import ProgramTuning
from codediff.results.tuning import Tuning
from codediff.ui.panel import keeping, saved_view
from codediff.ui.panel.host import Host
from codediff.ui.panel.kernel_runner import KernelRunner
from codediff.ui.panel.panel import Panel
from codediff.ui.panel.program_runner import ProgramRunner
from codediff.ui.panel.runner import Order, Runner


def open_search(
    host: Host, target: Any, /, *, wait: bool | None = None, start: bool = True, **options: Any
) -> Any:
    if _is_saved_search(target):
        saved = _reopened(host, target, options)
        tuning = saved.tuning if host.is_terminal else LiveTuning(saved, host, owns_search=False)
        saved.wait(None if wait else 0)
        return tuning
    if host.is_terminal:
        return codediff.tune(target, **{"progress": True, **options})
    runner = _new_runner(host, target, **options)
    if wait is None:  # a store is there for the next cell to read
        wait = not (host.has_user and host.shows_threads) or options.get("store") is not None
    blocks, kind = start and wait, LiveProgramTuning if isinstance(target, Capture) else LiveTuning
    result = kind(runner, host, owns_search=True, wants_panel=not blocks)
    if start:
        runner.run(wait=blocks)
    if blocks and runner.failure and not runner.done:
        raise runner.failure
    return result


def _new_runner(
    host: Host,
    target: Any,
    /,
    objective: str = "spills",
    budget: Any = None,
    seconds: Any = None,
    confirm: bool = True,
    store: Any = None,
    progress: object = None,  # the panel is the progress bar
    **options: Any,
) -> Runner:
    goal, seconds = api.limits(budget, seconds)
    order = Order(target, options, seconds, confirm, None if store is None else prepare(store))
    if isinstance(target, Capture):
        return ProgramRunner(order, objective, goal)
    if isinstance(path := options.get("checkpoint"), str | os.PathLike) and (
        writer := _runner_of(host, path)
    ):
        writer.leave_file()
    return KernelRunner.open(order, objective, goal)


def _is_saved_search(target: Any) -> bool:
    """Whether a target is a saved search: by its name or, since a checkpoint may have any name, by being JSON."""
    if not isinstance(target, str | os.PathLike) or "\n" in (name := os.fspath(target)):
        return False
    if name.lower().endswith((".tuning", ".json")):
        return True
    if not os.path.isfile(name) or not os.access(name, os.R_OK):  # noqa: PTH113 - source text is too long a name
        return False
    with Path(name).open("rb") as file:
        return file.read(1) == b"{"


def _runner_of(host: Host, path: str | os.PathLike[str]) -> KernelRunner | None:
    file = Path(path).expanduser().resolve()
    kernels = (kernel for runner in host.runners for kernel in runner.kernels.values())
    return next((kernel for kernel in kernels if kernel.search and kernel.kept == file), None)


def _reopened(host: Host, path: str | os.PathLike[str], options: dict[str, Any]) -> KernelRunner:
    """The search itself if this kernel still has it, else what its file holds."""
    if options:
        raise Error(
            f"A saved search has no kernel to run, so {next(iter(options))}= does not apply.",
            f"To go on with it, write: %cuda_tune checkpoint={keeping.as_typed(Path(path))} kernel[grid, block](...)",
        )
    running = _runner_of(host, path)
    if running and running.activity:
        return running
    return KernelRunner(api.load(path), Path(path).expanduser().resolve())


class _Live:
    """Makes a result that of the panel's search, which grows as that runs."""

    def __init__(self, runner: Runner, host: Host, owns_search: bool, wants_panel: bool = True) -> None:
        self._runner, self._host, self._owns_search = runner, host, owns_search
        self._shown_by = host.request
        self._follow()
        runner.watchers.insert(0, self._follow)
        host.adopt(runner)
        self._view = saved_view.SavedView(runner, host)
        if wants_panel or host.has_user:
            panel = self.panel
            if host.has_user or not host.has_kernel:
                panel.show()
        self._view.show(under_panel=host.has_user, mirror=self._mirror())
        host.when_output_goes(self._close)

    @functools.cached_property
    def panel(self) -> Panel:
        return Panel(self._runner, self._host, self._view.name)

    def wait(self, timeout: float | None = None) -> Self:
        """Block until the search and its confirmation have ended."""
        self._runner.wait(timeout)
        self._view.send()
        return self

    def _mirror(self) -> Any:
        if not (self._host.has_user and self._host.shows_threads and self._runner.order):
            return None
        from codediff.ui.panel.mirror import Mirror

        return Mirror(name=self._view.name)

    def _follow(self) -> None:
        vars(self).update(vars(self._runner.result))

    def _close(self) -> None:
        """Stops the search once its output is gone, since no button could stop it any more."""
        if self._owns_search:
            self._runner.stop()
            self._runner.wait()
        self._view.close()
        if "panel" in vars(self):
            self.panel.close()

    def _blocks(self) -> Iterator[Block]:
        runner = self._runner
        return iter(saved_view.snapshot(runner) if runner.activity else runner.blocks(""))

    def _ipython_display_(self) -> None:
        if self._shown_by != self._host.request:  # else this cell shows it already
            parts = list(self._blocks())
            display({"text/html": html.fragment(parts), "text/plain": terminal.text(parts)}, raw=True)


class LiveTuning(_Live, Tuning):
    pass


class LiveProgramTuning(_Live, ProgramTuning):
    pass
