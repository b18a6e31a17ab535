"""An atomic update that is made by a loop around a compare-and-swap."""

from collections import Counter
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.weights import is_shared_swap
from codediff.dialects.sass.flow import flow
from codediff.model.code import Instruction, Line, Source

_IN_SHARED = "Shared memory has no such atomic for this type: it has them for 32-bit integers."
_IN_GLOBAL = (
    "The GPU has no such atomic for this type and operation: it has additions, and the maximum of integers."
)
_CAUSES = {"ATOMS": _IN_SHARED, "ATOMG": _IN_GLOBAL, "ATOM": _IN_GLOBAL}
_KEPT = 0.2  # of its cost, once the values are combined or the atomic is a native one
_BY_HAND = (
    "Make fewer of them. Keep each thread's own sum, least or greatest value in a variable, and make one atomic with it "
    "at the kernel's end. For a maximum, first test with a plain read whether the value is larger at all."
)


def find(execution: Execution) -> Iterator[Finding]:
    swaps: dict[Source | None, str] = {}
    runs = Counter[Source | None]()
    for loop in execution.loops:
        lines = [execution.lines[index] for index in loop._lines]
        for line in lines:
            if loop.trips == 0 or (is_shared_swap(line) and not execution.may_use_shared_memory):
                continue  # ptxas's way out for an address in shared memory, which this is not
            if (found := line.instruction) and found.opcode in _CAUSES and _is_retried(found, lines):
                swaps[line.source or loop.source] = found.opcode
                runs[line.source or loop.source] += 1
    for source in busiest(runs):
        yield Finding(
            "slow_atomic",
            "This atomic is a compare-and-swap loop: a thread tries again whenever another got there first, so "
            f"it slows down sharply where threads share an address. {_CAUSES[swaps[source]]} Combine the values first.",
            source,
            weight=0.4,
            by_hand=_BY_HAND,
            gain=_gain(execution, source) if swaps[source] == "ATOMS" else None,
        )


def _gain(execution: Execution, source: Source | None) -> float | None:
    """Only in shared memory are its tries known: in global memory other warps decide them."""
    fewer = {
        site: now.scaled(_KEPT)
        for site, now in execution.run.traffic.items()
        if site.is_atomic and execution.source_of(site.statement) == source
    }
    mended = WhatIf.of(execution).traffic(fewer).code(lambda _, line: _KEPT if line == source else 1)
    return mended.gain if fewer else None


def _is_retried(atomic: Instruction, loop: list[Line]) -> bool:
    """A compare-and-swap whose outcome decides a jump in the loop."""
    if "CAS" not in atomic.modifiers and "CAST" not in atomic.modifiers:
        return False
    outcome = set[str]()
    for instruction in filter(None, (line.instruction for line in loop)):
        effect = flow(instruction)
        if instruction is atomic or outcome.intersection(effect.reads):
            if effect.targets:
                return True
            outcome.update(effect.writes)
        else:
            outcome.difference_update(effect.writes)
    return False
