"""Follows sampled warps through a kernel. Long loops are left early, and their first trips stand for the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.occupancy import WARP
from codediff.analysis.warps import traffic
from codediff.analysis.warps.memory import Memory, Region
from codediff.analysis.warps.paths import Evaluator, Missing, Path
from codediff.analysis.warps.sample import Sample, by_warp
from codediff.analysis.warps.sites import Site, feeding
from codediff.analysis.warps.trips import Gaps, exit_tests, trips_left
from codediff.ir.ptx.arithmetic import number
from codediff.ir.ptx.flow import Block, Loop, graph_of
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Register
from codediff.ir.ptx.statements import Statement

_STEPS = 10_000  # instructions, after which every loop is left as soon as its pace is known
_INNER_TRIPS, _OUTER_TRIPS, _UNEVEN_TRIPS, _FEWEST_TRIPS = 16, 4, 32, 3

# A column for each warp: a site's requests, cost and ideal cost; a loop's trips and entries.
_Tally = dict[Site | Loop, Any]


class Request(NamedTuple):
    region: Region | None
    addresses: tuple[int | None, ...]  # by lane
    cost: int


@dataclass
class Run:
    """Counts are for the average warp."""

    counts: dict[Site | Loop, Any] = field(default_factory=dict)
    costliest: dict[Site, Request] = field(default_factory=dict)
    unknown: set[Site | Loop] = field(default_factory=set)  # whose addresses or trips nothing tells


def run(
    function: Function, sites: Sequence[Site], sample: Sample, memory: Memory, rare: Collection[Statement]
) -> Run:
    """A branch that cannot be decided goes both ways, unless one of them starts with a `rare` statement."""
    runner = _Runner(function, sites, sample, memory, rare)
    with np.errstate(all="ignore"):
        tally = runner.through(None)
    runner.result.counts = {key: columns.mean(axis=-1) for key, columns in tally.items()}
    return runner.result


class _Runner:
    def __init__(
        self,
        function: Function,
        sites: Sequence[Site],
        sample: Sample,
        memory: Memory,
        rare: Collection[Statement],
    ) -> None:
        graph, self.result = graph_of(function), Run()
        self._memory, self._rare, self._evaluator = memory, rare, Evaluator(sample, memory)
        self._sites, wanted = defaultdict(list), list[str]()
        for site in sites:
            self._sites[site.statement].append(site)
            operands = (site.address and site.address.base, site.only_if, site.statement.predicate)
            wanted += (operand.name for operand in operands if isinstance(operand, Register))
        wanted += (name for s in function.instructions if s.effects & {"jumps", "ends"} for name in s.reads)
        self._needed = feeding(wanted, function.instructions)
        self._parts: dict[Loop | None, list[Block]] = defaultdict(list)  # a header stands for its inner loop
        for block in graph.order:
            self._parts[block.loop].append(block)
            if block.loop and block is block.loop.header:
                self._parts[block.loop.parent].append(block)
        self._tests = {loop: exit_tests(loop) for loop in graph.loops}
        self._waiting = {graph.order[0]: Path(sample.exists, {})}
        self._gaps: Gaps = dict.fromkeys(test for tests in self._tests.values() for test in tests)
        self._steps, self._undecided = 0, set[Block]()

    def through(self, loop: Loop | None) -> _Tally:
        """One trip of a loop, or the whole function."""
        tally: _Tally = {}
        for block in self._parts[loop]:
            if block in self._waiting and block.loop is loop:
                self._block(block, self._waiting.pop(block), tally)
            elif block in self._waiting and block.loop:
                _add(tally, self._loop(block.loop))
        return tally

    def _loop(self, loop: Loop) -> _Tally:
        tally: _Tally = {}
        history: list[Gaps] = []
        while path := self._waiting.get(loop.header):
            trips = len(history)
            left = trips_left(history, path.lanes) if trips >= _FEWEST_TRIPS else None
            if self._has_seen_enough(loop, trips, left):
                self._leave(loop, self._waiting.pop(loop.header))
                if left is None:
                    self.result.unknown.add(loop)
                    return tally
                made, entries = tally[loop]
                share = np.where(made > 0, 1 + left / made, 1)
                scaled = {key: columns * share for key, columns in tally.items()}
                return scaled | {loop: np.stack([made * share, entries])}
            is_here = by_warp(path.lanes).any(axis=1)
            _add(tally, {loop: np.stack([is_here, is_here & (trips == 0)]).astype(float)})
            _add(tally, self.through(loop))
            history.append({test: self._gaps[test] for test in self._tests[loop]})
        return tally

    def _has_seen_enough(self, loop: Loop, trips: int, left: Any) -> bool:
        if self._steps > _STEPS:
            return trips >= (1 if self._steps > 2 * _STEPS else _FEWEST_TRIPS)
        if any(
            block in self._undecided and not loop.blocks.issuperset(block.successors) for block in loop.own
        ):
            return trips >= 2
        if left is None:
            return trips >= _UNEVEN_TRIPS
        return trips >= (_OUTER_TRIPS if loop.inner else _INNER_TRIPS) and left.max() > _OUTER_TRIPS

    def _leave(self, loop: Loop, path: Path) -> None:
        for name in (name for block in loop.blocks for s in block.instructions for name in s.writes):
            if path.registers.get(name) is not Missing.UNKNOWN:
                path.registers[name] = Missing.SKIPPED
        for target in {after for block in loop.blocks for after in block.successors} - loop.blocks:
            self._send(target, Path(path.lanes, dict(path.registers)))

    def _block(self, block: Block, path: Path, tally: _Tally) -> None:
        for statement in block.instructions:
            for site in self._sites.get(statement, ()):
                self._request(site, path, tally)
            if statement in self._gaps:
                self._gaps[statement] = self._gap(statement, path)
            if statement in self._needed:
                self._steps += 1
                self._evaluator.execute(statement, path)
            if statement.opcode == "call" and statement not in self._rare:
                self._memory.forget_contents()
        last = block.instructions[-1] if block.instructions else None
        jumps = last and last.effects & {"jumps", "ends"} and last.predicate
        leaving = self._evaluator.running(last, path) if last and jumps else None
        if leaving is None or isinstance(leaving, Missing):
            usual = [b for b in block.successors if not b.instructions or b.instructions[0] not in self._rare]
            ways = [(after, path.lanes) for after in usual or block.successors]
            if len(block.successors) > 1:
                self._undecided.add(block)
        else:
            ways = [(after, leaving) for after in block.successors if after is not block.following]
            ways += [(block.following, path.lanes & ~leaving)] if block.following else []
            ways += [(block.taken, leaving)] if block.taken and block.taken is block.following else []
        ways = [(after, lanes) for after, lanes in ways if lanes.any()]
        for after, lanes in ways:
            self._send(after, Path(lanes, dict(path.registers) if len(ways) > 1 else path.registers))

    def _send(self, block: Block, path: Path) -> None:
        if (earlier := self._waiting.setdefault(block, path)) is not path:
            self._steps += len(path.registers) // 8
            earlier.join(path)

    def _gap(self, test: Statement, path: Path) -> Any:
        a, b = (self._evaluator.value(operand, path) for operand in test.operands[1:3])
        if isinstance(a, Missing) or isinstance(b, Missing):
            return None
        return number(a - b, "s" + test.modifiers[-1][1:])

    def _request(self, site: Site, path: Path, tally: _Tally) -> None:
        lanes = self._evaluator.running(site.statement, path)
        lanes = path.lanes if isinstance(lanes, Missing) else lanes
        if site.only_if and not isinstance(size := self._evaluator.value(site.only_if, path), Missing):
            lanes = lanes & (size != 0)
        active = by_warp(lanes) & (np.arange(WARP) < site.lanes)
        if not active.any():
            return
        addresses = self._evaluator.value(site.address, path) if site.address else Missing.UNKNOWN
        if isinstance(addresses, Missing) or site.size is None:
            if addresses is not Missing.SKIPPED:
                self.result.unknown.add(site)
                if site.store and site.space != "shared":
                    self._memory.forget_contents()
            return
        region = self._memory.region_at(site.space, int(addresses[active.argmax()]))
        if region and site.store:
            region.read = None
        rows, self._steps = by_warp(addresses % 2**60).astype(np.int64), self._steps + 8
        if (region.space if region else site.space) == "shared":
            cost, ideal = traffic.passes(rows, active, site.size, site.store, site.is_atomic)
        else:
            cost, ideal = traffic.sectors(rows, active, site.size)
        _add(tally, {site: np.stack([active.any(axis=1), cost, ideal]).astype(float)})
        worst, known = int(cost.argmax()), self.result.costliest.get(site)
        if known is None or cost[worst] > known.cost:
            by_lane = tuple(
                int(at) if is_on else None for at, is_on in zip(rows[worst], active[worst], strict=True)
            )
            self.result.costliest[site] = Request(region, by_lane, int(cost[worst]))


def _add(tally: _Tally, more: _Tally) -> None:
    for key, columns in more.items():
        tally[key] = tally.get(key, 0) + columns
