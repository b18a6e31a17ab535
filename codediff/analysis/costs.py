"""A rough account of the multiprocessor's cycles that one warp takes. It ranks findings, and is never shown."""

from typing import NamedTuple

from codediff.analysis.accesses import total
from codediff.analysis.execution import Execution
from codediff.analysis.occupancy import WARP
from codediff.analysis.warps.memory import ArrayArgument
from codediff.analysis.warps.sites import feeding
from codediff.analysis.warps.traffic import SECTOR
from codediff.dialects.sass.flow import access_bytes
from codediff.ir.ptx.flow import graph_of
from codediff.ir.ptx.operands import Special
from codediff.model.code import Source
from codediff.support.memo import while_alive

ISSUED_A_CYCLE = 4
_IN_MEMORY = ("global", "shared", "generic", "local", "atomic")
_DRAM_BYTES_A_CYCLE = 13  # a multiprocessor's share, which differs little from one GPU to another
_SECTORS_A_CYCLE = 4  # when they are neighbours; scattered ones take a cycle each
_BARRIER_CYCLES = 6
_LEAST_CYCLES = 16  # a warp's start and one wait for memory, shared among the warps that run at once


class Costs(NamedTuple):
    issue: float
    memory: float  # what its data and barriers would take if every access were ideal
    waste: float  # the sectors and passes beyond that

    def share(self, cycles: float) -> float:
        """Of the kernel's time, from 0 to 1."""
        return min(1, cycles / max(self.issue, self.memory + self.waste, 1))


@while_alive
def costs_of(execution: Execution) -> Costs:
    sectors, fewest_sectors = total(a for a in execution.accesses if a.space == "global")
    passes, fewest_passes = total(a for a in execution.accesses if a.space == "shared")
    requests = execution.executed(lambda instruction: instruction.kind in _IN_MEMORY).total()
    barriers = execution.executed(lambda instruction: instruction.kind == "barrier").total()
    launch, arguments = execution.evidence.launch, execution.evidence.arguments
    if launch and arguments and sectors:
        held = sum(argument.size for argument in arguments if isinstance(argument, ArrayArgument))
        streamed = min(sectors * SECTOR, held / launch.warps)
    else:
        streamed = _streamed_bytes(execution)
    on_chip = max(requests, fewest_sectors / _SECTORS_A_CYCLE + fewest_passes) + barriers * _BARRIER_CYCLES
    return Costs(
        sum(execution.weights) / ISSUED_A_CYCLE,
        max(on_chip, streamed / _DRAM_BYTES_A_CYCLE, _LEAST_CYCLES),
        sectors - fewest_sectors + passes - fewest_passes,
    )


def _streamed_bytes(execution: Execution) -> float:
    """Without the arrays' sizes, data is taken to be new outside loops and in grid-stride loops, else cached."""
    striding = set[Source | None]()
    if kernel := execution.kernel:
        for loop in graph_of(kernel).loops:
            jumps = [block.instructions[-1] for block in loop.latches if block.instructions]
            needed = feeding((name for jump in jumps for name in jump.reads), kernel.instructions)
            if any(Special("%nctaid.x") in statement.operands for statement in needed):
                striding.update(map(execution.source_of, jumps))
    cached = {index for loop in execution.loops if loop.source not in striding for index in loop._lines}
    return sum(
        weight * WARP * access_bytes(line.instruction)
        for index, (line, weight) in enumerate(zip(execution.lines, execution.weights, strict=True))
        if line.instruction and line.instruction.kind == "global" and index not in cached
    )
