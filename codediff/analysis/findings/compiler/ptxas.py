"""What ptxas itself says will be slow."""

from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.compiler.ignored_option import PERFORMANCE_LOSS, warnings
from codediff.analysis.findings.remedies import in_language


def find(execution: Execution) -> Iterator[Finding]:
    for text in warnings(execution):
        if PERFORMANCE_LOSS in text:
            advice = in_language(
                execution,
                "Change the construct that it names.",
                triton="Try another `num_warps` or `num_stages` in the launch.",
            )
            yield Finding("ptxas", f"ptxas reports: {text}.", weight=0.5, by_hand=advice)
