"""Tunes the kernels of a capture, each with its share of the budget."""

import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from codediff.model.errors import Error
from codediff.programs import store as stores
from codediff.programs.records import CapturedKernel
from codediff.results.capture import Capture
from codediff.results.program_tuning import ProgramTuning, Searched
from codediff.results.tuning import Tuning

_LEAST_SHARE = 0.01
_FOR_ONE_KERNEL = ("parameters", "launch", "reference", "check", "checkpoint", "entry")

# Searches the kernel with a label, within a number of trials and of seconds, and says whether the user interrupted it.
SearchOne = Callable[[str, int | None, float | None], tuple[Tuning, bool]]


def check_tunable(run: Capture, options: Mapping[str, Any]) -> None:
    for name in _FOR_ONE_KERNEL:
        if options.get(name) is not None and options[name] is not False:
            raise Error(f"{name}= is for one kernel, and this is a capture.", 'Tune run["name"] by itself.')
    if not len(run):
        raise Error("The capture has no kernel to tune.", "Launch one inside it.")


def tune_program(
    run: Capture,
    search: SearchOne,
    budget: int | None,
    seconds: float | None,
    store: Path | None,
) -> ProgramTuning:
    """What a kernel cannot use of its share goes to those after it."""
    waiting, skipped = worth_tuning(run)
    searched: list[Searched] = []
    failures: list[Error] = []
    end = None if seconds is None else time.monotonic() + seconds
    while waiting:
        kernel = waiting.pop(label := next(iter(waiting)))
        part = (kernel.share or 1) / sum(other.share or 1 for other in (kernel, *waiting.values()))
        trials = None if budget is None else round(budget * part) or min(budget, 1)
        allowed = None if end is None else (end - time.monotonic()) * part
        if (trials == 0 and searched) or (allowed is not None and allowed <= 0):
            skipped[label] = "No budget was left for it."
            continue
        try:
            tuning, is_interrupted = search(label, trials, allowed)
        except Error as error:
            if not _lies_in_kernel(error, kernel, run):
                failures.append(error)
            skipped[label] = f"{error.cause} {error.fix}".strip()
            continue
        searched.append(Searched(label, kernel, tuning, keep(tuning, store)))
        if budget is not None:
            budget = max(0, budget - len(tuning.trials))
        if is_interrupted:
            skipped |= dict.fromkeys(waiting, "The search was interrupted.")
            break
    if failures and not searched:
        raise failures[0]
    return ProgramTuning(run, searched, skipped, store)


def _lies_in_kernel(error: Error, kernel: CapturedKernel, run: Capture) -> bool:
    """A wrong option or a missing GPU does not, and would fail every kernel alike."""
    names_it = re.search(rf"\b(kernel|baseline|{re.escape(kernel.name)})(\b|__)", error.cause)
    return bool(names_it) and (run.computed or "GPU" not in error.fix)


def keep(tuning: Tuning, store: Path | None) -> Path | None:
    """A file that cannot be written must not lose the search."""
    try:
        return store and tuning.save(store / stores.file_name(tuning._state))
    except Error as error:
        tuning._state.notes.append(f"The result is not kept. {error.cause} {error.fix}")
        return None


def worth_tuning(run: Capture) -> tuple[dict[str, CapturedKernel], dict[str, str]]:
    """By label: the kernels to search, costliest first, and why the others are not. Without a GPU all count alike."""
    kernels = dict(sorted(zip(run.labels, run, strict=True), key=lambda item: -(item[1].share or 0)))
    least = min(_LEAST_SHARE, max(kernel.share or 0 for kernel in run))
    reason = f"It takes under {_LEAST_SHARE:.0%} of the time."
    small = {label: reason for label, kernel in kernels.items() if (kernel.share or 0) < least}
    return {label: kernel for label, kernel in kernels.items() if label not in small}, small
