"""The verdict. The search's own times chose the finalists, so they flatter them, and are not used for it."""

import statistics
from dataclasses import replace

from codediff.edits.registry import edit_named
from codediff.gpu import timing
from codediff.gpu.messages import Fault, Samples
from codediff.model.errors import Error
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.state import Confirmation, Record, State

_FINALISTS = 4
_MOST_REJECTIONS = 32
_COST_OF_ROUNDING = 0.005  # an edit that changes results must gain at least this


def set_up(state: State, evaluator: Evaluator) -> None:
    setup = evaluator.setup()
    if setup.doubt:
        raise Error(
            f"{setup.doubt} So no candidate's results can be judged.",
            "Remove the race, or say what counts as right with rtol=, atol= or reference=.",
        )
    state.setup = setup
    state.baseline = replace(state.baseline, time=state.baseline.time or setup.time)


def confirm(state: State, evaluator: Evaluator) -> None:
    """Pick among the finalists with one set of launches, then judge the winner with another."""
    set_up(state, evaluator)
    state.confirmation, state.contributions = None, ()
    for _ in range(_MOST_REJECTIONS):
        finalists = [record for record in state.improvements() if record.build and not record.doubt][
            :_FINALISTS
        ]
        if not finalists:
            break
        if not all([_runs_right(state, evaluator, record) for record in finalists]):  # noqa: C419 - each is tried
            continue
        winner = _fastest(state, evaluator, finalists)
        if winner and (samples := _compare(state, evaluator, [winner])):
            error = samples.errors[1] if samples.errors else None
            _conclude(state, Confirmation(winner.number, timing.speedup(*samples.times), error))
            return
    seconds = statistics.median(evaluator.compare([]).times[0])
    _conclude(state, Confirmation(0, timing.Speedup((seconds, seconds), 1.0, (1.0, 1.0), 0)))


def _fastest(state: State, evaluator: Evaluator, finalists: list[Record]) -> Record | None:
    """None if one of them had to be rejected."""
    if len(finalists) == 1:
        return finalists[0]
    if (samples := _compare(state, evaluator, finalists)) is None:
        return None

    def cost(index: int) -> tuple[int | None, float]:
        record = finalists[index]
        inexact = sum(not edit_named(step.name).is_exact for step in record.recipe.edits)
        seconds = statistics.median(samples.times[index + 1]) * (1 + _COST_OF_ROUNDING * inexact)
        return record.resources.spills if state.objective == "spills" else 0, seconds

    return finalists[min(range(len(finalists)), key=cost)]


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


def _reject(state: State, record: Record, reason: str) -> None:
    state.records[record.number - 1] = record.rejected(reason)


def _runs_right(state: State, evaluator: Evaluator, record: Record) -> bool:
    """Alone first, so that one which takes the worker down is known."""
    if record.time is None:
        outcome = evaluator.race(binary_of(record), 0.0)
        if outcome.ratio is None:
            _reject(state, record, outcome.fault or "")
            return False
        state.records[record.number - 1] = replace(record, time=outcome.ratio * (state.baseline.time or 0))
    return True


def _compare(state: State, evaluator: Evaluator, records: list[Record]) -> Samples | None:
    """Fresh samples, the baseline's first; None if one of these had to be rejected."""
    try:
        samples = evaluator.compare([binary_of(record) for record in records])
    except Fault as fault:
        if len(records) == 1:
            _reject(state, records[0], str(fault))
        for record in records if len(records) > 1 else ():
            _compare(state, evaluator, [record])
        return None
    for record, reason in zip(records, samples.faults[1:], strict=True):
        if reason:
            _reject(state, record, reason)
    return None if any(samples.faults) else samples
