"""Registers that do not fit, and go to local memory."""

from collections.abc import Iterator
from typing import Any

from codediff.analysis import occupancy as hardware
from codediff.analysis.costs import costs_of
from codediff.analysis.execution import Execution
from codediff.analysis.findings import local_array
from codediff.analysis.findings.base import Finding, busiest, register_cap

_MOST_WARPS = 16  # past which a Triton thread has too few registers to gain from its smaller share


def find(execution: Execution) -> Iterator[Finding]:
    resources = execution.evidence.resources
    if not resources.spills:
        return
    in_arrays = set(map(execution.source_of, local_array.accesses(execution)))
    traffic = execution.executed(lambda instruction: instruction.kind == "local")
    place = next(iter(busiest({s: n for s, n in traffic.items() if s not in in_arrays} or traffic)), None)
    advice, fix = _in_triton(execution) if execution.evidence.ttir else _advice(execution)
    yield Finding(
        "spill",
        f"Registers spill to local memory: {resources.spill_stores} bytes of stores and "
        f"{resources.spill_loads} of loads{', most of all on this line' if place else ''}. {advice}",
        place,
        fix,
        weight=max(0.5, costs_of(execution).share(2 * traffic.total())),
    )


def _advice(execution: Execution) -> tuple[str, dict[str, Any] | None]:
    evidence = execution.evidence
    registers, free = evidence.resources.registers or 0, evidence.uncapped
    room = hardware.registers_for(1, evidence.threads or 1) or 0
    if free and not free.spills:
        cause = (
            f"Your cap of {evidence.cap} registers"
            if evidence.cap
            else "Your launch bounds' cap on registers"
        )
        advice = f"{cause} causes it: with {free.registers} registers it does not spill. Raise the cap, or try %cuda_tune."
        return advice, register_cap(room) if (free.registers or 0) <= room else None
    if free or registers >= hardware.MAX_REGISTERS - 1:
        return "Even 255 registers, the most there are, do not end it. Keep fewer values alive at once.", None
    if evidence.origin.route != "ptxas" and execution.with_opcode("CALL") and evidence.whole:
        return "A function that is compiled separately saves its caller's registers. Let it be inlined.", None
    advice = f"ptxas chose this at {registers} registers. Try a higher max_registers, or %cuda_tune."
    return advice, register_cap(room) if room > registers else None


def _in_triton(execution: Execution) -> tuple[str, dict[str, Any] | None]:
    warps = (execution.evidence.threads or 0) // hardware.WARP
    share = f"With num_warps={warps}, a thread's share of the tiles does not fit its registers."
    if 2 * warps > _MOST_WARPS:
        return f"{share} Use smaller tiles.", None
    fix = {"num_warps_2": 2 * warps} if execution.evidence.frontend == "triton" else None
    return f"{share} Use smaller tiles, or num_warps={2 * warps}.", fix
