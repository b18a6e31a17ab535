"""The search: a generator of trials. Candidates compile ahead while the GPU measures the ones before."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path

from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.pipeline import gathering
from codediff.pipeline.compilation import Compilation
from codediff.runtime import dispatch
from codediff.support import process
from codediff.tuning import confirmation, contributions, evaluator, fit, judging
from codediff.tuning.candidates import Builder, Candidate
from codediff.tuning.compileiq import AcfSource
from codediff.tuning.evaluator import Evaluator
from codediff.tuning.saved import loading, saving
from codediff.tuning.settings import Settings, choose_ptxas, first_state
from codediff.tuning.space import Space
from codediff.tuning.state import Record
from codediff.tuning.strategy import Strategy

_AHEAD = 64  # candidates that may be compiling at once
_CHECKPOINT_SECONDS = 2.0
_FLAT_AFTER = 96  # trials, of which most ran at the baseline's speed and none beat it


class Search:
    def __init__(self, compilation: Compilation, settings: Settings) -> None:
        self.compilation, self.settings = compilation, settings
        self.tool, self._no_acfs = choose_ptxas(compilation, settings)
        self.state = first_state(compilation, settings, self.tool)
        if settings.checkpoint and Path(settings.checkpoint).expanduser().exists():
            self._resume(settings.checkpoint)
        if self._no_acfs:
            self.note(f"No ACFs are searched. {self._no_acfs}")
        if settings.inexact and settings.objective == "time" and not settings.tries_inexact_edits:
            self.note(
                "The edits float32 and fastmath are not tried without a tolerance. Give rtol= or atol=."
            )
        if caveat := dispatch.caveat(self.state.interface, self.state.module, compilation.build().cubin):
            self.note(caveat)
        self.obstacle: Error | None = None  # what keeps the kernel from being measured
        try:
            self._open_evaluator = evaluator.on_gpu(compilation, settings.measuring)
        except Error as error:
            if settings.objective == "time":
                raise
            self.obstacle = error
            self.note(f"Speed and results are not measured. {error.cause}")
        self._evaluator: Evaluator | None = None
        self._first = 0  # trials before this run; going on past a flat start is the user's choice
        if settings.checkpoint:  # one that cannot be written is refused before there is anything to lose
            saving.write(self.state, settings.checkpoint)

    @contextlib.contextmanager
    def gpu(self, shared: Evaluator | None = None) -> Iterator[Evaluator]:
        """The worker, which starts when it is first needed and ends with the outermost of these blocks."""
        if self._evaluator:
            yield self._evaluator
            return
        if self.obstacle:
            raise self.obstacle
        try:
            with (
                contextlib.nullcontext(shared)
                if shared
                else contextlib.closing(self._open_evaluator()) as opened
            ):
                self._evaluator = opened
                yield opened
        finally:
            self._evaluator = None

    def run(self, trials: int | None, seconds: float | None = None) -> Generator[Record, None, None]:
        """Until there are `trials` in all, `seconds` have passed, or nothing is left to gain."""
        state, end = self.state, time.monotonic() + (seconds or float("inf"))
        state.ending, self._first = "It was stopped.", len(state.records)
        with contextlib.ExitStack() as stack:
            stack.callback(self.checkpoint)
            if reason := self._reason_to_stop():
                state.ending = reason
                return
            source = None
            if self.settings.search_space and not self._no_acfs:
                source = stack.enter_context(
                    AcfSource(state.seed, self.settings.search_space, release=self.tool.version)
                )
            gpu = stack.enter_context(self.gpu()) if state.objective == "time" else None
            space = Space(self.compilation, self.settings, self.tool)
            if gpu:  # the first costly compile hides behind the worker's start
                process.in_parallel(
                    lambda: confirmation.set_up(state, gpu), lambda: space.with_facts(space.start)
                )
            strategy = Strategy(state, space, source, self.settings.ready_made)
            builder = stack.enter_context(self._builder())
            cap = None if gpu else gathering.register_cap(self.compilation)
            ahead: deque[tuple[Recipe, Callable[[], Candidate]]] = deque()
            saved_at = time.monotonic()
            while not (reason := self._reason_to_stop()) and time.monotonic() < end:
                room = _AHEAD if trials is None else min(_AHEAD, trials - len(state.records))
                while len(ahead) < room and (recipe := strategy.propose()) is not None:
                    ahead.append((recipe, builder.start(recipe)))
                if not ahead:
                    reason = "Every candidate has been tried." if room > 0 else ""
                    break
                recipe, wait = ahead.popleft()  # in the order of asking, so that a seed repeats
                if (candidate := wait()).is_refused:
                    strategy.learn(recipe, None)
                    continue
                record = judging.judge(state, recipe, candidate, gpu, cap)
                state.records.append(record)
                state.confirmation, state.contributions = None, ()
                strategy.learn(recipe, record)
                if time.monotonic() > saved_at + _CHECKPOINT_SECONDS:
                    self.checkpoint()
                    saved_at = time.monotonic()
                yield record
            state.ending = reason or "The budget is spent."

    def confirm(self) -> None:
        with self.gpu() as gpu:
            try:
                confirmation.confirm(self.state, gpu)
            finally:
                self.checkpoint()
            self.explain(gpu)

    def explain(self, gpu: Evaluator | None = None) -> None:
        """Find what each part of the recommended recipe brings."""
        if self.state.recommended.number:
            with self._builder() as builder:
                self.state.contributions = contributions.measure(self.state, builder, gpu)
            self.checkpoint()

    def checkpoint(self) -> None:
        """A disk that has filled up since the start must not end the search."""
        try:
            if self.settings.checkpoint:
                saving.write(self.state, self.settings.checkpoint)
        except Error as error:
            self.note(f"The checkpoint is out of date. {error.cause} Keep the result with save().")

    def _builder(self) -> Builder:
        return Builder(self.compilation, self.state, self.settings, self.tool)

    def _resume(self, path: str | os.PathLike[str]) -> None:
        earlier = loading.read(path)
        fit.check_fits(earlier, self.compilation)
        if (earlier.objective, earlier.ptxas) != (self.state.objective, self.state.ptxas):
            raise Error(
                f"{path} holds a search for {earlier.objective} with {earlier.ptxas}.",
                "Resume it with that objective and ptxas, or name another checkpoint.",
            )
        fit.check_same_call(earlier, self.compilation, path)
        # Its binaries keep the symbol of the compile that they came from, and so must those to come.
        self.state = replace(earlier, interface=self.state.interface, notes=[])

    def note(self, text: str) -> None:
        if text not in self.state.notes:
            self.state.notes.append(text)

    def _reason_to_stop(self) -> str:
        process.check_stop()
        state = self.state
        if state.objective == "spills":
            fewest = next(iter(state.improvements()), state.baseline)
            if fewest.resources.spills is None:
                return 'Its compiler does not report the kernel\'s spills. To search them, add route="ptxas".'
            if not fewest.resources.spills:
                return "No spills are left." if fewest.number else "The kernel has no spills."
            return ""
        if len(state.records) == _FLAT_AFTER > self._first and state.baseline.time:
            ratios = sorted(record.time / state.baseline.time for record in state.records if record.time)
            if not ratios or (ratios[0] > 0.992 and ratios[len(ratios) // 2] < 1.01):
                return "The kernel has nothing to give: whatever the code, it takes the same time."
        return ""
