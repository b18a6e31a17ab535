"""An atomic update that is made by a loop around a compare-and-swap."""

from collections import Counter
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.dialects.sass.flow import flow
from codediff.model.code import Instruction, Line, Source

_ADVICE = {
    "ATOMS": "Shared memory has no such atomic for this type. Combine the values within each warp first, or "
    "use 32-bit integers.",
    "ATOMG": "The GPU has no such atomic for this type and operation. Combine the values within each warp or "
    "block first, or use an atomic that it has, such as an addition, or the maximum of integers.",
    "ATOM": "The compiler cannot tell which memory it is in, or has no such atomic for this type. Update a "
    "plain array of real numbers, not a view such as z.real, or combine the values within each block first.",
}


def find(execution: Execution) -> Iterator[Finding]:
    swaps: dict[Source | None, str] = {}
    runs = Counter[Source | None]()
    for loop in execution.loops:
        lines = [execution.lines[index] for index in loop._lines]
        for line in lines:
            if (found := line.instruction) and found.opcode in _ADVICE and _is_retried(found, lines):
                swaps[line.source or loop.source] = found.opcode
                runs[line.source or loop.source] += 1
    for source in busiest(runs):
        yield Finding(
            "slow_atomic",
            "This atomic is a compare-and-swap loop: a thread tries again whenever another got there first, so "
            f"it slows down sharply where threads share an address. {_ADVICE[swaps[source]]}",
            source,
            weight=0.4,
        )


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
