"""`loop_overhead` and `index_overhead`: the instructions that Python's loops and indices cost.

One more compile, with the exact edits that remove both, measures them. It is made only where it could matter.
"""

import re
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest, listed
from codediff.analysis.findings.remedies import with_steps
from codediff.analysis.loops import Loop
from codediff.analysis.prediction.demand import demand_of
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.expressions import plain_counters, spelled_out_membership
from codediff.model.code import Instruction

_EDITS = ("loops", "signs", "int32")
_INDEX_COSTS = {"signs": "is tested for being negative", "int32": "has 64 bits"}
_GAIN = 1.3  # that the edits must promise, once any wasted memory traffic is mended too
_PART = 0.2  # of the kernel's instructions, that each kind must save
_MEMBERSHIP = re.compile(r"^(?![^#]*\b(for|while)\b)[^#]*\bin\b")
_WHILE = "Count in a `while` loop, which the optimiser can see through."


def promising_edits(execution: Execution, least: float = _GAIN) -> list[str]:
    """Those that apply, if the kernel would gain enough even with no bookkeeping left."""
    bare = WhatIf.of(execution).code(lambda instruction, _: not is_bookkeeping(instruction))
    return execution.evidence.offered(_EDITS) if _gain_without_waste(bare) >= least else []


def find(execution: Execution) -> Iterator[Finding]:
    hidden = [loop for loop in execution.loops if loop.source and _MEMBERSHIP.search(loop.source.text)]
    if hidden and execution.language == "numba":
        yield _membership(execution, hidden[0])
    evidence, edits = execution.evidence, promising_edits(execution)
    if not (edits and (variant := evidence.edited(tuple(edits)))):
        return
    edited = Execution(variant)
    if not (demand := demand_of(edited)):
        return
    lean = WhatIf.of(execution).costs(lambda _: demand.code).resident(demand.resident)
    if _gain_without_waste(lean) < _GAIN:
        return
    before, after = (each.executed(lambda instruction: True) for each in (execution, edited))
    result = (
        f"With the exact edit{'s' if edits[1:] else ''} {listed([f'`{name}`' for name in edits])}, a warp runs "
        f"{1 - after.total() / before.total():.0%} fewer instructions, in {variant.resources.registers} registers "
        f"against {evidence.resources.registers}, and the results stay the same bit for bit."
    )
    written = [loop for loop in execution.loops if loop not in hidden]
    outer = {loop._parent for loop in written}
    inner = [
        loop for position, loop in enumerate(execution.loops) if position not in outer and loop in written
    ]
    hottest = max(
        inner, key=lambda loop: sum(execution.weights[index] for index in loop._lines), default=None
    )
    is_counted = hottest and not (hottest.source and hottest.source.text.lstrip().startswith("while"))
    if (
        hottest
        and is_counted
        and "loops" in edits
        and _in_loops(execution) - _in_loops(edited) >= _PART * before.total()
    ):
        by_hand = with_steps(
            _WHILE,
            plain_counters(execution, hottest.source, unsigned=False),
            f"{_WHILE} For `for k in range(n):`, write `k = 0`, then `while k < n:`, and `k += 1` before each next trip.",
        )
        message = f"{_loop_figures(hottest, edited)} {result}"
        yield Finding(
            "loop_overhead", message, hottest.source, {"edits": edits}, by_hand=by_hand, gain=lean.gain
        )
    headers = {loop.source for loop in execution.loops}
    saved = {source: count - after[source] for source, count in before.items() if source not in headers}
    if edits != ["loops"] and sum(saved.values()) >= _PART * before.total() and (places := busiest(saved)):
        spent = execution.executed(is_bookkeeping)[places[0]]
        message = (
            f"Index arithmetic here is {spent / before.total():.0%} of the instructions that a warp runs: every "
            f"index {listed([_INDEX_COSTS[name] for name in edits if name in _INDEX_COSTS])}. {result}"
        )
        lead = "Where an index cannot be negative, make it unsigned with `uint64` from numba."
        by_hand = with_steps(
            lead, plain_counters(execution, places[0], unsigned=True), f"{lead} Write `a[uint64(i)]`."
        )
        yield Finding("index_overhead", message, places[0], {"edits": edits}, by_hand=by_hand, gain=lean.gain)


def is_bookkeeping(instruction: Instruction) -> bool:
    """Plain moves are not: they mostly hold a mathematical function's constants."""
    is_integer = instruction.kind in ("integer", "uniform", "predicate") and instruction.opcode != "UMOV"
    return is_integer or instruction.opcode in ("SEL", "selp")


def _membership(execution: Execution, loop: Loop) -> Finding:
    lead = "Write the comparisons out."
    return Finding(
        "loop_overhead",
        f"Numba makes a loop of this `in`, with {loop.per_iteration:.3g} instructions for each item, where one "
        f"comparison would do. {lead}",
        loop.source,
        by_hand=with_steps(
            lead,
            spelled_out_membership(execution, loop.source),
            "For `x in (a, b)`, write `x == a or x == b`.",
        ),
        gain=WhatIf.of(execution)
        .code(lambda _, source: 2 / loop.per_iteration if source == loop.source else 1)
        .gain,
    )


def _gain_without_waste(lean: WhatIf) -> float:
    """Uncoalesced accesses may hide the overhead for now, but it is the next thing that their author will meet."""
    execution = lean.execution
    ideal = {site: now.coalesced() for site, now in execution.run.traffic.items()}
    return (lean.traffic(ideal).gain or 1) / (WhatIf.of(execution).traffic(ideal).gain or 1)


def _in_loops(execution: Execution) -> float:
    return sum(
        execution.weights[index] for loop in execution.loops if loop._parent is None for index in loop._lines
    )


def _loop_figures(loop: Loop, edited: Execution) -> str:
    versions = (other for other in edited.loops if other.source == loop.source and other.trips != 0)
    longest = max(versions, key=lambda other: other.instructions, default=None)
    could = f", where {longest.per_iteration:.3g} would do" if longest else ""
    return (
        f"An iteration of this loop takes {loop.per_iteration:.3g} instructions{could}: Numba steps its loops in a "
        "way that hides the counter from the optimiser, so addresses are computed afresh each time."
    )
