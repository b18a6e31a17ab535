"""What a remedy would gain: the predicted time of the launch as it is, over that of a changed one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from codediff.analysis.execution import Execution
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.demand import Demand, Memory, code_costs, demand_of, memory_demand
from codediff.analysis.prediction.limit import seconds_of
from codediff.analysis.prediction.pipes import Costs
from codediff.analysis.warps.requests import Traffic
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sites import Site
from codediff.model.code import Instruction, Source
from codediff.model.geometry import Launch

_BLOCK_WARPS = 8


@dataclass(frozen=True)
class WhatIf:
    """Each method changes one part of the demand. All is None for a kernel whose time cannot be predicted."""

    execution: Execution
    demand: Demand | None

    @classmethod
    def of(cls, execution: Execution) -> Self:
        return cls(execution, demand_of(execution))

    @property
    def gain(self) -> float | None:
        now = demand_of(self.execution)
        return seconds_of(now) / seconds_of(self.demand) if now and self.demand else None

    def gains(self, least: float) -> bool:
        return (self.gain or 1) >= least

    def code(self, factor: Callable[[Instruction, Source | None], float]) -> Self:
        """Each instruction runs that many times as often."""
        lines = zip(self.execution.lines, self.execution.weights, strict=True)
        weights = [
            weight * factor(line.instruction, line.source) if weight and line.instruction else 0
            for line, weight in lines
        ]
        return self._with(lambda demand: replace(demand, code=code_costs(self.execution, weights)))

    def costs(self, change: Callable[[Costs], Costs]) -> Self:
        return self._with(lambda demand: replace(demand, code=change(demand.code)))

    def traffic(self, instead: Mapping[Site, Traffic]) -> Self:
        run, launch = self.execution.run, self.execution.evidence.launch

        def changed(memory: Memory) -> Memory:  # as large a share of the misses as before goes on to DRAM
            return memory_demand(self.execution, run, launch, instead)._replace(sectors=memory.sectors)

        return self.memory(changed)

    def memory(self, change: Callable[[Memory], Memory]) -> Self:
        return self._with(lambda demand: replace(demand, memory=change(demand.memory)))

    def resident(self, blocks: int | None) -> Self:
        return self._with(lambda demand: replace(demand, resident=blocks or 1))

    def launch(self, launch: Launch, run: Run | None = None) -> Self:
        """The same threads in other blocks; with the run of those, if their warps differ."""
        filled, blocks = (
            replace(self.execution.evidence, threads=launch.threads).occupancy(),
            math.prod(launch.grid),
        )

        def changed(demand: Demand) -> Demand:
            memory = memory_demand(self.execution, run, launch) if run else demand.memory
            return replace(demand, blocks=blocks, warps=launch.warps // blocks, memory=memory)

        return self._with(changed).resident(filled.blocks if filled else 1)

    def spread(self, lanes_of_work: float) -> Self:
        """All lanes of a full GPU share the work, which is this many times what the average warp runs."""

        def changed(demand: Demand) -> Demand:
            resident = max(1, demand.resident * demand.warps // _BLOCK_WARPS)
            blocks = demand.gpu.multiprocessors * resident
            warps = blocks * _BLOCK_WARPS
            factor = lanes_of_work / (warps * WARP)
            memory = Memory(*(each * factor for each in demand.memory))
            memory = memory._replace(dram=demand.memory.dram * demand.blocks * demand.warps / warps)
            return Demand(
                demand.gpu,
                blocks,
                _BLOCK_WARPS,
                resident,
                Costs(*(each * factor for each in demand.code)),
                memory,
            )

        return self._with(changed)

    def _with(self, change: Callable[[Demand], Demand]) -> Self:
        return replace(self, demand=self.demand and change(self.demand))
