"""Checks a result's binaries when they are first launched, if no GPU has done so before."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from codediff.gpu import workload
from codediff.gpu.workload import Workload
from codediff.model.artifact import Artifact
from codediff.model.code import Source
from codediff.model.errors import Error
from codediff.model.launch import KernelCall
from codediff.pipeline.compilation import Compilation
from codediff.support import cache
from codediff.toolchain.device import gpu_name
from codediff.tuning import rebuilding
from codediff.tuning.checks.checking import Checks
from codediff.tuning.checks.standalone import session_on
from codediff.tuning.checks.trials import check_trial, own_kernel
from codediff.tuning.state import Check, Record, State


class FirstUse:
    """The `artifacts` that may serve a kernel's launches, the `own` build to fall back on, and the dispatcher's gate."""

    def __init__(self, states: Sequence[State], base: Compilation | None = None) -> None:
        """The states are results for one kernel, the preferred first. `base` is its compile, if that is at hand."""
        self._trials: dict[Artifact, tuple[State, int, Compilation]] = {}
        for state in states:
            compilation = base or rebuilding.stored_compilation(state)
            for record in state.launchable():
                self._offer(state, record, compilation)
        self.artifacts = list(self._trials)
        needs_check = any(state.record(number).needs_check for state, number, _ in self._trials.values())
        self.gate = self._objection if needs_check else None
        first = states[0]
        if first.baseline.check and not first.baseline.obstacle:
            self.own = first.artifact(first.baseline)
        else:
            self.own = own_kernel(first, base or rebuilding.stored_compilation(first)).artifact

    def _objection(self, artifact: Artifact, call: Callable[[], KernelCall], stream: int) -> str | None:
        """Why it must not be launched; None if it may."""
        state, number, base = self._trials[artifact]
        record = state.record(number)
        if record.needs_check:
            rtol, atol = state.tolerance
            copied = replace(workload.snapshot([call()], stream=stream), rtol=rtol, atol=atol)
            state.update(record := replace(record, check=_remembered_check(state, record, base, copied)))
        return record.obstacle or None

    def _offer(self, state: State, record: Record, base: Compilation) -> None:
        try:
            if record.build is None:  # a file keeps only the leading binaries
                build = rebuilding.compilation_of(state, record, base).build()
                state.update(record := replace(record, build=build))
        except Error as error:
            logging.getLogger("codediff").info("Trial %d is not served: %s", record.number, error.cause)
        else:
            self._trials.setdefault(state.artifact(record), (state, record.number, base))


def _remembered_check(state: State, record: Record, base: Compilation, copied: Workload) -> Check:
    """A program that applies an unchecked file pays for the checks in its first run alone."""
    own = own_kernel(state, base)

    def check() -> bytes:
        with session_on(copied, own) as gpu:
            found = check_trial(state, record, base, Checks(own, [gpu], state.seed))
        return json.dumps([found.inputs, found.fault, found.unchecked]).encode()

    binaries = state.artifact(record), record.build and record.build.cubin, own.artifact.cubin
    key = ("check", gpu_name(copied.device), *binaries, state.tolerance, copied.plans)
    inputs, fault, unchecked = json.loads(cache.cached(key, check))
    return Check(inputs, fault, tuple(Source(*line) for line in unchecked))
