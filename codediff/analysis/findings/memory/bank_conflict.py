"""Shared-memory accesses whose lanes meet in one bank, and so take turns."""

import re
from collections.abc import Iterator

import numpy as np

from codediff.analysis.accesses import Access, Lanes
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, described
from codediff.analysis.findings.memory.waste import lane_step, wasteful
from codediff.analysis.findings.remedies import halving_tree, with_steps
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.tiles import padded_rows
from codediff.analysis.warps import traffic

_SHORTEST_ROW = 8  # elements; a smaller step is taken for a stride within a row
_EVEN = 1.25  # times the average request's passes, that the costliest may take
_INSTEAD = "Let them touch neighbouring elements instead."
_BY_CHANCE = 4  # a histogram's random addresses take about 3.5 passes, whatever is done
_MOST_PADDING = 8  # elements


def find(execution: Execution) -> Iterator[Finding]:
    if execution.evidence.ttir:  # Triton lays out shared memory itself, and its user has no say
        return
    for waste in wasteful(execution.accesses, "shared"):
        access, lanes = waste.worst, waste.worst._lanes
        assert lanes is not None
        if access.collisions and (
            access.collisions >= 2 or (lane_step(lanes) is None and (access.ratio or 0) < _BY_CHANCE)
        ):
            continue  # lanes that meet in one element are `atomic_contention`
        remedy, by_hand = _remedy(execution, access, lanes)
        yield Finding(
            "bank_conflict",
            f"A warp's {described(access)} takes {access.cost:.3g} passes where {access.ideal:.3g} would do, "
            f"{access.ratio:.3g} times the ideal, because its threads meet in the same banks. {remedy}",
            access.source,
            by_hand=by_hand,
            gain=WhatIf.of(execution).traffic(waste.mended(execution)).gain,
            _lanes=lanes,
        )


def _remedy(execution: Execution, access: Access, lanes: Lanes) -> tuple[str, str]:
    """An element is what one lane takes in the PTX: padding by less would misalign a `float4`."""
    assert access._site is not None
    step, element = lane_step(lanes), access._site.statement.mnemonic.size or lanes.size
    name = f"`{access.array}`" if access.array else "the array"
    reorder = f"Order {name} so that the threads of a warp use consecutive elements of it in each access."
    if step is None or step % element:
        return "Let a warp's threads fall in different banks.", reorder
    distance = f"{step // element:,} elements of {element} bytes from each other"
    # A stride that changes is no row's length.
    if _passes(lanes, step, 0, lanes.size) > _EVEN * (access.cost or 0) or step < _SHORTEST_ROW * element:
        by_hand = halving_tree(execution, access.source) or reorder
        return f"Neighbouring threads are up to {distance}. {_INSTEAD}", by_hand
    row, padding = step // element, _padding(lanes, step, element)
    if not padding:
        return f"Neighbouring threads are {distance}. {_INSTEAD}", reorder
    remedy = f"Pad the array's rows from {row} to {row + padding} elements"
    if (
        access.source
        and access.array
        and not re.search(rf"\b{access.array}\[[^]]*(,|\]\[)", access.source.text)
    ):
        otherwise = f"Use element `k + k // {row} * {padding}` of {name} wherever it has element `k`, and lengthen it to match."
        otherwise = otherwise.replace("//", "/") if execution.language == "cpp" else otherwise
    else:
        otherwise = f"Declare {name} with rows of {row + padding} elements in place of {row}. Its indices stay as they are."
    by_hand = with_steps(f"{remedy}.", padded_rows(execution, access.array, row + padding), otherwise)
    return f"Neighbouring threads are {distance}. {remedy}.", by_hand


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
