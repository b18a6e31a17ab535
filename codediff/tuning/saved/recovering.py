"""Recovers the guards of binaries that format 1 saved without any, if today's edits make the same code."""

import functools
from dataclasses import replace

from codediff.edits.applying import edit_ptx
from codediff.model.errors import Error
from codediff.pipeline import building
from codediff.support import process
from codediff.toolchain import tools
from codediff.toolchain.cubin import Cubin
from codediff.tuning.state import Check, Record, State

# What these do follows from an analysis of the kernel, so only an equal binary shows that it was right.
_ANALYSED = ("read_only", "sign_tests")


def recover_guards(state: State) -> None:
    tasks = (functools.partial(_with_guards, state, record) for record in (state.baseline, *state.records))
    records = process.in_parallel(*tasks)
    # The file's identities tell its own duplicates, but would not match those of trials to come.
    renewed = {
        r.identity: Cubin(r.build.cubin).identity(r.build.entry) for r in records if r.build and r.build.cubin
    }
    state.baseline, *state.records = (
        replace(r, identity=renewed.get(r.identity, r.identity)) for r in records
    )


def _with_guards(state: State, record: Record) -> Record:
    if record.build is None or record.build.cubin is None:
        return record
    try:
        guards = edit_ptx(state.module, record.recipe).guards
        if any(record.recipe.value_of(name) for name in _ANALYSED):
            tool = tools.find("ptxas", state.ptxas.split()[-1])
            again = building.build(state.module, record.recipe, state.route, tool)
            if Cubin(again.cubin or b"").code_digest() != Cubin(record.build.cubin).code_digest():
                raise Error("Its edits make other code today.")
    except Error as error:
        return replace(
            record,
            check=Check(
                fault=f"An earlier release made it, and today's analysis cannot confirm its guards. {error.cause}"
            ),
        )
    return replace(record, build=replace(record.build, guards=guards))
