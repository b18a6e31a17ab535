"""What in a kernel deserves its author's attention, one file a kind. A false alarm costs more than a miss."""

from dataclasses import replace

from codediff.analysis.execution import Execution
from codediff.analysis.findings.arithmetic import fp64, no_tensor_cores, overhead, slow_division
from codediff.analysis.findings.atomics import atomic_contention, atomic_fence, slow_atomic
from codediff.analysis.findings.base import Finding, times
from codediff.analysis.findings.compiler import (
    debug_build,
    ignored_option,
    occupancy,
    ptxas,
    relocatable,
    spill,
)
from codediff.analysis.findings.memory import (
    bank_conflict,
    constant_serialised,
    local_array,
    narrow_access,
    no_reuse,
    uncoalesced,
)
from codediff.analysis.findings.threads import divergence, idle_lanes, launch, redundant_work, small_grid

__all__ = ["Finding", "find"]

_FOR_ANY_GPU = (launch, no_tensor_cores)
# Of two findings that gain alike, the earlier comes first.
_FOR_NVIDIA = (
    *(debug_build, redundant_work, idle_lanes, spill, relocatable, ptxas, atomic_contention, atomic_fence),
    *(uncoalesced, bank_conflict, narrow_access, constant_serialised, divergence, fp64, overhead, no_reuse),
    *(local_array, slow_atomic, slow_division, small_grid, occupancy, ignored_option),
)
_NOTICEABLE = 1.05


def find(execution: Execution) -> list[Finding]:
    """The weightiest first."""
    rules = (*_FOR_ANY_GPU, *_FOR_NVIDIA) if execution.evidence.is_cuda else _FOR_ANY_GPU
    found = (_weighed(execution, finding) for rule in rules for finding in rule.find(execution))
    return sorted(found, key=lambda finding: -finding.weight)


def _weighed(execution: Execution, finding: Finding) -> Finding:
    """Without a launch, the gain under a typical one still gives the order, but is not told."""
    if (gain := finding.gain) is None:
        return finding
    weight = max(0, 1 - 1 / gain)
    if not execution.is_launched:
        return replace(finding, gain=None, weight=weight)
    remedy, is_guess = "The fix" if finding.fix else "Mending it", execution.is_guess
    if gain >= _NOTICEABLE:
        outlook = (
            f"{remedy} would make the kernel {'perhaps' if is_guess else 'about'} {times(gain)} as fast."
        )
    else:
        outlook = f"{remedy} would gain little while something else limits the kernel."
    around = [loop for loop in execution.guessed_loops if finding.source in execution.sources_in(loop)]
    if is_guess:
        source = next((loop.source for loop in around or execution.guessed_loops), None)
        code = f"the loop of {source.in_words}" if source else "much of the code"
        outlook += f" These figures are a guess: the arguments do not tell how often {code} runs, if at all."
    message = f"{finding.message} {outlook}"
    return replace(finding, message=message, weight=weight / 2 if around else weight, is_guess=is_guess)
