"""Checks binaries against the user's own kernel, on inputs that are steered towards all of their code."""

import functools
import itertools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codediff.edits.registry import is_exact
from codediff.gpu.messages import Agreement
from codediff.gpu.tracing import Mode
from codediff.gpu.workload import Binary, Input
from codediff.ir import ptx
from codediff.ir.ptx.statements import Statement
from codediff.model.artifact import Artifact
from codediff.model.binary import PtxModule
from codediff.model.recipe import Recipe
from codediff.support import process
from codediff.tuning.checks.coverage import Coverage, Traced
from codediff.tuning.checks.fills import pick
from codediff.tuning.checks.inputs import Deriver, is_large
from codediff.tuning.checks.probes import Clues
from codediff.tuning.evaluator import Evaluator, binary_for

_SECONDS = (4.0, 2.0, 1.0)  # for the first binary, for the second, and for each further one
_LEAST_TRIES, _MOST_TRIES = 48, 600  # that are steered
_ENOUGH_HITS = 4  # inputs that reach a probe; a fault does not show on every one of them
_MOST_FOLLOWED_UP = 4  # inputs that open new code, and then get each kind of fill


class BuiltKernel(NamedTuple):
    """A binary, with the PTX that ptxas made it from."""

    artifact: Artifact
    module: PtxModule
    recipe: Recipe = Recipe()


class CheckResult(NamedTuple):
    inputs: int  # on which it was compared
    fault: str | None = None
    unreached: tuple[Statement, ...] = ()  # the code that none of them reached


class _Case(NamedTuple):
    """An input, with the worker that holds the call which it comes from."""

    gpu: Evaluator
    deriver: Deriver
    arguments: Input

    def described(self, fault: str) -> str:
        changes = ", ".join(f"{what} {how}" for what, how in self.arguments.changes.items())
        return f"on an input where {changes}, {fault}" if changes else fault


class Checks:
    """For one kernel. Each evaluator holds one of the user's calls, and inputs that were derived once are used again."""

    def __init__(self, own: BuiltKernel, evaluators: Sequence[Evaluator], seed: int = 0) -> None:
        entry = ptx.definition(own.module.text, own.module.entry)
        self._own, self._random = own, np.random.default_rng(seed)
        self._is_tolerant = any(any(gpu.setup().tolerance) for gpu in evaluators)
        derivers = [Deriver(gpu.workload, entry, seed) for gpu in evaluators]
        given = [_Case(gpu, each, each.given) for gpu, each in zip(evaluators, derivers, strict=True)]
        self._clean = dict.fromkeys(given)  # those that the user's kernel runs without harm
        self._waiting = deque(
            case._replace(arguments=each) for case in given for each in case.deriver.first_inputs()
        )
        self._revealing: list[_Case] = []  # those that have shown a fault
        self._traced = functools.cache(Traced)
        self._seconds = itertools.chain(_SECONDS, itertools.repeat(_SECONDS[-1]))

    def check(self, kernel: BuiltKernel) -> CheckResult:
        if fault := self.known_fault(kernel):
            return CheckResult(1, fault)
        own, traced = self.instrument(self._own, kernel)
        known, followed_up = list(self._clean), 0
        swept = self._trace(known[0], kernel, Mode.SWEEP)  # the clock starts once the GPU is ours
        coverage, end = Coverage[_Case](traced, swept), time.monotonic() + next(self._seconds)
        for case in itertools.chain(known, self._new_cases(coverage, known[0]) if own.cubin else ()):
            is_new = case not in self._clean
            if case.arguments.changes and time.monotonic() > end:
                break
            if not self._applies(case, kernel) or (is_new and not self._trace(case, self._own)):
                continue
            self._clean[case] = None
            if (agreement := self._verify(case, kernel)).fault:
                self._revealing.append(case)
                return CheckResult(len(coverage) + 1, case.described(agreement.fault))
            opens_code = agreement.is_usable and coverage.add(case, self._trace(case, kernel))
            if opens_code and is_new and not case.arguments.fills and followed_up < _MOST_FOLLOWED_UP:
                others = list(case.deriver.with_other_values(case.arguments))
                self._waiting.extendleft(case._replace(arguments=each) for each in reversed(others))
                followed_up += 1
        if not len(coverage):
            return CheckResult(0, "There is no input on which it can be compared with your kernel.")
        return CheckResult(len(coverage), None, coverage.unreached())

    def instrument(self, *kernels: BuiltKernel) -> list[Traced]:
        """Their builds with probes, which are kept. So a caller that must wait anyway can have them made early."""
        return process.in_parallel(*(functools.partial(self._traced, kernel.module) for kernel in kernels))

    def known_fault(self, kernel: BuiltKernel) -> str | None:
        """Try it on the few inputs on which other binaries failed."""
        for case in self._revealing:
            if self._applies(case, kernel) and (fault := self._verify(case, kernel).fault):
                return case.described(fault)
        return None

    def _new_cases(self, coverage: Coverage[_Case], given: _Case) -> Iterator[_Case]:
        """By turns, one of those that every kernel gets, and one that aims at code which few have reached."""
        shrunk = (given._replace(arguments=each) for each in given.deriver.shrunk())
        for tries in range(_MOST_TRIES):
            if self._waiting:
                yield self._waiting.popleft()
            # Small inputs cost less, but code that none has reached may need the user's own sizes.
            if not (unreached := coverage.frontier(1, only_code=True)):
                yield from shrunk
            aims = unreached if tries % 4 else []
            aims = aims or coverage.frontier(_ENOUGH_HITS, only_code=tries >= _LEAST_TRIES)
            if tries >= _LEAST_TRIES and not aims and not self._waiting:
                return
            aim = pick(self._random, aims) if aims else None
            near = coverage.nearest(aim)
            small = [] if unreached else [case for case in near if not is_large(case.arguments)]
            starts = sorted(small or near, key=lambda case: len(case.arguments.changes)) or [given]
            start = pick(self._random, starts[: max(4, len(starts) // 4)])
            clues = Clues() if aim is None else coverage.probes[aim].clues
            if (steered := start.deriver.steered(start.arguments, clues)) is not start.arguments:
                yield start._replace(arguments=steered)

    def _applies(self, case: _Case, kernel: BuiltKernel) -> bool:
        """Whether the binary would serve this input, and must be right on it.

        One that rounds differently was given its tolerance for values like the user's, and for no others.
        """
        is_same = not kernel.recipe.parameters and all(map(is_exact, kernel.recipe.edits))
        if self._is_tolerant and not (is_same or case.arguments.has_usual_values):
            return False
        return kernel.artifact.objection(case.deriver.facts(case.arguments)) is None

    def _trace(self, case: _Case, kernel: BuiltKernel, mode: Mode | None = None) -> int:
        binary = self._traced_binary(case, kernel)
        usual = Mode.STRICT if case.arguments.changes else Mode.TRUSTING
        return case.gpu.trace(case.arguments, binary, mode or usual) if binary else 0

    def _verify(self, case: _Case, kernel: BuiltKernel) -> Agreement:
        binary, own = (binary_for(each.artifact, case.arguments.plan.launch) for each in (kernel, self._own))
        return case.gpu.verify(case.arguments, binary, own, self._traced_binary(case, self._own))

    def _traced_binary(self, case: _Case, kernel: BuiltKernel) -> Binary | None:
        cubin = self._traced(kernel.module).cubin
        return (
            replace(binary_for(kernel.artifact, case.arguments.plan.launch), image=cubin) if cubin else None
        )
