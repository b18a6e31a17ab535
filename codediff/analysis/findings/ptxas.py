"""What ptxas itself says will be slow."""

from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.ignored_option import PERFORMANCE_LOSS, warnings


def find(execution: Execution) -> Iterator[Finding]:
    for text in warnings(execution):
        if PERFORMANCE_LOSS in text:
            advice = " Try other tile sizes, num_warps or num_stages." if execution.evidence.ttir else ""
            yield Finding("ptxas", f"ptxas reports: {text}.{advice}", weight=0.5)
