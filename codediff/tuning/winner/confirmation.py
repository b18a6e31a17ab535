"""The verdict. The search's own times chose the finalists, so they flatter them, and are not used for it."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from codediff.edits.registry import is_exact
from codediff.gpu import timing
from codediff.gpu.messages import Fault, Samples
from codediff.model.errors import Error
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.state import LEAST_GAIN, Confirmation, Record, State

_FINALISTS = 4
_MOST_REJECTIONS = 32
_COST_OF_ROUNDING = 0.005  # an edit that changes results must gain at least this
_DISTURBED = (
    "Other work on the GPU disturbed the timing, so the speed-up may be wrong. Confirm it on an idle GPU."
)

# From the fastest finalist to the trial that may be launched in its place; None if trials had to be rejected.
Approve = Callable[[Record], Record | None]


def set_up(state: State, evaluator: Evaluator) -> None:
    setup = evaluator.setup()
    if setup.unrepeatable:
        raise Error(
            f"{setup.unrepeatable} So no candidate's results can be judged.",
            "Remove the race, or say what counts as right with rtol=, atol= or reference=.",
        )
    state.setup = setup
    state.baseline = replace(state.baseline, time=state.baseline.time or setup.time)


def confirm(state: State, evaluator: Evaluator, approve: Approve = lambda winner: winner) -> None:
    """Pick among the finalists with one set of launches, then judge the winner with another."""
    set_up(state, evaluator)
    state.confirmation, state.contributions = None, ()
    for _ in range(_MOST_REJECTIONS):
        promising = [record for record in state.improvements() if record.build and not record.obstacle]
        finalists = sorted(promising, key=lambda record: _cost(state, record, record.time))[:_FINALISTS]
        if not all([_runs_right(state, evaluator, record) for record in finalists]):  # noqa: C419 - each is tried
            continue
        fastest = _fastest(state, evaluator, finalists)
        winner = fastest and approve(state.record(fastest.number))
        if winner and not winner.number:
            break
        if winner and (samples := _compare(state, evaluator, [winner])):
            error = samples.errors[1] if samples.errors else None
            _warn_if_disturbed(state, samples.times[0])
            _conclude(state, Confirmation(winner.number, timing.speedup(*samples.times), error))
            return
    seconds = statistics.median(evaluator.compare([]).times[0])
    _conclude(state, Confirmation(0, timing.Speedup((seconds, seconds), 1.0, (1.0, 1.0), 0)))


def _warn_if_disturbed(state: State, baseline_times: list[float]) -> None:
    least = min(*baseline_times, state.baseline.time or math.inf)
    state.notes[:] = [note for note in state.notes if note != _DISTURBED]
    if statistics.median(baseline_times) > timing.undisturbed(least):
        state.notes.append(_DISTURBED)


def _cost(state: State, record: Record, seconds: float | None) -> tuple[float, ...]:
    """Lower is better. An ACF, a flag or an edit that changes results has to earn its place."""
    recipe = record.recipe
    inexact = sum(not is_exact(step) for step in recipe.edits)
    seconds = (seconds or 0) * (1 + _COST_OF_ROUNDING * inexact)
    if state.objective == "spills":
        return record.resources.spills or 0, recipe.controls, seconds
    return (seconds * LEAST_GAIN**recipe.controls,)


def _fastest(state: State, evaluator: Evaluator, finalists: list[Record]) -> Record | None:
    """The fastest finalist; None if one of them had to be rejected."""
    if len(finalists) < 2:
        return finalists[0] if finalists else state.baseline
    if (samples := _compare(state, evaluator, finalists)) is None:
        return None
    timed = zip(finalists, map(statistics.median, samples.times[1:]), strict=True)
    return min(timed, key=lambda pair: _cost(state, *pair))[0]


def _conclude(state: State, confirmation: Confirmation) -> None:
    """Trials' times are ratios to the baseline's, so they move with it."""
    number, speedup = confirmation.number, confirmation.speedup
    scale = speedup.times[0] / (state.baseline.time or speedup.times[0])
    state.records[:] = [
        replace(
            record, time=speedup.times[1] if record.number == number else record.time and record.time * scale
        )
        for record in state.records
    ]
    state.baseline = replace(state.baseline, time=speedup.times[0])
    state.confirmation = confirmation


def _runs_right(state: State, evaluator: Evaluator, record: Record) -> bool:
    """Alone first, so that one which takes the worker down is known."""
    if record.time is None:
        outcome = evaluator.measure(binary_of(record), 0.0)
        if outcome.ratio is None:
            state.update(record.rejected(outcome.fault))
            return False
        state.update(replace(record, time=outcome.ratio * (state.baseline.time or 0)))
    return True


def _compare(state: State, evaluator: Evaluator, records: list[Record]) -> Samples | None:
    """Fresh samples, the baseline's first; None if one of these had to be rejected."""
    try:
        samples = evaluator.compare([binary_of(record) for record in records])
    except Fault as fault:
        if len(records) == 1:
            state.update(records[0].rejected(str(fault)))
        for record in records if len(records) > 1 else ():
            _compare(state, evaluator, [record])
        return None
    for record, reason in zip(records, samples.faults[1:], strict=True):
        if reason:
            state.update(record.rejected(reason))
    return None if any(samples.faults) else samples
