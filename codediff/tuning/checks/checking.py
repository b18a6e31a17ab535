"""Checks binaries against the user's own kernel, on inputs that are steered towards all of their code."""

import functools
import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codediff.gpu.messages import Agreement
from codediff.gpu.tracing import Mode
from codediff.gpu.workload import Binary, Input
from codediff.ir import ptx
from codediff.ir.ptx.statements import Statement
from codediff.model.artifact import Artifact
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.support import process
from codediff.toolchain import ptxas
from codediff.tuning.checks.fills import pick
from codediff.tuning.checks.inputs import Deriver
from codediff.tuning.checks.instrumenting import instrumented, swept_routines
from codediff.tuning.checks.probes import Clues, probes_of
from codediff.tuning.evaluator import Evaluator, binary_for

log = logging.getLogger("codediff")
SECONDS = 4.0  # in which inputs are derived for one binary
_LEAST_TRIES, _MOST_TRIES = 48, 600  # that are steered
_ENOUGH_HITS = 4  # inputs that reach a probe; a fault does not show on every one of them
_MOST_FOLLOWED_UP = 4  # inputs that open new code, and then get each kind of fill


class BuiltKernel(NamedTuple):
    """A binary, with the PTX that ptxas made it from."""

    artifact: Artifact
    module: PtxModule
    rests_on_testing: bool = False  # it has an ACF or a flag, for which nothing else speaks


class CheckResult(NamedTuple):
    inputs: int  # on which it was compared
    fault: str | None = None
    unreached: tuple[Statement, ...] = ()  # the code that none of them reached


class Checks:
    """For one kernel. Each evaluator holds one of the user's calls, and inputs that were derived once are used again."""

    def __init__(self, own: BuiltKernel, evaluators: Sequence[Evaluator], seed: int = 0) -> None:
        entry = ptx.definition(own.module.text, own.module.entry)
        self._own, self._random = own, np.random.default_rng(seed)
        self._calls = [_Call(gpu, Deriver(gpu.workload, entry, seed)) for gpu in evaluators]
        self._clean = [(call, call.deriver.given) for call in self._calls]  # the user's kernel runs these
        self._waiting = deque((call, each) for call in self._calls for each in call.deriver.first_inputs())
        self._telling: list[tuple[_Call, Input]] = []  # those that have shown a fault
        self._traced = functools.cache(self._instrument)

    def check(self, kernel: BuiltKernel) -> CheckResult:
        if fault := self.known_fault(kernel):
            return CheckResult(1, fault)
        own, traced = process.in_parallel(
            *(functools.partial(self._traced, s.module) for s in (self._own, kernel))
        )
        coverage, end = _Coverage(traced), time.monotonic() + SECONDS
        if traced.routines:
            coverage.leave_out_dead_code(self._trace(*self._clean[0], kernel, Mode.SWEEP))
        old = set(self._clean)
        for call, arguments in itertools.chain(
            self._clean[:], self._new_inputs(coverage) if own.cubin else ()
        ):
            if arguments.changes and time.monotonic() > end:
                break
            if not call.suits(arguments, kernel):
                continue
            if (call, arguments) not in old:
                if self._trace(call, arguments, self._own) is None:
                    continue
                self._clean.append((call, arguments))
            agreement = self._verify(call, arguments, kernel)
            if agreement.fault:
                self._telling.append((call, arguments))
                return CheckResult(len(coverage.inputs) + 1, _on(arguments, agreement.fault))
            if agreement.is_usable:
                coverage.add(call, arguments, self._trace(call, arguments, kernel) or 0)
        return CheckResult(len(coverage.inputs), None, coverage.unreached())

    def known_fault(self, kernel: BuiltKernel) -> str | None:
        """Try it on the few inputs on which other binaries failed."""
        for call, arguments in self._telling:
            if call.suits(arguments, kernel) and (fault := self._verify(call, arguments, kernel).fault):
                return _on(arguments, fault)
        return None

    def _new_inputs(self, coverage: "_Coverage") -> Iterator[tuple["_Call", Input]]:
        """The same for every kernel at first; then by turns those, and ones that aim at code not yet reached."""
        waiting, followed_up = self._waiting, 0
        for tries in range(_MOST_TRIES):
            if waiting:
                yield waiting.popleft()
            if coverage.openers and followed_up < _MOST_FOLLOWED_UP:
                call, opener = coverage.openers.popleft()
                waiting.extendleft(
                    reversed([(call, each) for each in call.deriver.with_other_values(opener)])
                )
                followed_up += 1
            aims = coverage.frontier(1, only_code=True) if tries % 4 else []
            aims = aims or coverage.frontier(_ENOUGH_HITS, only_code=tries >= _LEAST_TRIES)
            if tries >= _LEAST_TRIES and not aims and not waiting:
                return
            aim = pick(self._random, aims) if aims else None
            call, base = pick(self._random, coverage.starts_for(aim) or self._clean[:1])
            yield call, call.deriver.steered(base, Clues() if aim is None else coverage.probes[aim].clues)

    def _instrument(self, module: PtxModule) -> "_Traced":
        return _Traced(module)

    def _trace(
        self, call: "_Call", arguments: Input, kernel: BuiltKernel, mode: Mode | None = None
    ) -> int | None:
        binary = self._traced_binary(arguments, kernel)
        usual = Mode.STRICT if arguments.changes else Mode.TRUSTING
        return call.gpu.trace(arguments, binary, mode or usual) if binary else None

    def _traced_binary(self, arguments: Input, kernel: BuiltKernel) -> Binary | None:
        cubin = self._traced(kernel.module).cubin
        return replace(binary_for(kernel.artifact, arguments.plan.launch), image=cubin) if cubin else None

    def _verify(self, call: "_Call", arguments: Input, kernel: BuiltKernel) -> Agreement:
        binary, own = (binary_for(each.artifact, arguments.plan.launch) for each in (kernel, self._own))
        return call.gpu.verify(arguments, binary, own, self._traced_binary(arguments, self._own))


