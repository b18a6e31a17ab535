"""What a search that must keep results as they are leaves untried: the gain from adding floats in another order."""

import contextlib
import math
import statistics

from codediff.gpu.messages import Fault, Samples
from codediff.tuning import judging
from codediff.tuning.candidates import Builder
from codediff.tuning.deadline import Deadline, OutOfTime
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.space import Space
from codediff.tuning.state import State

_OPENING = "With inexact=True and a tolerance, "
_WORTH_SAYING = 1.1  # times the winner's speed
_MARGIN = 2  # for the noise in a sum's error


def note_gain(state: State, space: Space, builder: Builder, gpu: Evaluator, deadline: Deadline) -> None:
    """The builds are only timed. None becomes a trial, so none can win."""
    state.notes[:] = [note for note in state.notes if not note.startswith(_OPENING)]
    winner, timed = state.recommended, dict[str, Samples]()
    with contextlib.suppress(OutOfTime, Fault):
        for name, recipe in deadline.call(lambda: space.reorderings(winner.recipe)).items():
            record = judging.record_of(state, recipe, deadline.call(builder.start(recipe)))
            if record.build and judging.can_launch(state, record):
                timed[name] = gpu.compare([binary_of(record)])
    gains = {name: statistics.median(s.times[0]) / statistics.median(s.times[1]) for name, s in timed.items()}
    reached = (state.baseline.time or 1) / (winner.time or state.baseline.time or 1)
    if gains and gains[name := max(gains, key=gains.__getitem__)] > reached * _WORTH_SAYING:
        state.notes.append(
            f"{_OPENING}the edit {name} may add floats in another order. That ran {gains[name]:,.1f} times as fast "
            f"as your kernel. {_tolerance_needed(timed[name])}"
        )


def _tolerance_needed(samples: Samples) -> str:
    """A long sum's own error is often larger than the tolerance that a user would first think of."""
    _, relative = (samples.errors[1] if samples.errors else None) or (0, 0)
    if not 0 < relative < 1:
        return "Its results were not checked."
    enough = 10.0 ** math.ceil(math.log10(relative * _MARGIN))
    return f"Its results differed by up to {relative:.1e} of their size, which rtol={enough:g} would allow."
