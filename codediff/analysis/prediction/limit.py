"""The predicted time of a launch, and the unit of the hardware that sets it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from codediff.analysis.execution import Execution
from codediff.analysis.prediction.demand import Demand, demand_of
from codediff.analysis.warps.traffic import SECTOR

CAUSES = {
    "dram": "DRAM bandwidth",
    "cache": "the caches",
    "shared": "shared memory",
    "fp64": "FP64 arithmetic",
    "issue": "instruction issue",
    "atomics": "atomics",
    "latency": "latency",
}
LAUNCH_SECONDS = 4e-6  # what an empty kernel takes between two events
_DRAM_EFFICIENCY = 0.88  # of the data sheet's bandwidth
_ATOMIC_CYCLES = 2.5  # for each sector that one multiprocessor updates
_TURN_CYCLES = 1.45  # between two atomics in one slice of L2
_BLOCK_CYCLES = 160  # between the starts of two blocks on one multiprocessor
_WARP_CYCLES = 300  # from a warp's end until another has taken its place
_L2_LATENCY, _DRAM_LATENCY, _FENCE_LATENCY = 250, 450, 1000  # cycles, each on top of the level above
_TOO_FAST = 1.25
_OVERLAP = 3.0  # the norm that joins the units' times: two equal ones take 1.26 times as long as one


class Reached(NamedTuple):
    share: float  # of the speed of the busiest unit
    unit: str  # any cause but latency, which more parallel work would hide


@dataclass(frozen=True)
class Limit:
    seconds: float
    by: str  # a key of `times`
    times: dict[str, float]  # the seconds that each cause would take alone
    gpu: str  # for which it is predicted
    is_guess: bool = False  # the arrays are not given, or do not tell how often much of the code runs

    def reached(self, measured: float) -> Reached | None:
        """None for a guess, and for a time so short that the launch cannot have done the predicted work."""
        unit = max((cause for cause in self.times if cause != "latency"), key=self.times.__getitem__)
        share = self.times[unit] / max(measured - LAUNCH_SECONDS, measured / 2)
        return None if self.is_guess or share > _TOO_FAST else Reached(min(1, share), unit)


def limit_of(execution: Execution) -> Limit | None:
    if not execution.is_launched or (demand := demand_of(execution)) is None:
        return None
    times = times_of(demand)
    by = max(times, key=times.__getitem__)
    return Limit(seconds_of(demand), by, times, demand.gpu.name, execution.is_guess or not execution.arrays)


def seconds_of(demand: Demand) -> float:
    return LAUNCH_SECONDS + _overlapped(times_of(demand).values())


def _overlapped(times: Iterable[float]) -> float:
    return float(sum(time**_OVERLAP for time in times) ** (1 / _OVERLAP))


def times_of(demand: Demand) -> dict[str, float]:
    gpu, code, memory = demand.gpu, demand.code, demand.memory
    blocks = math.ceil(demand.blocks / gpu.multiprocessors)  # of the busiest multiprocessor
    warps, all_warps = blocks * demand.warps, demand.blocks * demand.warps
    through_l1 = memory.l1 + code.local
    through_banks = memory.shared + code.shuffles
    l1 = through_l1 + through_banks  # shared memory is a part of L1
    l2 = memory.l2 + code.local * demand.l2_per_local
    cycles = {
        "dram": all_warps * memory.dram / (gpu.bandwidth * _DRAM_EFFICIENCY) * gpu.clock,
        "cache": warps * max(l1 if through_l1 > through_banks else through_l1, l2, memory.constant),
        "shared": warps * (through_banks if through_l1 > through_banks else l1),
        "fp64": warps * code.fp64,
        "issue": warps * max(_overlapped([code.issue, code.integer]), code.fp32, code.special, code.tensor),
        "atomics": max(warps * memory.atomics * _ATOMIC_CYCLES, all_warps * memory.hottest * _TURN_CYCLES),
        "latency": _latency(demand, blocks, l1),
    }
    return {cause: count / gpu.clock for cause, count in cycles.items()}


def _latency(demand: Demand, blocks: int, l1: float) -> float:
    """The cycles that the waves of blocks take if no warp ever waits for another."""
    code, memory = demand.code, demand.memory
    from_dram = min(1, memory.dram / (memory.sectors * SECTOR)) if memory.sectors else 0
    stalls = min(code.waits, memory.misses) * (_L2_LATENCY + from_dram * _DRAM_LATENCY)
    warp = code.serial + l1 + memory.constant + stalls + code.fences * _FENCE_LATENCY
    waves = max(1, blocks / demand.resident)
    return max(
        waves * (warp * demand.block_skew + _WARP_CYCLES), warp * demand.grid_skew, blocks * _BLOCK_CYCLES
    )
