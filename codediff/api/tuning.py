"""Search for a better build of a kernel, and load what a search saved."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

from codediff.api.measurement import MEASURING_OPTIONS, amount, as_executor, measuring, with_remote_arch
from codediff.api.options import one_side
from codediff.api.program_tuning import check_tunable, keep, tune_program
from codediff.frontends.stored import Stored
from codediff.model.errors import Error, unknown, whole_number
from codediff.pipeline.compilation import Compilation
from codediff.programs.store import prepare
from codediff.results.capture import Capture
from codediff.results.tuning import Tuning
from codediff.support.progress import progress_bar
from codediff.support.text import read_bytes
from codediff.toolchain import nvcc
from codediff.toolchain.acf import read_acf, read_pack
from codediff.tuning import compileiq, fit
from codediff.tuning import parameters as constants
from codediff.tuning.saved import loading
from codediff.tuning.search import Search
from codediff.tuning.settings import Settings

DEFAULT_BUDGET = 160
TUNING_OPTIONS = (
    "objective", "budget", "seconds", "seed", "specialize", "inexact", "acfs", "search_space", "executor",
    "timeout", "checkpoint", "confirm", "progress", "parameters", "launch", "store", *MEASURING_OPTIONS,
)  # fmt: skip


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
    Further options: specialize, inexact, parameters, launch, acfs, search_space, executor, gpu_executor,
    timeout, checkpoint, rtol, atol, reference and flush_l2; and those of `code_for`.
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
    return tuning, False


def load(path: str | os.PathLike[str], target: Any = None, /, **options: Any) -> Tuning:
    """Read what `Tuning.save` wrote. With a call as `target`, refuse a result that no longer fits it."""
    state = loading.read(path)
    assert state.baseline.build is not None
    if target is None:
        stored = Stored(state.name, state.module, state.baseline.build, state.baseline.launch)
        return Tuning(state, Compilation(dataclasses.replace(stored.job, threads=state.threads)))
    compilation = one_side(target, options, "cuda").compilation
    fit.check_fits(state, compilation)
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
            search.explain()
        elif confirm:
            try_to_confirm(search)


def try_to_confirm(search: Search) -> None:
    try:
        search.confirm()
    except Error as error:  # the trials stand without a verdict
        search.note(f"The best is not confirmed. {error.cause} {error.fix}")


def result_of(search: Search) -> Tuning:
    return Tuning(search.state, search.compilation, search.tool.path)


def open_search(
    target: Any,
    /,
    objective: Any = "spills",
    seed: int = 0,
    *,
    specialize: bool = False,
    inexact: bool = False,
    parameters: Any = None,
    launch: Any = None,
    acfs: Any = None,
    search_space: Any = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    reference: Any = None,
    flush_l2: bool = True,
    gpu_executor: Executor | None = None,
    **options: Any,
) -> Search:
    if objective not in ("spills", "time"):
        raise unknown("objective", objective, ("spills", "time"))
    for name, value in (("specialize=True", specialize), ("parameters=", parameters)):
        if value and objective != "time":
            raise Error(f"{name} is part of the search for time.", 'Add objective="time".')
    for name, path in (("search_space", search_space), ("checkpoint", checkpoint)):
        if not isinstance(path, str | os.PathLike | bool | None) or (name, path) == ("checkpoint", True):
            raise Error(f"{name} is {path!r}.", "Give a path.")
    how = measuring(rtol, atol, reference, flush_l2, gpu_executor)
    if search_space in ("nvcc", "both"):
        options = {"route": "nvcc", **options}
    compilation = one_side(target, with_remote_arch(options, how), "cuda", TUNING_OPTIONS).compilation
    settings = Settings(
        objective=objective,
        seed=whole_number("seed", seed, 0, 2**63 - 1),
        specialize=bool(specialize),
        inexact=bool(inexact),
        ready_made=_ready_made(acfs),
        search_space=_search_space(search_space, compilation),
        executor=as_executor("executor", executor),
        timeout=None if timeout is None else amount("timeout", timeout),
        checkpoint=checkpoint,
        measuring=how,
        parameters=_parameters(constants.read(parameters, launch), compilation, objective),
    )
    return Search(compilation, settings)


def _parameters(
    given: constants.Parameters, compilation: Compilation, objective: str
) -> constants.Parameters:
    if given:  # a name that the kernel lacks is the user's mistake, and no failed trial
        compilation.original.with_parameters({name: options[0] for name, options in given.options.items()})
    starts = compilation.original.starting_parameters() if objective == "time" else ()
    return dataclasses.replace(given, starts=tuple(starts))


def _ready_made(acfs: Any) -> tuple[bytes, ...]:
    if acfs is None:
        return ()
    return tuple(map(read_acf, acfs) if isinstance(acfs, list | tuple) else read_pack(acfs))


def _search_space(choice: Any, compilation: Compilation) -> Any:
    if choice is False:
        return None
    if choice in ("nvcc", "both"):
        nvcc.check_takes_acfs(compilation.module)
    elif choice not in (None, True, *compileiq.SPACES):
        read_bytes(choice, "search space")
    return "ptxas" if choice in (None, True) else choice


@contextlib.contextmanager
def _reporter(
    progress: bool | Callable[[Tuning], None], budget: int | None
) -> Iterator[Callable[[Tuning], None]]:
    if callable(progress) or not progress:
        yield progress if callable(progress) else lambda _: None
        return
    with progress_bar("Searching", budget) as advance_to:
        yield lambda tuning: advance_to(len(tuning._state.records))
