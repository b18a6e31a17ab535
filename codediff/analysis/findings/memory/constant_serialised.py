"""A read of constant memory whose lanes want different addresses, which it serves one at a time."""

from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.memory.waste import wasteful
from codediff.analysis.findings.remedies import in_language, with_steps
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.expressions import table_as_argument

_MANY = 4  # addresses in a request


def find(execution: Execution) -> Iterator[Finding]:
    for waste in wasteful(execution.accesses, "constant"):
        access = waste.worst
        if (access.cost or 0) < _MANY:
            continue
        lead = "Pass the table as an argument, from the GPU's global memory."
        plain = in_language(
            execution,
            lead,
            numba=f"{lead} Numba keeps `cuda.const.array_like`, and each global array that a kernel reads, in constant memory.",
            cpp="Declare the table `__device__` in place of `__constant__`, or pass a pointer to it.",
        )
        yield Finding(
            "constant_serialised",
            f"A warp's read of constant memory has {access.cost:.3g} different addresses, and constant memory serves "
            "one at a time. It suits only values that all lanes read together: put this table in global or shared memory.",
            access.source,
            by_hand=with_steps(lead, table_as_argument(execution, access.source), plain),
            gain=WhatIf.of(execution).traffic(waste.mended(execution)).gain,
        )
