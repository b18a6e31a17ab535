"""What a search that must keep results as they are leaves untried: the gain from adding floats in another order."""

import contextlib
import statistics

from codediff.gpu.messages import Fault
from codediff.tuning import judging
from codediff.tuning.candidates import Builder
from codediff.tuning.deadline import Deadline, OutOfTime
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.space import Space
from codediff.tuning.state import State

_OPENING = "With inexact=True and a tolerance such as rtol=1e-4, "
_WORTH_SAYING = 1.1  # times the winner's speed


def note_gain(state: State, space: Space, builder: Builder, gpu: Evaluator, deadline: Deadline) -> None:
    """The builds are only timed. None becomes a trial, so none can win."""
    state.notes[:] = [note for note in state.notes if not note.startswith(_OPENING)]
    winner, gains = state.recommended, dict[str, float]()
    with contextlib.suppress(OutOfTime, Fault):
        for name, recipe in deadline.call(lambda: space.reorderings(winner.recipe)).items():
            record = judging.record_of(state, recipe, deadline.call(builder.start(recipe)))
            if record.build and judging.can_launch(state, record):
                before, after = map(statistics.median, gpu.compare([binary_of(record)]).times)
                gains[name] = before / after
    reached = (state.baseline.time or 1) / (winner.time or state.baseline.time or 1)
    if gains and gains[name := max(gains, key=gains.__getitem__)] > reached * _WORTH_SAYING:
        state.notes.append(
            f"{_OPENING}the edit {name} may add floats in another order. That ran {gains[name]:,.1f} times as fast "
            "as your kernel; its results were not checked."
        )
