"""One or two kernels, timed."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from codediff.gpu import timing
from codediff.gpu.messages import Samples
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.prediction import reached
from codediff.render.blocks import Block, Note
from codediff.render.views import tuning_view
from codediff.render.views.limit_view import reached_note
from codediff.results.base import Result, plain


class Bench(Result):
    """`times` in seconds. For two kernels, the second's `speedup`, `interval`, `verdict` and `outputs_match`."""

    def __init__(self, sides: Sequence[Compilation], samples: Samples) -> None:
        self._samples, self._origins = samples, [str(side.build().origin) for side in sides]
        self._speedup = timing.speedup(*samples.times) if len(sides) == 2 else None
        self.kernels = [side.frontend.name for side in sides]
        self.times = [statistics.median(own) for own in samples.times]
        self.time = self.times[-1]
        self.gpu, self.notes = samples.setup.gpu, list(samples.setup.warnings)
        self.speedup = self._speedup.estimate if self._speedup else None
        self.interval = self._speedup.interval if self._speedup else None
        self.verdict = self._speedup.verdict if self._speedup else None
        self._reached = [reached(side, time, self.gpu) for side, time in zip(sides, self.times, strict=True)]
        self.reached = self._reached[-1]
        self.mismatch = samples.faults[-1]
        self.outputs_match = not self.mismatch if self._speedup and samples.compared[-1] else None

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(vars(self)))

    def _blocks(self) -> Iterable[Block]:
        setup, check = self._samples.setup, None
        if self.outputs_match:
            check = Note(f"The second's results are {setup.method.replace('the baseline', 'the first')}.")
        elif self.mismatch:
            check = Note(
                f"The results differ: {self.mismatch}. If that is only rounding, give rtol= or atol=.",
                "warning",
            )
        elif self._speedup:
            reason = setup.unrepeatable or "The two kernels' arrays do not correspond."
            check = Note(f"The results were not compared. {reason}", "warning")
        noise = [timing.noise(own) for own in self._samples.times]
        yield from tuning_view.bench(
            list(zip(self.kernels, self._origins, strict=True)),
            self.times,
            noise,
            self._speedup,
            check,
            setup,
        )
        names = ["The first", "The second"] if self._speedup else ["It"]
        yield from (
            reached_note(name, share) for name, share in zip(names, self._reached, strict=True) if share
        )
