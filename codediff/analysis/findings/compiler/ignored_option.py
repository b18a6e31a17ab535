"""A cap, an option or a directive that had no effect."""

import re
from collections.abc import Iterator

from codediff.analysis import occupancy as hardware
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding
from codediff.analysis.findings.remedies import capped_by_hand
from codediff.toolchain.symbols import short_name

PERFORMANCE_LOSS = "Potential Performance Loss"


def warnings(execution: Execution) -> list[str]:
    """ptxas's, with readable names."""
    texts = execution.evidence.resources.warnings
    return [re.sub(r"_Z\w+", lambda symbol: short_name(symbol[0]), text).rstrip(".") for text in texts]


def find(execution: Execution) -> Iterator[Finding]:
    evidence = execution.evidence
    cap, registers = evidence.cap, evidence.resources.registers
    others = [text for text in warnings(execution) if PERFORMANCE_LOSS not in text]
    if cap and cap < hardware.MIN_REGISTERS:
        others = [text for text in others if "register" not in text]
        problem = f"ptxas raised your cap of {cap} registers to {hardware.MIN_REGISTERS}, its lowest. Ask for that or more."
        yield Finding(
            "ignored_option",
            problem,
            execution.first_source,
            by_hand=capped_by_hand(execution, hardware.MIN_REGISTERS),
        )
    elif cap and registers and registers > cap:
        reason = (
            "launch bounds override it. Drop one of the two"
            if evidence.block_bound and not evidence.ttir
            else "a directive in the PTX, or a function that is compiled separately, overrides it"
        )
        problem = f"Your cap of {cap} registers has no effect, and the kernel takes {registers}: {reason}."
        by_hand = f"Remove either the cap of {cap} registers, or what overrides it."
        by_hand = capped_by_hand(execution, cap) if evidence.block_bound and not evidence.ttir else by_hand
        yield Finding("ignored_option", problem, execution.first_source, by_hand=by_hand)
    for text in others[:MOST_OF_A_KIND]:
        yield Finding(
            "ignored_option", f"ptxas warns: {text}.", by_hand="Correct or remove that option or directive."
        )
