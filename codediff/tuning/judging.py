"""Turns a built candidate into a trial."""

from dataclasses import replace

from codediff.analysis import occupancy as hardware
from codediff.model.recipe import Recipe
from codediff.support.cache import digest
from codediff.tuning.candidates import Candidate
from codediff.tuning.evaluator import Evaluator, binary_of
from codediff.tuning.state import Record, State


def judge(
    state: State, recipe: Recipe, candidate: Candidate, evaluator: Evaluator | None, cap: int | None = None
) -> Record:
    """`cap` is the user's own limit on registers, where it must hold."""
    record = record_of(state, recipe, candidate)
    if record.build is None:
        return record
    for earlier in (state.baseline, *state.records):
        if earlier.identity == record.identity:
            name = f"trial {earlier.number}" if earlier.number else "the baseline"
            return replace(record, status="duplicate", reason=f"the same binary as {name}", build=None)
    registers = record.resources.registers or 0
    if cap and registers > max(cap, state.baseline.resources.registers or 0):
        reason = f"it takes {registers} registers, over the kernel's cap of {cap}"
        return replace(record, status="invalid", reason=reason, build=None)
    if not can_launch(state, record) and can_launch(state, state.baseline):
        reason = f"{state.threads_of(record)} threads cannot launch with {registers} registers and {_shared(record)} B shared"
        return replace(record, status="invalid", reason=reason, build=None)
    if evaluator is None:
        return record
    base = state.baseline.time or 0.0
    outcome = evaluator.measure(binary_of(record), (state.best.time or base) / base)
    return replace(record, time=outcome.ratio * base) if outcome.ratio else record.rejected(outcome.fault)


def record_of(state: State, recipe: Recipe, candidate: Candidate) -> Record:
    number, build, launch = len(state.records) + 1, candidate.build, candidate.launch
    if build is None:
        return Record(number, recipe, "invalid", reason=candidate.failure, launch=recipe.launch)
    identity = candidate.identity
    if launch and launch != state.baseline.launch and recipe.parameters:
        identity = digest(identity, *launch.grid, *launch.block, launch.shared)
    if (
        launch and build.reshape and build.reshape != state.baseline.reshape
    ):  # a binary may suit several grids
        identity = digest(identity, *build.reshape.launch(launch).grid)
    return Record(
        number,
        recipe,
        "ok",
        build.resources,
        identity=identity,
        build=build,
        module=candidate.module,
        launch=launch,
        reshape=build.reshape,
    )


def can_launch(state: State, record: Record) -> bool:
    threads, registers = state.threads_of(record), record.resources.registers or 1
    filled = threads and hardware.occupancy(state.module.arch, registers, _shared(record), threads)
    return not filled or bool(filled.blocks)


def _shared(record: Record) -> int:
    return (record.resources.shared or 0) + (record.launch.shared if record.launch else 0)
