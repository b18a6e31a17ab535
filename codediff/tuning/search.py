"""The search: a generator of trials. Candidates compile ahead while the GPU measures the ones before."""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.pipeline import gathering
from codediff.pipeline.compilation import Compilation
from codediff.runtime import dispatch
from codediff.support import collector, process
from codediff.support.task_pool import TaskPool
from codediff.tuning import compatibility, evaluator, judging, line_info, parameters, reordering
from codediff.tuning.candidates import Builder, Candidate
from codediff.tuning.checks.checking import Checks
from codediff.tuning.checks.trials import Approver, own_kernel
from codediff.tuning.compileiq import AcfSource
from codediff.tuning.deadline import Deadline, OutOfTime
from codediff.tuning.evaluator import Evaluator
from codediff.tuning.saved import loading, saving
from codediff.tuning.settings import Settings, choose_ptxas, first_state
from codediff.tuning.space import Space
from codediff.tuning.state import Record
from codediff.tuning.strategy import Strategy
from codediff.tuning.winner import confirmation, contributions
from codediff.tuning.winner.pruning import Pruner

_AHEAD = 64  # candidates that may be compiling at once
_CHECKPOINT_SECONDS = 2.0
_LEAST_SECONDS_TO_EXPLAIN = 3.0
_SPENT = "The budget is spent."
_FLAT_AFTER = 96  # trials, of which most ran at the baseline's speed and none beat it