class _Call:
    """One of the user's calls."""

    def __init__(self, gpu: Evaluator, deriver: Deriver) -> None:
        self.gpu, self.deriver = gpu, deriver
        self._is_tolerant = any(gpu.setup().tolerance)

    def suits(self, arguments: Input, kernel: BuiltKernel) -> bool:
        """Whether the binary would serve this input, and must be right on it.

        A tolerance says nothing of other floating-point values, but an ACF or a flag has to prove itself on them.
        """
        if self._is_tolerant and not (arguments.keeps_floats or kernel.rests_on_testing):
            return False
        return kernel.artifact.objection(self.deriver.facts(arguments)) is None


class _Traced:
    """A module's instrumented build. Without one, nothing of its code counts as reached."""

    def __init__(self, module: PtxModule) -> None:
        self.probes, self.routines = probes_of(module), swept_routines(module)
        self.cubin: bytes | None = None
        try:
            text = instrumented(module, self.probes, 1024)
            self.cubin = ptxas.assemble(text, Recipe(), ptxas.default(module, module.relocatable)).cubin
        except Error as error:
            log.warning("The coverage of %s cannot be measured: %s", module.entry, error.cause)


class _Coverage:
    """Which inputs have reached each of a module's probes."""

    def __init__(self, traced: _Traced) -> None:
        self.probes, self._routines = traced.probes, traced.routines
        self.inputs: list[tuple[_Call, Input, int]] = []
        self.openers: deque[tuple[_Call, Input]] = deque()  # they reached new code without new values
        self._live, self._hits = set(range(len(self.probes))), Counter[int | None]()

    def leave_out_dead_code(self, swept: int | None) -> None:
        if swept is not None:
            self._live -= {
                n for n in self._live if self.probes[n].function in self._routines and not swept >> n & 1
            }

    def add(self, call: _Call, arguments: Input, hits: int) -> None:
        reached = [number for number in self._live if hits >> number & 1]
        if (
            arguments.changes
            and not arguments.fills
            and any(self.probes[n].code and not self._hits[n] for n in reached)
        ):
            self.openers.append((call, arguments))
        self._hits.update(reached)
        self.inputs.append((call, arguments, hits))

    def frontier(self, hits: int, only_code: bool) -> list[int]:
        """The probes to aim at: those that fewer inputs have reached, though some came near."""
        return [
            number
            for number, probe in enumerate(self.probes)
            if number in self._live
            and self._hits[number] < hits
            and (probe.parent is None or self._hits[probe.parent])
            and (not only_code or number in self._before_code)
        ]

    def starts_for(self, aim: int | None) -> list[tuple[_Call, Input]]:
        """The simplest inputs that reach a probe, or else the one before it."""
        near = aim if aim is None or self._hits[aim] else self.probes[aim].parent
        found = [(call, each) for call, each, hits in self.inputs if near is None or hits >> near & 1]
        return sorted(found, key=lambda start: len(start[1].changes))[: max(4, len(found) // 4)]

    def unreached(self) -> tuple[Statement, ...]:
        return tuple(each for n in sorted(self._live) if not self._hits[n] for each in self.probes[n].code)

    @functools.cached_property
    def _before_code(self) -> set[int]:
        """The probes that have code, and those on the way to one."""
        found: set[int] = set()
        for number, probe in reversed(list(enumerate(self.probes))):
            if probe.code or number in found:
                found |= {number} if probe.parent is None else {number, probe.parent}
        return found


def _on(arguments: Input, fault: str) -> str:
    return f"on an input where {', '.join(arguments.changes)}, {fault}" if arguments.changes else fault
