"""A few registers or bytes that keep another block out."""

import math
from collections.abc import Iterator

from codediff.analysis import occupancy as hardware
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, register_cap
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
        advice = f"Try {'maxnreg' if evidence.ttir else 'max_registers'}={step}, and time it."
    elif now.limit == "shared memory" and 0 < shared - room <= min(_FEW_BYTES, shared // 20):
        better, fix = evidence.occupancy(shared=room), None
        excess = f"{shared:,} bytes of shared memory is {shared - room:,} over a step"
        advice = "Try smaller tiles, or a lower num_stages." if evidence.ttir else f"Try {room:,} or fewer."
    else:
        return
    if better and better.ratio > now.ratio:
        gain = f"without that, occupancy would rise from {now.ratio:.0%} to {better.ratio:.0%}"
        weight = (1 - now.ratio / better.ratio) / 4  # more warps seldom bring their full share
        yield Finding("occupancy", f"{excess}: {gain}. {advice}", _peak_source(execution), fix, weight)


def _peak_source(execution: Execution) -> Source | None:
    """Where the most registers are live."""
    live = execution.evidence.live
    counts = [
        (live.get(line.instruction.address or 0, 0), line.source)
        for line in execution.lines
        if line.source and line.instruction
    ]
    return max(counts, key=lambda pair: pair[0])[1] if counts else None
