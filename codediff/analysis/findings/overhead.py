"""`loop_overhead` and `index_overhead`: the instructions that Python's `range` and indices cost.

One more compile, with the exact edits that remove both, measures them. It is made only where it could matter.
"""

from collections.abc import Iterator, Sequence

from codediff.analysis.costs import ISSUED_A_CYCLE, Costs, costs_of
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest, listed
from codediff.analysis.loops import Loop, loops_of
from codediff.model.code import Document, Instruction

_EDITS = ("loops", "signs", "int32")
_INDEX_COSTS = {"signs": "is tested for being negative", "int32": "has 64 bits"}
_GAIN = 1.3  # that the edits must promise, with the kernel's memory traffic as a floor
_PART = 0.2  # of the kernel's instructions, that each kind must save


def promising_edits(execution: Execution) -> list[str]:
    """Those that apply, if the kernel would gain enough even with no bookkeeping left."""
    rest = execution.executed(lambda instruction: not _is_bookkeeping(instruction)).total()
    return execution.evidence.offered(_EDITS) if _gain(costs_of(execution), rest) >= _GAIN else []


def find(execution: Execution) -> Iterator[Finding]:
    evidence, edits = execution.evidence, promising_edits(execution)
    if not (edits and (variant := evidence.edited(tuple(edits)))):
        return
    edited, resources = Execution(variant), variant.resources
    document = variant.machine
    assert document is not None
    costs, before = costs_of(execution), execution.executed(lambda instruction: True)
    after = edited.executed(lambda instruction: True)
    if _gain(costs, after.total()) < _GAIN:
        return
    result = (
        f"With the exact edit{'s' if edits[1:] else ''} {listed([f'`{name}`' for name in edits])}, a warp runs "
        f"{1 - after.total() / before.total():.0%} fewer instructions, in {resources.registers} registers "
        f"against {evidence.resources.registers}, and the results stay the same bit for bit."
    )
    if costs.waste > costs.issue:
        result += " Wasted memory traffic may hide the gain until that is mended too."
    weight = costs.share(costs.issue - costs.issue / _gain(costs, after.total()))
    outer = {loop._parent for loop in execution.loops}
    inner = [loop for position, loop in enumerate(execution.loops) if position not in outer]
    hottest = max(
        inner, key=lambda loop: sum(execution.weights[index] for index in loop._lines), default=None
    )
    saved_in_loops = _in_loops(execution.loops, execution.weights) - _in_loops(edited.loops, edited.weights)
    if hottest and "loops" in edits and saved_in_loops >= _PART * before.total():
        message = f"{_loop_figures(hottest, document)} {result}"
        yield Finding("loop_overhead", message, hottest.source, {"edits": edits}, weight)
    headers = {loop.source for loop in execution.loops}
    saved = {source: count - after[source] for source, count in before.items() if source not in headers}
    if edits != ["loops"] and sum(saved.values()) >= _PART * before.total() and (places := busiest(saved)):
        spent = execution.executed(_is_bookkeeping)[places[0]]
        message = (
            f"Index arithmetic here is {spent / before.total():.0%} of the instructions that a warp runs: every "
            f"index {listed([_INDEX_COSTS[name] for name in edits if name in _INDEX_COSTS])}. {result}"
        )
        yield Finding("index_overhead", message, places[0], {"edits": edits}, weight)


def _is_bookkeeping(instruction: Instruction) -> bool:
    """Plain moves are not: they mostly hold a mathematical function's constants."""
    is_integer = instruction.kind in ("integer", "uniform", "predicate") and instruction.opcode != "UMOV"
    return is_integer or instruction.opcode in ("SEL", "selp")


def _gain(costs: Costs, instructions: float) -> float:
    return costs.issue / max(costs.memory, instructions / ISSUED_A_CYCLE)


def _in_loops(loops: Sequence[Loop], runs: Sequence[float]) -> float:
    return sum(runs[index] for loop in loops if loop._parent is None for index in loop._lines)


def _loop_figures(loop: Loop, edited: Document) -> str:
    longest = max(
        (o for o in loops_of(edited) if o.source == loop.source), key=lambda o: o.instructions, default=None
    )
    could = f", where {longest.per_iteration:.3g} would do" if longest else ""
    return (
        f"An iteration of this loop takes {loop.per_iteration:.3g} instructions{could}: Numba steps `range` in a "
        "way that hides the counter from the optimiser, so addresses are computed afresh each time."
    )
