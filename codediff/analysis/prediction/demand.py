"""What a launch asks of the hardware. A finding changes a part of it, to learn what its remedy would gain."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.execution import Execution
from codediff.analysis.gpus import Gpu, gpu_for, pipes_of
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.pipes import Costs, costs_of
from codediff.analysis.warps.memory import Region
from codediff.analysis.warps.requests import Request, Traffic
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sites import Site, feeding
from codediff.analysis.warps.traffic import BANK_WIDTH, LINE, SECTOR
from codediff.dialects.sass.operands import access_bytes
from codediff.ir.ptx.operands import Integer, Special
from codediff.model.code import Source
from codediff.model.geometry import Launch
from codediff.support.memo import while_alive

_TYPICAL_BLOCKS, _TYPICAL_THREADS, _TYPICAL_REGISTERS = 16_384, 256, 32
_L1_BYTES = 100_000  # an array of this size stays in L1 from one block to the next
_SWAP_CYCLES = 12  # that one try of a compare-and-swap loop takes in shared memory
_CONSTANT_CACHE = 2048  # bytes
_CONSTANT_CYCLES = 2.2, 27  # for each address of a request: from that cache, and from the level behind it
# Cycles in which a multiprocessor moves to or from L2: a sector of a whole line; a lone one; any store to a line.
_SECTOR_CYCLES, _LONE_SECTOR_CYCLES, _STORE_CYCLES = 0.75, 1.8, 3.7
_BURST = 64  # the fewest bytes that DRAM moves; a store of fewer reads them first
_FLOAT_TURNS = 2.4  # a float's sum takes that much longer than an integer's before the next can use it


class Memory(NamedTuple):
    """The average warp's share."""

    l1: float = 0  # cycles
    shared: float = 0
    constant: float = 0
    l2: float = 0
    sectors: float = 0  # that move between L1 and L2
    dram: float = 0  # bytes
    misses: float = 0  # loads that go past L1
    atomics: float = 0  # passes through L2's atomic units
    hottest: float = 0  # those that go to one slice, and so take turns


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
    l2_per_local: float = 0  # cycles for each pass of local memory, if the threads' stacks overflow L1


