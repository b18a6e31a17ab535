"""The verdict. The search's own times chose the finalists, so they flatter them, and are not used for it."""

import statistics
from dataclasses import replace

from codediff.gpu import timing
from codediff.gpu.messages import Fault
from codediff.model.errors import Error
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.state import Confirmation, Record, State

_FINALISTS = 4
_MOST_REJECTIONS = 32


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
    state.confirmation = None
    for _ in range(_MOST_REJECTIONS):
        finalists = [record for record in state.improvements() if record.build and not record.doubt][
            :_FINALISTS
        ]
        if not finalists:
            break
        if not all([_runs_right(state, evaluator, record) for record in finalists]):  # noqa: C419 - each is tried
            continue
        times = _compare(state, evaluator, finalists) if len(finalists) > 1 else [[], [0.0]]
        if times is None:
            continue
        medians = {
            record.number: statistics.median(own) for record, own in zip(finalists, times[1:], strict=True)
        }
        by_spills = state.objective == "spills"
        winner = min(
            finalists, key=lambda record: (by_spills and record.resources.spills, medians[record.number])
        )
        if times := _compare(state, evaluator, [winner]):
            _conclude(state, winner.number, timing.speedup(*times))
            return
    seconds = statistics.median(evaluator.compare([]).times[0])
    _conclude(state, 0, timing.Speedup((seconds, seconds), 1.0, (1.0, 1.0), 0))


def _conclude(state: State, number: int, speedup: timing.Speedup) -> None:
    """Trials' times are ratios to the baseline's, so they move with it."""
    scale = speedup.times[0] / (state.baseline.time or speedup.times[0])
    state.records[:] = [
        replace(
            record, time=speedup.times[1] if record.number == number else record.time and record.time * scale
        )
        for record in state.records
    ]
    state.baseline = replace(state.baseline, time=speedup.times[0])
    state.confirmation = Confirmation(number, speedup)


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


def _compare(state: State, evaluator: Evaluator, records: list[Record]) -> list[list[float]] | None:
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
    return None if any(samples.faults) else samples.times
