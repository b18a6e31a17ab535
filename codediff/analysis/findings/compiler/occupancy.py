"""A few registers or bytes that keep another block out."""

import math
from collections.abc import Iterator

from codediff.analysis import occupancy as hardware
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.compiler.triton_tiles import less_shared_memory
from codediff.analysis.findings.remedies import capped_by_hand, register_cap
from codediff.analysis.prediction.what_if import WhatIf
from codediff.model.code import Source

_FEW_REGISTERS = 4
_FEW_BYTES = 1024


def find(execution: Execution) -> Iterator[Finding]:
    evidence = execution.evidence
    now, registers, arch = evidence.occupancy(), evidence.resources.registers, evidence.origin.arch
    if not (now and now.blocks and registers and arch):
        return
    launch, gpu = evidence.launch, evidence.gpu
    if launch and gpu and math.prod(launch.grid) <= now.blocks * gpu.multiprocessors:
        return  # every block runs at once already
    shared, room, step = evidence.shared, hardware.shared_for(arch, now.blocks + 1), now.next_registers
    if step and registers - step <= _FEW_REGISTERS and not evidence.resources.spills:
        better, fix = evidence.occupancy(registers=step), register_cap(step)
        excess = f"{registers} registers is {registers - step} over a step"
        advice, by_hand = f"Try max_registers={step}, and time it.", capped_by_hand(execution, step)
    elif now.limit == "shared memory" and 0 < shared - room <= min(_FEW_BYTES, shared // 20):
        better, fix = evidence.occupancy(shared=room), None
        excess = f"{shared:,} bytes of shared memory is {shared - room:,} over a step"
        advice, by_hand = f"Try {room:,} or fewer.", less_shared_memory(execution, room)
    else:
        return
    if better and better.ratio > now.ratio:
        message = f"{excess}: without that, occupancy would rise from {now.ratio:.0%} to {better.ratio:.0%}. {advice}"
        gain = WhatIf.of(execution).resident(better.blocks).gain
        yield Finding("occupancy", message, _peak_source(execution), fix, by_hand=by_hand, gain=gain)


def _peak_source(execution: Execution) -> Source | None:
    """Where the most registers are live."""
    live = execution.evidence.live
    counts = [
        (live.get(line.instruction.address or 0, 0), line.source)
        for line in execution.lines
        if line.source and line.instruction
    ]
    return max(counts, key=lambda pair: pair[0])[1] if counts else None
