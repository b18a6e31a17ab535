"""The search: a generator of trials. Candidates compile ahead while the GPU measures the ones before."""

import contextlib
import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from codediff.analysis import occupancy as hardware
from codediff.gpu.session import Session, measuring_arch, open_session
from codediff.gpu.workload import Binary, Workload
from codediff.model.errors import Error
from codediff.model.job import Controls
from codediff.pipeline import gathering, launching
from codediff.pipeline.compilation import Compilation
from codediff.support import process
from codediff.toolchain.device import check_runs_on, require_gpu
from codediff.tuning import confirmation, documented, saved
from codediff.tuning.candidates import BuiltCandidate, compile_candidate
from codediff.tuning.compileiq import AcfSource
from codediff.tuning.settings import Settings, choose_ptxas, first_state, misfit
from codediff.tuning.state import Record, Status
from codediff.tuning.strategy import Strategy

_AHEAD = 64  # candidates that may be compiling at once
_CHECKPOINT_SECONDS = 2.0
_FLAT_AFTER = 96  # trials, of which most ran at the baseline's speed and none beat it


class Search:
    def __init__(self, compilation: Compilation, settings: Settings) -> None:
        self.compilation, self.settings = compilation, settings
        self.tool, self._no_acfs = choose_ptxas(compilation, settings)
        self.state = first_state(compilation, settings, self.tool)
        if settings.checkpoint and Path(settings.checkpoint).exists():
            self._resume(settings.checkpoint)
        if self._no_acfs:
            self.note(f"Only documented controls are searched. {self._no_acfs}")
        self.obstacle: Error | None = None  # what keeps the kernel from being measured
        self._workload: Workload | None = None
        try:
            check_runs_on(
                self.state.module.arch, measuring_arch(settings.measuring.gpu_executor) or require_gpu()
            )
            self._workload = launching.workload_of([compilation], settings.measuring)
        except Error as error:
            if settings.objective == "time":
                raise
            self.obstacle = error
            self.note(f"Speed and results are not measured. {error.cause}")
        self._session: Session | None = None
        self._first = 0  # trials before this run; going on past a flat start is the user's choice

    @contextlib.contextmanager
    def gpu(self, shared: Session | None = None) -> Iterator[Session]:
        """The worker, which starts when it is first needed and ends with the outermost of these blocks."""
        if self._session:
            yield self._session
            return
        if self._workload is None:
            raise self.obstacle or Error("The kernel cannot be measured.")
        build, executor = self.compilation.build(), self.settings.measuring.gpu_executor
        baseline, arch = Binary(build.cubin or b"", build.entry), self.state.module.arch
        try:
            with (
                contextlib.nullcontext(shared)
                if shared
                else open_session(self._workload, baseline, arch, executor) as session
            ):
                self._session = session
                yield session
        finally:
            self._session = None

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
                source = stack.enter_context(AcfSource(state.seed, self.settings.search_space))
            session = stack.enter_context(self.gpu()) if state.objective == "time" else None
            if session:
                confirmation.set_up(state, session)
            strategy = Strategy(state, self._space(), source, self.settings.ready_made)
            submit = stack.enter_context(self._compiler())
            ahead: deque[tuple[Controls, Future[BuiltCandidate]]] = deque()
            stack.callback(lambda: [future.cancel() for _, future in ahead])
            saved_at = time.monotonic()
            while not (reason := self._reason_to_stop()) and time.monotonic() < end:
                room = _AHEAD if trials is None else min(_AHEAD, trials - len(state.records))
                while len(ahead) < room and (controls := strategy.propose()) is not None:
                    ahead.append((controls, submit(controls)))
                if not ahead:
                    reason = "Every candidate has been tried." if room > 0 else ""
                    break
                controls, future = ahead.popleft()  # in the order of asking, so that a seed repeats
                record = self.judge(controls, self._wait_for(future), session)
                state.records.append(record)
                state.confirmation = None
                strategy.learn(record)
                if time.monotonic() > saved_at + _CHECKPOINT_SECONDS:
                    self.checkpoint()
                    saved_at = time.monotonic()
                yield record
            state.ending = reason or "The budget is spent."

    def confirm(self) -> None:
        with self.gpu() as session:
            confirmation.confirm(self.state, session)
        self.checkpoint()

    def checkpoint(self) -> None:
        if self.settings.checkpoint:
            saved.write(self.state, self.settings.checkpoint)

    def _resume(self, path: str | os.PathLike[str]) -> None:
        earlier = saved.read(path)
        if error := misfit(earlier, self.compilation):
            raise error
        if (earlier.objective, earlier.ptxas) != (self.state.objective, self.state.ptxas):
            raise Error(
                f"{path} holds a search for {earlier.objective} with {earlier.ptxas}.",
                "Resume it with that objective and ptxas, or name another checkpoint.",
            )
        # Its binaries keep the symbol of the compile that they came from, and so must those to come.
        self.state = replace(earlier, interface=self.state.interface, notes=[])

    def note(self, text: str) -> None:
        if text not in self.state.notes:
            self.state.notes.append(text)

    def _space(self) -> documented.Space:
        state, settings, start = self.state, self.settings, self.compilation.job.controls
        if state.objective == "spills":
            return documented.for_spills(state.module, start, settings.inexact)
        call = self.compilation.frontend.kernel_call()
        return documented.for_time(
            state.module, start, settings.inexact, state.baseline.resources, call, settings.specialize
        )

    @contextlib.contextmanager
    def _compiler(self) -> Iterator[Callable[[Controls], Future[BuiltCandidate]]]:
        """A function that starts a compile. Leaving the block kills those of our own pool."""
        state, stop = self.state, threading.Event()
        deadline = self.settings.timeout or self._usual_deadline()
        with contextlib.ExitStack() as stack:
            executor: Executor = self.settings.executor or stack.enter_context(ThreadPoolExecutor(_cores()))
            stack.callback(stop.set)
            with process.stoppable(stop):
                context = contextvars.copy_context()

            def submit(controls: Controls) -> Future[BuiltCandidate]:
                arguments = (state.module, controls, state.route, self.tool, deadline)
                if self.settings.executor:
                    return executor.submit(compile_candidate, *arguments)
                return executor.submit(lambda: context.copy().run(compile_candidate, *arguments))

            yield submit

    def _usual_deadline(self) -> float:
        """Generous beside an ordinary compile, which must itself succeed."""
        start, state = time.monotonic(), self.state
        plain = compile_candidate(
            state.module, state.baseline.controls, state.route, self.tool, process.default_deadline()
        )
        if plain.build is None:
            raise Error(
                f"The kernel does not build by route {state.route!r}: {plain.failure}",
                "Choose another ptxas=.",
            )
        return min(max(10.0, 30 * (time.monotonic() - start)), process.default_deadline())

    def _wait_for(self, future: Future[BuiltCandidate]) -> BuiltCandidate:
        try:
            compiled: BuiltCandidate = process.result_of(future, 2 * process.default_deadline())
        except (Error, process.Stopped):
            raise
        except Exception as error:
            raise Error(
                f"The executor failed: {error!r}.", "Check that its workers run, and have codediff."
            ) from None
        return compiled

    def judge(self, controls: Controls, compiled: BuiltCandidate, session: Session | None) -> Record:
        state, build = self.state, compiled.build

        def record(status: Status, reason: str = "", seconds: float | None = None) -> Record:
            made = Record(
                len(state.records) + 1,
                controls,
                status,
                reason=reason,
                time=seconds,
                identity=compiled.identity,
            )
            return (
                replace(made, resources=build.resources, build=build if status == "ok" else None)
                if build
                else made
            )

        if build is None:
            return record("invalid", compiled.failure)
        for earlier in (state.baseline, *state.records):
            if earlier.identity == compiled.identity:
                return record(
                    "duplicate",
                    f"the same binary as {f'trial {earlier.number}' if earlier.number else 'the baseline'}",
                )
        if problem := self._unfit(compiled):
            return record("invalid", problem)
        if session is None:
            return record("ok")
        base = state.baseline.time or 0.0
        outcome = session.race(Binary(build.cubin or b"", build.entry), (state.best.time or base) / base)
        return (
            record("ok", seconds=outcome.ratio * base)
            if outcome.ratio
            else record("rejected", outcome.fault or "")
        )

    def _unfit(self, compiled: BuiltCandidate) -> str | None:
        assert compiled.build is not None
        state, resources = self.state, compiled.build.resources
        registers, cap = resources.registers or 0, gathering.register_cap(self.compilation)
        if (
            state.objective == "spills"
            and cap
            and registers > max(cap, state.baseline.resources.registers or 0)
        ):
            return f"it takes {registers} registers, over the kernel's cap of {cap}"
        launch = self.compilation.frontend.launch()

        def fits(registers: int | None, shared: int | None) -> bool:
            shared = (shared or 0) + (launch.shared if launch else 0)
            filled = state.threads and hardware.occupancy(
                state.module.arch, registers or 1, shared, state.threads
            )
            return not filled or bool(filled.blocks)

        if not fits(registers, resources.shared) and fits(
            state.baseline.resources.registers, state.baseline.resources.shared
        ):
            return f"{state.threads} threads cannot launch with {registers} registers and {resources.shared} B shared"
        return None

    def _reason_to_stop(self) -> str:
        process.check_stop()
        state = self.state
        if state.objective == "spills":
            fewest = next(iter(state.improvements()), state.baseline)
            if not fewest.resources.spills:
                return "No spills are left." if fewest.number else "The kernel has no spills."
            return ""
        if len(state.records) == _FLAT_AFTER > self._first and state.baseline.time:
            ratios = sorted(record.time / state.baseline.time for record in state.records if record.time)
            if not ratios or (ratios[0] > 0.992 and ratios[len(ratios) // 2] < 1.01):
                return "The kernel has nothing to give: whatever the code, it takes the same time."
        return ""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
