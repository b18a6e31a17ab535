"""Search for a better build of a kernel, and load what a search saved."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

from codediff.api.measurement import with_remote_arch
from codediff.api.options import one_side
from codediff.api.program_tuning import check_tunable, keep, tune_program
from codediff.model.errors import Error, amount, whole_number
from codediff.programs.store import prepare
from codediff.results.capture import Capture
from codediff.results.tuning import Tuning
from codediff.support.progress import progress_bar
from codediff.toolchain import nvcc
from codediff.tuning import compatibility
from codediff.tuning.rebuilding import stored_compilation
from codediff.tuning.saved import loading
from codediff.tuning.search import Search
from codediff.tuning.settings import Settings

DEFAULT_BUDGET = 160
_SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))


def tune(
    target: Any,
    /,
    objective: str = "spills",
    budget: int | None = None,
    seed: int = 0,
    *,
    seconds: float | None = None,
    confirm: bool = True,
    progress: bool | Callable[[Tuning], None] = False,
    store: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Search for the build with the fewest spills or the least time, then check and time it on the GPU.

    It stops after `budget` trials (160, unless `seconds` is given). An interrupt ends it and keeps what it found.
    `progress` is True for a bar, or a function that is called after each trial.
    A capture's kernels share the budget by their time, and give a Tuning each. `store` is a folder that keeps
    each result for `apply`.
    docs/tuning.md explains the further options, and it takes those of `code_for` too.
    """
    budget, seconds = limits(budget, seconds)
    folder = None if store is None else prepare(store)

    def search_one(kernel: Any, budget: int | None, seconds: float | None) -> tuple[Tuning, bool]:
        return _searched(open_search(kernel, objective, seed, **options), budget, seconds, confirm, progress)

    if isinstance(target, Capture):
        check_tunable(target, options)
        return tune_program(
            target, lambda label, *share: search_one(target[label], *share), budget, seconds, folder
        )
    tuning, _ = search_one(target, budget, seconds)
    keep(tuning, folder)
    return tuning


TUNING_OPTIONS = tuple(dict.fromkeys((*list(inspect.signature(tune).parameters)[1:-1], *_SETTINGS)))


def _searched(
    search: Search,
    budget: int | None,
    seconds: float | None,
    confirm: bool,
    progress: bool | Callable[[Tuning], None],
) -> tuple[Tuning, bool]:
    """The result, and whether the user interrupted the search."""
    tuning, resumed = result_of(search), len(search.state.records)
    try:
        with _reporter(progress, budget) as report:
            for _ in run(search, budget, seconds, confirm):
                report(tuning)
    except KeyboardInterrupt:
        return tuning, True
    except Error as error:
        if len(search.state.records) == resumed:
            raise
        search.note(f"The search ended early. {error.cause} {error.fix}")
    search.checkpoint(all_lines=True)
    return tuning, False


def load(path: str | os.PathLike[str], target: Any = None, /, **options: Any) -> Tuning:
    """Read what `Tuning.save` wrote. With a call as `target`, refuse a result that no longer fits it."""
    state = loading.read(path)
    if target is None:
        return Tuning(state, stored_compilation(state))
    compilation = one_side(target, options, "cuda").compilation
    compatibility.check_fits(state, compilation)
    return Tuning(dataclasses.replace(state, interface=compilation.frontend.interface()), compilation)


def limits(budget: Any, seconds: Any) -> tuple[int | None, float | None]:
    if budget is None and seconds is None:
        return DEFAULT_BUDGET, None
    trials = budget and whole_number("budget", budget, 0)
    return trials, None if seconds is None else max(amount("seconds", seconds), 1e-9)  # 0 would mean no limit


def run(search: Search, budget: int | None, seconds: float | None, confirm: bool) -> Iterator[None]:
    """Search, then confirm with the same worker."""
    with contextlib.nullcontext() if search.obstacle else search.gpu():
        with contextlib.closing(search.run(budget, seconds)) as trials:
            yield from (None for _ in trials)
        if confirm and search.obstacle:
            search.conclude_without_gpu()
        elif confirm:
            try_to_confirm(search)


def try_to_confirm(search: Search) -> None:
    try:
        search.confirm()
    except Error as error:  # the trials stand without a verdict
        search.note(f"The best is not confirmed. {error.cause} {error.fix}")


def result_of(search: Search) -> Tuning:
    return Tuning(search.state, search.compilation, search.tool.path)


def open_search(target: Any, /, objective: Any = "spills", seed: int = 0, **options: Any) -> Search:
    given = {name: options.pop(name) for name in _SETTINGS if name in options}
    settings = Settings(objective=objective, seed=seed, **given)
    with_nvcc = settings.search_space in ("nvcc", "both")
    options = with_remote_arch({"route": "nvcc", **options} if with_nvcc else options, settings)
    compilation, *others = (
        one_side(each, options, "cuda", TUNING_OPTIONS).compilation for each in (target, *settings.check)
    )
    if with_nvcc:
        nvcc.check_takes_acfs(compilation.module)
    return Search(compilation, settings, others)


@contextlib.contextmanager
def _reporter(
    progress: bool | Callable[[Tuning], None], budget: int | None
) -> Iterator[Callable[[Tuning], None]]:
    if callable(progress) or not progress:
        yield progress if callable(progress) else lambda _: None
        return
    with progress_bar("Searching", budget) as advance_to:
        yield lambda tuning: advance_to(len(tuning._state.records))
