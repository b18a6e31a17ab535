"""Registers that do not fit, and go to local memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from codediff.analysis import occupancy as hardware
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.analysis.findings.compiler.triton_tiles import smaller_tiles
from codediff.analysis.findings.memory import local_array
from codediff.analysis.findings.remedies import capped_by_hand, in_language, register_cap
from codediff.analysis.prediction.what_if import WhatIf

_MOST_WARPS = 16  # past which a Triton thread has too few registers to gain from its smaller share
_FEWER_VALUES = (
    "Keep fewer values alive at once: work on a part of them at a time, and load each just before its use."
)


class _Remedy(NamedTuple):
    advice: str
    by_hand: str
    fix: dict[str, Any] | None = None
    registers: int | None = None  # that the kernel then takes


def find(execution: Execution) -> Iterator[Finding]:
    resources = execution.evidence.resources
    if not resources.spills:
        return
    in_arrays = set(map(execution.source_of, local_array.accesses(execution)))
    traffic = execution.executed(lambda instruction: instruction.kind == "local")
    place = next(iter(busiest({s: n for s, n in traffic.items() if s not in in_arrays} or traffic)), None)
    advice, by_hand, fix, registers = _in_triton(execution) if execution.evidence.ttir else _advice(execution)
    unspilled = WhatIf.of(execution).code(lambda i, source: i.kind != "local" or source in in_arrays)
    if registers and (filled := execution.evidence.occupancy(registers)):
        unspilled = unspilled.resident(filled.blocks)
    yield Finding(
        "spill",
        f"Registers spill to local memory: {resources.spill_stores} bytes of stores and "
        f"{resources.spill_loads} of loads{', most of all on this line' if place else ''}. {advice}",
        place,
        fix,
        weight=0.5,
        by_hand=by_hand,
        gain=unspilled.gain,
    )


def _advice(execution: Execution) -> _Remedy:
    evidence = execution.evidence
    registers, free = evidence.resources.registers or 0, evidence.uncapped
    room = hardware.registers_for(1, evidence.threads or 1) or 0
    if free and not free.spills:
        cause = (
            f"Your cap of {evidence.cap} registers"
            if evidence.cap
            else "Your launch bounds' cap on registers"
        )
        advice = f"{cause} causes it: with {free.registers} registers it does not spill."
        if (free.registers or 0) > room:
            return _Remedy(
                f"{advice} Only a smaller block has room for those.",
                "Drop the cap, and launch smaller blocks.",
            )
        return _with_cap(execution, f"{advice} Raise the cap to that, or try %cuda_tune.", free.registers)
    if free or registers >= hardware.MAX_REGISTERS - 1:
        return _Remedy("Even 255 registers, the most there are, do not end it.", _FEWER_VALUES)
    if evidence.origin.route != "ptxas" and execution.with_opcode("CALL") and evidence.whole:
        by_hand = in_language(
            execution, "Link with link-time optimisation.", numba="Write `lto=True` in `@cuda.jit(...)`."
        )
        return _Remedy(
            "A function that is compiled separately saves its caller's registers. Let it be inlined.", by_hand
        )
    advice = f"ptxas chose this at {registers} registers."
    if room <= registers:
        return _Remedy(
            f"{advice} A block of this size has room for no more.", f"Launch smaller blocks. {_FEWER_VALUES}"
        )
    return _with_cap(execution, f"{advice} Try max_registers={room}, or %cuda_tune.", room)


def _with_cap(execution: Execution, advice: str, registers: int | None) -> _Remedy:
    return _Remedy(advice, capped_by_hand(execution, registers), register_cap(registers), registers)


def _in_triton(execution: Execution) -> _Remedy:
    warps, tiles = (execution.evidence.threads or 0) // hardware.WARP, smaller_tiles(execution)
    share = f"With num_warps={warps}, a thread's share of the tiles does not fit its registers."
    if 2 * warps > _MOST_WARPS:
        return _Remedy(f"{share} {tiles}", tiles)
    fix = {"num_warps_2": 2 * warps} if execution.evidence.frontend == "triton" else None
    return _Remedy(
        f"{share} Use num_warps={2 * warps}.",
        f"Pass `num_warps={2 * warps}` in the launch. If that is not enough: {tiles}",
        fix,
    )
