"""Shared-memory accesses whose lanes meet in one bank, and so take turns."""

from collections.abc import Iterator

import numpy as np

from codediff.analysis.accesses import Lanes
from codediff.analysis.costs import costs_of
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, described, lane_step, wasteful
from codediff.analysis.warps import traffic
from codediff.ir.ptx.opcodes import size_of

_SHORTEST_ROW = 32  # bytes; a smaller step is taken for a stride within a row
_EVEN = 1.25  # times the average request's passes, that the costliest may take
_INSTEAD = "Let them touch neighbouring elements instead."
_BY_CHANCE = 4  # a histogram's random addresses take about 3.5 passes, whatever is done
_MOST_PADDING = 8  # elements


def find(execution: Execution) -> Iterator[Finding]:
    if execution.evidence.ttir:  # Triton lays out shared memory itself, and its user has no say
        return
    for access, waste in wasteful(execution.accesses, "shared"):
        statement, lanes = access._statement, access._lanes
        assert statement is not None and lanes is not None
        used = [offset for offset in lanes.offsets if offset is not None]
        is_atomic = statement.opcode in ("atom", "red")
        if is_atomic and lane_step(lanes) is None and (access.ratio or 0) < _BY_CHANCE:
            continue
        if is_atomic and len(set(used)) < len(used):
            remedy = "Several threads update one element. Combine their values first, or keep several copies."
        else:
            remedy = _remedy(lanes, access.cost or 0, size_of(statement.modifiers[-1:]) or lanes.size)
        yield Finding(
            "bank_conflict",
            f"A warp's {described(access)} takes {access.cost:.3g} passes where {access.ideal:.3g} would do, "
            f"{access.ratio:.3g} times the ideal, because its threads meet in the same banks. {remedy}",
            access.source,
            weight=costs_of(execution).share(waste),
            _lanes=lanes,
        )


def _remedy(lanes: Lanes, passes: float, element: int) -> str:
    step = lane_step(lanes)
    if step is None or step % element:
        return "Pad the array's rows, or swizzle the index, so that a warp's threads fall in different banks."
    if _passes(lanes, step, 0, lanes.size) > _EVEN * passes:  # a stride that changes is no row's length
        return f"Neighbouring threads are up to {step // element:,} elements from each other. {_INSTEAD}"
    row, distance = step // element, f"Neighbouring threads are {step // element:,} elements from each other"
    if step >= _SHORTEST_ROW and (padding := _padding(lanes, step, element)):
        return (
            f"{distance}. Pad the array's rows from {row} to {row + padding} elements, or swap the indices."
        )
    return f"{distance}. {_INSTEAD}"


def _padding(lanes: Lanes, row: int, element: int) -> int | None:
    """The fewest elements that, added to each row, leave the fewest passes."""
    return (
        min(range(_MOST_PADDING + 1), key=lambda count: _passes(lanes, row, count * element, element)) or None
    )


def _passes(lanes: Lanes, row: int, padding: int, size: int) -> int:
    """In bytes."""
    active = np.array([[offset is not None for offset in lanes.offsets]])
    offsets = np.array([[offset or 0 for offset in lanes.offsets]])
    return int(traffic.passes(offsets + offsets // row * padding, active, size)[0][0])
