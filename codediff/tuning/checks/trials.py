"""Puts a search's trials through the checks, and finds the source lines that those did not reach."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from codediff.edits.applying import source_part
from codediff.frontends.stored import Stored
from codediff.ir.ptx.module import parse
from codediff.model.code import Source
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.pipeline.compilation import Compilation
from codediff.tuning import rebuilding
from codediff.tuning.checks.checking import BuiltKernel, Checks
from codediff.tuning.checks.standalone import built_kernel
from codediff.tuning.deadline import Deadline
from codediff.tuning.state import Check, Record, State
from codediff.tuning.winner.pruning import Pruner

_SECONDS = 4.0  # after which a winner that fails gives way to one without an ACF or a flag


def own_kernel(state: State, base: Compilation) -> BuiltKernel:
    """The user's own kernel. It is the baseline, unless the search was given edits, flags or an ACF to start from."""
    start, is_stored = state.baseline.recipe, isinstance(base.original, Stored)
    if not start:
        return BuiltKernel(state.artifact(state.baseline), state.module)
    if is_stored and source_part(start):
        raise Error(
            f"The saved result for {state.name} has no build without the edits that it was given.",
            "Load it together with its kernel: load(path, call(kernel)[grid, block](...)).",
        )
    return built_kernel(base.varied(recipe=Recipe(), **({"route": state.route} if is_stored else {})))


def check_trial(state: State, record: Record, base: Compilation, checks: Checks) -> Check:
    module = rebuilding.final_module(state, record)
    outcome = checks.check(BuiltKernel(state.artifact(record), module, record.recipe))
    if outcome.fault:
        return Check(outcome.inputs, outcome.fault)
    parsed = parse(module.text)
    places = {parsed.line_of(statement.start): statement.text for statement in outcome.unreached}
    known = source_lines(rebuilding.compilation_of(state, record, base)) if places else {}
    lines = {known.get(at) or Source("PTX", at + 1, " ".join(text.split())) for at, text in places.items()}
    # ptxas gets the ACF for linked PTX too, and that has no probes.
    linked = {Source(name, 1, f"the linked {name}") for name, _ in module.links if name.endswith(".ptx")}
    return Check(outcome.inputs, "", in_order(lines | linked))


def source_lines(compilation: Compilation) -> dict[int, Source]:
    """For each line of its PTX, from 0, that is known to come from one of the user's."""
    try:
        lines = compilation.document("ptx", cleanup=False).lines
    except Error as error:  # the PTX's own lines stand in
        logging.getLogger("codediff").debug("Unchecked code has no source lines: %s", error)
        return {}
    return {line.raw_index: line.source for line in lines if line.source and line.raw_index is not None}


def in_order(lines: Iterable[Source]) -> tuple[Source, ...]:
    """Code that has no source line is named only if there is nothing better to name."""
    ordered = sorted(set(lines))
    return tuple([line for line in ordered if line.file != "PTX"] or ordered)


class Approver:
    """Decides what may be launched in the place of a search's fastest trial."""

    def __init__(self, state: State, base: Compilation, checks: Checks, pruner: Pruner) -> None:
        self._state, self._base, self._checks, self._pruner = state, base, checks, pruner
        self._deadline: Deadline | None = None
        for record in (state.baseline, *state.records):  # the calls of check= may be new
            if record.check and not record.check.fault:
                state.update(replace(record, check=None))

    def __call__(self, winner: Record) -> Record | None:
        self._deadline = self._deadline or Deadline(_SECONDS)
        if winner.recipe.controls and self._deadline.left > 0:
            checked = self._checked(self._pruner.pruned(winner))
            if checked is None or not checked.obstacle:
                return checked
        return self._checked(self._pruner.best_without_controls(winner) if winner.recipe.controls else winner)

    def _checked(self, record: Record) -> Record | None:
        state, check = self._state, record.check or check_trial(self._state, record, self._base, self._checks)
        if not (check.fault and record.number):
            state.update(checked := replace(record, check=check))
            return checked
        state.update(record.rejected(check.fault))
        self._reject_those_like_it()
        return None

    def _reject_those_like_it(self) -> None:
        """Many trials may share the fault, and one launch each shows which."""
        state, deadline = self._state, Deadline(_SECONDS / 2)
        for record in (record for record in state.improvements() if record.build):
            kernel = BuiltKernel(state.artifact(record), state.module, record.recipe)
            if deadline.left > 0 and (fault := self._checks.known_fault(kernel)):
                state.update(record.rejected(fault))