class Search:
    def __init__(
        self, compilation: Compilation, settings: Settings, others: Sequence[Compilation] = ()
    ) -> None:
        """`others` are the calls of `check=`."""
        self.compilation, self.settings = compilation, settings
        self._parameters = parameters.read(
            settings.parameters, settings.launch, compilation.original, settings.objective == "time"
        )
        for other in others:
            compatibility.check_same_kernel(compilation, other)
        self.tool, self._no_acfs = choose_ptxas(compilation, settings)
        self.state = first_state(compilation, settings, self.tool)
        if settings.checkpoint and Path(settings.checkpoint).expanduser().exists():
            self._resume(settings.checkpoint)
        if self._no_acfs:
            self.note(f"No ACFs are searched. {self._no_acfs}")
        if settings.inexact and settings.objective == "time" and not settings.tries_inexact_edits:
            self.note(
                "The edits that change rounding are not tried without a tolerance. Give rtol= or atol=."
            )
        if caveat := dispatch.caveat(self.state.interface, self.state.module, compilation.build().cubin):
            self.note(caveat)
        self.obstacle: Error | None = None  # what keeps the kernel from being measured
        try:
            baseline = self.state.artifact(self.state.baseline)
            self._open_evaluator = evaluator.on_gpu(compilation, settings, baseline)
            self._open_others = [self._on_gpu_for_check(other) for other in others]
        except Error as error:
            if settings.objective == "time":
                raise
            self.obstacle = error
            self.note(f"Speed and results are not measured. {error.cause}")
        self._evaluator: Evaluator | None = None
        self._first = 0  # trials before this run; going on past a flat start is the user's choice
        self._seconds: float | None = None  # of the last run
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
        state, self._seconds = self.state, seconds
        state.ending, self._first = "It was stopped.", len(state.records)
        try:
            state.ending = self._reason_to_stop() or (yield from self._trials(trials, Deadline(seconds)))
        except OutOfTime:
            state.ending = _SPENT
        finally:
            self.checkpoint()

    @collector.relaxed()
    def confirm(self) -> None:
        """Check the winner, measure it afresh, and find what each of its parts brings."""
        state = self.state
        with contextlib.ExitStack() as stack:
            stack.callback(self.checkpoint)
            gpu, builder = stack.enter_context(self.gpu()), stack.enter_context(self._builder())
            others = [stack.enter_context(contextlib.closing(opener())) for opener in self._open_others]
            process.in_parallel(*(each.setup for each in (gpu, *others)))
            checks = Checks(own_kernel(state, self.compilation), [gpu, *others], state.seed)
            approver = Approver(state, self.compilation, checks, Pruner(state, builder, gpu, self._cap))
            confirmation.confirm(state, gpu, approver)
            self._explain(builder, gpu)
            if state.objective == "time" and not self.settings.tries_inexact_edits:
                space = Space(self.compilation, self.settings, self._parameters, self.tool)
                reordering.note_gain(state, space, builder, gpu, self._time_to_explain())

    def conclude_without_gpu(self) -> None:
        if self.state.best.number:
            with self._builder() as builder:
                Pruner(self.state, builder, None, self._cap).pruned(self.state.best)
                self._explain(builder, None)
            self.checkpoint()

    def checkpoint(self, all_lines: bool = False) -> None:
        """A disk that has filled up since the start must not end the search."""
        try:
            if self.settings.checkpoint:
                line_info.gather(self.state, self.compilation, every_trial=all_lines)
                saving.write(self.state, self.settings.checkpoint)
        except Error as error:
            self.note(f"The checkpoint is out of date. {error.cause} Keep the result with save().")

    def _trials(self, trials: int | None, deadline: Deadline) -> Generator[Record, None, str]:
        """Yields the trials, and returns why the search has stopped."""
        state = self.state
        with contextlib.ExitStack() as stack:
            stack.enter_context(collector.relaxed())
            source = None
            if self.settings.search_space and not self._no_acfs:
                source = stack.enter_context(
                    AcfSource(state.seed, self.settings.search_space, release=self.tool.version)
                )
            gpu = stack.enter_context(self.gpu()) if state.objective == "time" else None
            space = Space(self.compilation, self.settings, self._parameters, self.tool)
            predicted = space.predicted_rounds()
            if gpu and not self._parameters.options:  # it needs no result, so it runs beside the first trials
                pool = stack.enter_context(TaskPool(1))
                predicted = [partial(process.result_of, pool.submit(step), math.inf) for step in predicted]
            if gpu:
                confirmation.set_up(state, gpu)
            strategy = Strategy(state, space, source, self.settings.acfs, predicted)
            builder, cap = stack.enter_context(self._builder()), self._cap
            ahead: deque[tuple[Recipe, Callable[[], Candidate]]] = deque()
            saved_at = time.monotonic()
            while not (reason := self._reason_to_stop()):
                room = _AHEAD if trials is None else min(_AHEAD, trials - len(state.records))
                while len(ahead) < room and (recipe := deadline.call(strategy.propose)) is not None:
                    ahead.append((recipe, builder.start(recipe)))
                if not ahead:
                    return "Every candidate has been tried." if room > 0 else _SPENT
                recipe, wait = ahead.popleft()  # in the order of asking, so that a seed repeats
                if (candidate := deadline.call(wait)).is_refused:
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
            return reason

    def _time_to_explain(self) -> Deadline:
        """Explaining takes compiles, which a search with a time limit does not wait long for."""
        return Deadline(self._seconds and max(self._seconds / 4, _LEAST_SECONDS_TO_EXPLAIN))

    def _explain(self, builder: Builder, gpu: Evaluator | None) -> None:
        if self.state.recommended.number:
            self.state.contributions = contributions.measure(
                self.state, builder, gpu, self._time_to_explain()
            )

    @property
    def _cap(self) -> int | None:
        return gathering.register_cap(self.compilation) if self.state.objective == "spills" else None

    def _on_gpu_for_check(self, call: Compilation) -> Callable[[], Evaluator]:
        """Arrays that `reference=` gives belong to the tuned call alone."""
        how = self.settings if callable(self.settings.reference) else replace(self.settings, reference=None)
        return evaluator.on_gpu(call, how, own_kernel(self.state, self.compilation).artifact)

    def _builder(self) -> Builder:
        return Builder(self.compilation, self.state, self.settings, self.tool)

    def _resume(self, path: str | os.PathLike[str]) -> None:
        earlier = loading.read(path)
        compatibility.check_fits(earlier, self.compilation)
        if (earlier.objective, earlier.ptxas) != (self.state.objective, self.state.ptxas):
            raise Error(
                f"{path} holds a search for {earlier.objective} with {earlier.ptxas}.",
                "Resume it with that objective and ptxas, or name another checkpoint.",
            )
        compatibility.check_same_call(earlier, self.compilation, path)
        # Its binaries keep the symbol of the compile that they came from, and so must those to come.
        self.state = replace(
            earlier, interface=self.state.interface, tolerance=self.state.tolerance, notes=[]
        )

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
