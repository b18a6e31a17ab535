"""Tunes the kernels of a capture, each with its share of the budget."""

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
_FOR_ONE_KERNEL = ("parameters", "launch", "reference", "checkpoint", "entry")

# Searches one target within a number of trials and of seconds, and says whether the user interrupted it.
SearchOne = Callable[[Any, int | None, float | None], tuple[Tuning, bool]]


def tune_program(
    run: Capture,
    search: SearchOne,
    budget: int | None,
    seconds: float | None,
    store: Path | None,
    options: Mapping[str, Any],
) -> ProgramTuning:
    """What a kernel cannot use of its share goes to those after it."""
    for name in _FOR_ONE_KERNEL:
        if options.get(name) is not None:
            raise Error(f"{name}= is for one kernel, and this is a capture.", 'Tune run["name"] by itself.')
    if not len(run):
        raise Error("The capture has no kernel to tune.", "Launch one inside it.")
    waiting, skipped = _worth_tuning(run)
    searched: list[Searched] = []
    failures: list[Error] = []
    end = None if seconds is None else time.monotonic() + seconds
    while waiting:
        kernel = waiting.pop(0)
        part = (kernel.share or 1) / sum(other.share or 1 for other in (kernel, *waiting))
        trials = None if budget is None else round(budget * part) or min(budget, 1)
        allowed = None if end is None else (end - time.monotonic()) * part
        if (trials == 0 and searched) or (allowed is not None and allowed <= 0):
            skipped[_label(kernel, run)] = "No budget was left for it."
            continue
        try:
            tuning, is_interrupted = search(kernel, trials, allowed)
        except Error as error:
            failures.append(error)
            skipped[_label(kernel, run)] = f"{error.cause} {error.fix}".strip()
            continue
        searched.append(Searched(kernel, tuning, keep(tuning, store)))
        if budget is not None:
            budget = max(0, budget - len(tuning.trials))
        if is_interrupted:
            skipped |= {_label(other, run): "The search was interrupted." for other in waiting}
            break
    if failures and not searched:
        raise failures[0]
    return ProgramTuning(searched, skipped, store)


def keep(tuning: Tuning, store: Path | None) -> Path | None:
    """A file that cannot be written must not lose the search."""
    try:
        return store and tuning.save(store / stores.file_name(tuning._state))
    except Error as error:
        tuning._state.notes.append(f"The result is not kept. {error.cause} {error.fix}")
        return None


def _worth_tuning(run: Capture) -> tuple[list[CapturedKernel], dict[str, str]]:
    """Costliest first. Without a GPU no time is known, and all count alike."""
    kernels = sorted(run, key=lambda kernel: kernel.share or 0, reverse=True)
    is_timed = any(kernel.share for kernel in kernels)
    least = min(_LEAST_SHARE, kernels[0].share or 0)
    small = [kernel for kernel in kernels if is_timed and (kernel.share or 0) < least]
    reason = f"It takes under {_LEAST_SHARE:.0%} of the time."
    return kernels[: len(kernels) - len(small)], {_label(kernel, run): reason for kernel in small}


def _label(kernel: CapturedKernel, run: Capture) -> str:
    is_shared = sum(other.name == kernel.name for other in run) > 1
    return f"{kernel.name}({kernel.signature})" if is_shared else kernel.name
