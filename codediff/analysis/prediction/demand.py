"""What a launch asks of the hardware. A finding changes a part of it, to learn what its remedy would gain."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.execution import Execution
from codediff.analysis.gpus import Gpu, pipes_of
from codediff.analysis.prediction.pipes import Costs, costs_of
from codediff.analysis.warps.memory import ArrayArgument, Region
from codediff.analysis.warps.requests import Traffic
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sites import Site
from codediff.analysis.warps.traffic import BANK_WIDTH, LINE, SECTOR
from codediff.model.geometry import Launch
from codediff.support.memo import while_alive

_L1_BYTES = 100_000  # an array of this size stays in L1 from one block to the next
_SWAP_PASSES = 4  # that one try of a compare-and-swap loop takes in shared memory
_CONSTANT_CYCLES = 2  # for each address of a request


class Memory(NamedTuple):
    """The average warp's share."""

    l1: float = 0  # cycles
    shared: float = 0
    constant: float = 0
    l2: float = 0  # sectors
    dram: float = 0  # bytes
    misses: float = 0  # loads that go past L1
    atomics: float = 0  # passes through L2's atomic units
    hottest: float = 0  # those that go to one cache line, and so take turns


@dataclass(frozen=True)
class Demand:
    gpu: Gpu
    blocks: float
    warps: int  # in a block
    resident: int  # the blocks that a multiprocessor holds at once
    code: Costs  # of the average warp
    memory: Memory
    block_skew: float = 1  # as in `Run`
    grid_skew: float = 1


@while_alive
def demand_of(execution: Execution) -> Demand | None:
    """None without SASS, or without a launch that can run."""
    evidence, run = execution.evidence, execution.run
    launch, filled = evidence.launch, evidence.occupancy()
    if not (launch and evidence.gpu and filled and filled.blocks and run.visits and any(execution.weights)):
        return None
    blocks, code = math.prod(launch.grid), code_costs(execution, execution.weights)
    memory = memory_demand(execution, run, launch)
    warps = launch.warps // blocks
    return Demand(evidence.gpu, blocks, warps, filled.blocks, code, memory, run.block_skew, run.grid_skew)


def code_costs(execution: Execution, weights: Sequence[float]) -> Costs:
    """If a warp ran each line that often."""
    return Costs(*(np.array(weights) @ _line_costs(execution)).tolist())


@while_alive
def _line_costs(execution: Execution) -> Any:
    return costs_of(execution.lines, execution.weights, pipes_of(execution.evidence.origin.arch or ""))


def memory_demand(
    execution: Execution, run: Run, launch: Launch, instead: Mapping[Site, Traffic] | None = None
) -> Memory:
    """With other traffic at some sites, if that is given."""
    gpu, sums = execution.evidence.gpu, defaultdict[str, float](float)
    assert gpu is not None
    moved = defaultdict[tuple[Region | None, bool], float](float)  # bytes, by array and direction
    hottest = defaultdict[Region | None, float](float)
    for site, traffic in {**run.traffic, **execution.assumed_traffic(run), **(instead or {})}.items():
        region = run.costliest[site].region if site in run.costliest else None
        space = region.space if region else site.space
        if space == "shared":
            sums["shared"] += _shared_passes(site, traffic)
        elif space == "const":
            sums["constant"] += _CONSTANT_CYCLES * (traffic.cost - traffic.ideal)
        elif space != "local":
            sums["l1"] += max(traffic.lines, traffic.cost * SECTOR / LINE)
            first_touched = max(traffic.new_sectors * SECTOR, traffic.new_bytes)
            moved[region, site.store] += first_touched
            if site.is_atomic:
                passes = (
                    traffic.cost if _is_combined(site, traffic) else max(traffic.cost, traffic.collisions)
                )
                sums["atomics"] += passes
                hottest[region] += passes * run.hottest.get(site, 0)
            if site.store:  # L1 writes through
                sums["l2"] += traffic.cost
            else:
                is_small = region and 0 < region.size <= _L1_BYTES
                missing = min(1, gpu.multiprocessors / math.prod(launch.grid)) if is_small else 1
                sums["l2"] += missing * first_touched / SECTOR
                sums["misses"] += missing * traffic.misses
    sums["dram"] = _dram_bytes(execution, moved, launch.warps) / launch.warps
    return Memory(**sums, hottest=max(hottest.values(), default=0))


def _shared_passes(site: Site, traffic: Traffic) -> float:
    """Shared memory has atomics for 32-bit integers alone. The others try again for each lane that collides."""
    if not site.is_atomic:
        return traffic.cost
    is_native = site.statement.modifiers[-1][0] != "f" and site.size == BANK_WIDTH
    retries = traffic.collisions / traffic.requests if traffic.requests else 0
    return traffic.cost if is_native else _SWAP_PASSES * traffic.cost * retries


def _is_combined(site: Site, traffic: Traffic) -> bool:
    """ptxas combines a warp's integer atomics if it can see that they have one address."""
    return site.statement.modifiers[-1][0] != "f" and site.is_uniform


def _dram_bytes(execution: Execution, moved: Mapping[tuple[Region | None, bool], float], warps: int) -> float:
    """L2 starts empty, and then serves whatever several blocks touch."""
    arrays = [each for each in execution.evidence.arguments or () if isinstance(each, ArrayArgument)]
    seen = {region.name for region, _ in moved if region}
    unplaced = sum(array.size for array in arrays if array.name not in seen)
    sizes = {region: region.size if region else unplaced for region, _ in moved}
    return sum(min(each * warps, sizes[region] or math.inf) for (region, _), each in moved.items())
