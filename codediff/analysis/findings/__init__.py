"""What in a kernel deserves its author's attention, one file a kind. A false alarm costs more than a miss."""

from codediff.analysis.execution import Execution
from codediff.analysis.findings import (
    bank_conflict,
    fp64,
    ignored_option,
    launch,
    local_array,
    narrow_access,
    no_tensor_cores,
    occupancy,
    overhead,
    ptxas,
    relocatable,
    slow_atomic,
    slow_division,
    small_grid,
    spill,
    uncoalesced,
)
from codediff.analysis.findings.base import Finding

__all__ = ["Finding", "find"]

_FOR_ANY_GPU = (launch, no_tensor_cores)
_FOR_NVIDIA = (
    *(spill, relocatable, ptxas, uncoalesced, bank_conflict, narrow_access, fp64, overhead, local_array),
    *(slow_atomic, slow_division, small_grid, occupancy, ignored_option),
)


def find(execution: Execution) -> list[Finding]:
    """The weightiest first."""
    rules = (*_FOR_ANY_GPU, *_FOR_NVIDIA) if execution.evidence.is_cuda else _FOR_ANY_GPU
    return sorted((finding for rule in rules for finding in rule.find(execution)), key=lambda f: -f.weight)