@while_alive
def demand_of(execution: Execution) -> Demand | None:
    """Without a launch, that of a typical one. None without SASS, or if the launch cannot run."""
    evidence, run, arch = execution.evidence, execution.run, execution.evidence.origin.arch or ""
    if not (arch.startswith("sm_") and any(execution.weights) and (gpu := evidence.gpu or gpu_for(arch))):
        return None
    launch = evidence.launch if execution.is_launched else None
    threads = evidence.threads or _TYPICAL_THREADS
    filled = replace(evidence, threads=threads).occupancy(evidence.resources.registers or _TYPICAL_REGISTERS)
    if not (filled and filled.blocks):
        return None
    blocks, code = (
        math.prod(launch.grid) if launch else _TYPICAL_BLOCKS,
        code_costs(execution, execution.weights),
    )
    memory, stack = memory_demand(execution, run, launch), evidence.resources.stack or 0
    spilled = _SECTOR_CYCLES * LINE / SECTOR if stack * threads * filled.blocks > _L1_BYTES else 0
    return Demand(
        gpu, blocks, -(-threads // WARP), filled.blocks, code, memory, run.block_skew, run.grid_skew, spilled
    )


def code_costs(execution: Execution, weights: Sequence[float]) -> Costs:
    """If a warp ran each line that often."""
    return Costs(*(np.array(weights) @ _line_costs(execution)).tolist())


@while_alive
def _line_costs(execution: Execution) -> Any:
    return costs_of(execution.lines, execution.weights, pipes_of(execution.evidence.origin.arch or ""))


def memory_demand(
    execution: Execution, run: Run, launch: Launch | None, instead: Mapping[Site, Traffic] | None = None
) -> Memory:
    """The demand on the memory units, with other traffic at some sites if that is given."""
    gpu, sums = execution.evidence.gpu, defaultdict[str, float](float)
    if not (launch and gpu and execution.arrays):
        return _without_arrays(execution, {**run.traffic, **(instead or {})})
    moved = defaultdict[tuple[Region | None, bool], float](float)  # bytes, by array and direction
    hottest = defaultdict[Region | None, float](float)
    for site, traffic in {**run.traffic, **_assumed_traffic(execution, run), **(instead or {})}.items():
        region = run.costliest[site].region if site in run.costliest else None
        space = region.space if region else site.space
        if space == "shared":
            sums["shared"] += _shared_passes(site, traffic)
        elif space == "const":
            sums["constant"] += _CONSTANT_CYCLES[_spread(run.costliest.get(site)) > _CONSTANT_CACHE] * (
                traffic.cost - traffic.ideal
            )
        elif space != "local":
            first_touched = max(traffic.new_sectors * SECTOR, traffic.new_bytes)
            moved[region, site.store] += first_touched
            sums["dram"] += first_touched * _random_misses(run.costliest.get(site), site, gpu)
            sums["l1"] += traffic.passes
            if site.is_atomic:
                sums["atomics"] += traffic.cost
                hottest[region] += _turns(site, traffic) * run.hottest.get(region, 0)
            elif site.store:  # L1 writes through
                sums["sectors"] += traffic.cost
                sums["l2"] += _STORE_CYCLES * traffic.lines
            elif traffic.cost:
                is_small = region and 0 < region.size <= _L1_BYTES
                missing = min(1, gpu.multiprocessors / math.prod(launch.grid)) if is_small else 1
                sums["sectors"] += (sectors := missing * first_touched / SECTOR)
                sums["l2"] += sectors * max(
                    _SECTOR_CYCLES, _LONE_SECTOR_CYCLES * traffic.lines / traffic.cost
                )
                sums["misses"] += missing * traffic.misses
    sums["dram"] += _dram_bytes(execution, moved, launch.warps) / launch.warps
    return Memory(**sums, hottest=max(hottest.values(), default=0))


def _assumed_traffic(execution: Execution, run: Run) -> dict[Site, Traffic]:
    """Accesses whose addresses are not known are taken to be coalesced, and to reuse nothing."""
    assumed = {}
    for site in execution.sites:
        visits = run.visits.get(execution.graph.block_of[site.statement])
        if visits and site not in run.traffic and (site in run.unknown or not site.statement.predicate):
            requests, size = visits.warps, visits.lanes * (site.size or 0)
            sectors, lines = (max(requests, size / unit) for unit in (SECTOR, LINE))
            cost = {"shared": lines, "const": requests}.get(site.space, sectors)
            known = Traffic(requests, visits.lanes, cost, cost, lines, lines, requests, sectors)
            assumed[site] = known._replace(new_sectors=sectors, new_bytes=size, misses=requests)
    return assumed


def _without_arrays(execution: Execution, known: Mapping[Site, Traffic]) -> Memory:
    """Data is taken to be new outside loops and in grid-stride loops, and else cached. Known waste comes on top."""
    cached = {
        index
        for loop in execution.loops
        if loop.source not in _grid_stride_loops(execution)
        for index in loop._lines
    }
    requests, streamed, misses = defaultdict[str, float](float), 0.0, 0.0
    for index, (line, weight) in enumerate(zip(execution.lines, execution.weights, strict=True)):
        if weight and (instruction := line.instruction) and instruction.kind in ("global", "shared"):
            requests[instruction.kind] += weight
            if instruction.kind == "global" and index not in cached:
                streamed, misses = streamed + weight * WARP * access_bytes(instruction), misses + weight
    for site, traffic in known.items():
        requests[site.space] += traffic.cost - traffic.ideal
    constant, sectors = _CONSTANT_CYCLES[0] * requests["const"], streamed / SECTOR
    return Memory(
        requests["global"], requests["shared"], constant, _SECTOR_CYCLES * sectors, sectors, streamed, misses
    )


@while_alive
def _grid_stride_loops(execution: Execution) -> set[Source | None]:
    found = set[Source | None]()
    for loop in execution.graph.loops if execution.kernel else ():
        jumps = [block.instructions[-1] for block in loop.latches if block.instructions]
        needed = feeding(
            (name for jump in jumps for name in jump.reads), execution.graph.function.instructions
        )
        if any(Special("%nctaid.x") in statement.operands for statement in needed):
            found.update(map(execution.source_of, jumps))
    return found


def _spread(request: Request | None) -> int:
    addresses = [address for address in (request.addresses if request else ()) if address is not None]
    return max(addresses, default=0) - min(addresses, default=0)


def _random_misses(request: Request | None, site: Site, gpu: Gpu) -> float:
    """The bytes of DRAM for each byte of a site whose lanes are strewn over more than L2 holds."""
    spread = _spread(request)
    return _BURST / SECTOR * (1 + site.store) * (1 - gpu.l2 / spread) if spread > gpu.l2 else 0


def _shared_passes(site: Site, traffic: Traffic) -> float:
    """Shared memory has atomics for 32-bit integers alone. The others try again for each lane that collides."""
    if not (site.is_atomic and traffic.collisions):
        return traffic.cost
    if _is_float(site) or site.size != BANK_WIDTH:
        return traffic.cost + _SWAP_CYCLES * traffic.collisions
    counts_lanes = "add" in site.statement.modifiers and site.statement.operands[-1] == Integer(1)
    return max(traffic.ideal, traffic.cost - traffic.collisions) if counts_lanes else traffic.cost


def _turns(site: Site, traffic: Traffic) -> float:
    """ptxas combines a warp's integer atomics if it can see that they have one address."""
    if _is_float(site):
        return max(traffic.turns, _FLOAT_TURNS * traffic.collisions)
    return traffic.turns if site.indexed_by else traffic.cost


def _is_float(site: Site) -> bool:
    return "f" in site.statement.modifiers[-1]


def _dram_bytes(execution: Execution, moved: Mapping[tuple[Region | None, bool], float], warps: int) -> float:
    """L2 starts empty, and then serves whatever several blocks touch. A module's own tables are small."""
    seen = {region.name for region, _ in moved if region}
    sizes = {array.name: array.size for array in execution.arrays}
    unplaced = sum(sizes[name] for name in sizes.keys() - seen) or max(sizes.values())
    return sum(
        min(each * warps, (region.size or _L1_BYTES) if region else unplaced)
        for (region, _), each in moved.items()
    )
