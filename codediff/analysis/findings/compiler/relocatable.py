"""What separate compilation costs."""

from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.remedies import in_language

_FEW_REGISTERS = 4


def find(execution: Execution) -> Iterator[Finding]:
    built, whole = execution.evidence.resources, execution.evidence.whole
    if whole is None or built.registers is None or whole.registers is None:
        return
    if (built.spills or 0) > (whole.spills or 0) or built.registers > whole.registers + _FEW_REGISTERS:
        yield Finding(
            "relocatable",
            f"Separate compilation costs here: {built.registers} registers and {built.spill_stores or 0} "
            f"bytes of spill stores, against {whole.registers} and {whole.spill_stores} for the same PTX as "
            "a whole program. Load the PTX as a module, not through a linker; or turn on link-time "
            "optimisation.",
            next((line.source for line in execution.with_opcode("CALL")), None),
            {"route_1": execution.evidence.origin.route, "route_2": "ptxas"},
            weight=0.5,
            by_hand=in_language(
                execution,
                "Load the PTX as a module, or link it with link-time optimisation.",
                numba="Write `lto=True` in the kernel's `@cuda.jit(...)`.",
                cpp="Compile without `-rdc=true`, or add `-dlto` when you compile and when you link.",
            ),
        )
