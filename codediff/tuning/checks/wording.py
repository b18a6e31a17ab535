"""What a result and its exported files say about the checks."""

from collections.abc import Sequence

from codediff.model.code import Source
from codediff.tuning.state import Record, State

_LINES_NAMED = 3


def what_was_checked(record: Record) -> str:
    check = record.check
    if check is None and record.time and record.number:
        return (
            "It was compared with the baseline on the tuned call, and has not been checked on other inputs."
        )
    if check is None:
        return "It has not been checked against your kernel on a GPU."
    if check.fault:
        return record.obstacle
    inputs = "1 input" if check.inputs == 1 else f"{check.inputs} inputs"
    reach = f"all of its code but part of {_named(check.unchecked)}" if check.unchecked else "all of its code"
    return f"It was checked against your kernel on {inputs}, which reached {reach}."


def notes(state: State) -> list[str]:
    """The search's own, and why a better trial than the recommended one is not launched."""
    found = [*(state.setup.warnings if state.setup else ()), *state.notes]
    barred = [record for record in (state.baseline, state.best) if record.obstacle]
    withheld = [
        record
        for record in state.improvements()
        if record.obstacle and record.check and not record.check.fault
    ]
    for record in {record.number: record for record in (*barred, *withheld[:1])}.values():
        name = f"Trial {record.number}" if record.number else "The baseline, with the options that you gave,"
        found.append(f"{name} is not launched. {record.obstacle} {_remedy(state, record)}")
    return found


def _remedy(state: State, record: Record) -> str:
    if record.check is None or record.check.fault:
        return "Tune the kernel again." if record.number else "Leave those options out."
    return (
        f"{_cost(state, record)}To settle it, tune again with check=[call(kernel)[grid, block](...)], "
        f"on arguments that take every path through {_named(record.check.unchecked)}."
    )


def _cost(state: State, withheld: Record) -> str:
    instead = state.recommended
    if state.objective == "spills" and instead.number != withheld.number:
        return f"Without it, {instead.resources.spills} bytes are spilled instead of {withheld.resources.spills}. "
    if instead.time and withheld.time and instead.time > withheld.time:
        return f"Without it, the kernel takes {instead.time / withheld.time:.2f} times as long. "
    return ""


def _named(lines: Sequence[Source]) -> str:
    named = [
        f"{line.in_words}{' of the PTX' * (line.file == 'PTX')} ({line.text.strip()[:80] or line.file})"
        for line in lines[:_LINES_NAMED]
    ]
    return ", ".join(named) + (f" and {len(lines) - len(named)} more" if len(lines) > len(named) else "")
