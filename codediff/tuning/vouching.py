"""Gives guards to the binaries of a file that was saved without any, if today's edits would make them."""

import functools
from dataclasses import replace

from codediff.edits.applying import edit_ptx
from codediff.model.errors import Error
from codediff.pipeline import building
from codediff.support import process
from codediff.toolchain import tools
from codediff.toolchain.cubin import Cubin
from codediff.tuning.state import Record, State

# What these do follows from an analysis of the kernel, so only an equal binary shows that it was right.
_ANALYSED = ("read_only", "sign_tests")


def vouch_for(state: State) -> None:
    checks = (functools.partial(_checked, state, record) for record in (state.baseline, *state.records))
    state.baseline, *state.records = process.in_parallel(*checks)


def _checked(state: State, record: Record) -> Record:
    if record.build is None or record.build.cubin is None:
        return record
    try:
        guards = edit_ptx(state.module, record.recipe).guards
        if any(record.recipe.value_of(name) for name in _ANALYSED):
            tool = tools.find("ptxas", state.ptxas.split()[-1])
            again = building.build(state.module, record.recipe, state.route, tool)
            if Cubin(again.cubin or b"").code_digest() != Cubin(record.build.cubin).code_digest():
                return replace(record, doubt="Its edits make other code today.")
    except Error as error:
        return replace(record, doubt=error.cause)
    return replace(record, build=replace(record.build, guards=guards))
