"""Follows sampled warps through a kernel. Long loops are left early, and their first trips stand for the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.occupancy import WARP
from codediff.analysis.warps.memory import Memory, Region
from codediff.analysis.warps.paths import Evaluator, Missing, Path
from codediff.analysis.warps.requests import FIRST_TOUCHES, Request, Requests, Traffic
from codediff.analysis.warps.sample import Sample, by_warp
from codediff.analysis.warps.sites import Site, feeding, sites_of
from codediff.analysis.warps.trips import Gaps, estimated_trips_left, exit_tests, float_tests, trips_left
from codediff.ir import cfg
from codediff.ir.ptx.arithmetic import number
from codediff.ir.ptx.flow import Block, Loop, graph_of
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Register
from codediff.ir.ptx.statements import Statement

_STEPS = 10_000  # instructions, after which every loop is left as soon as its pace is known
_INNER_TRIPS, _OUTER_TRIPS, _UNEVEN_TRIPS, _FEWEST_TRIPS = 16, 4, 32, 3
GUESSED_TRIPS = 4  # of a loop that ends on a value that is not known

# A column for each warp: a site's `Traffic`, a block's `Visits`, or a loop's `Trips`.
_Tally = dict[Site | Block | Loop, Any]


class Visits(NamedTuple):
    warps: float
    lanes: float  # summed over the visits
    packed: float  # the warps that would do, if a block's lanes at work were neighbours


class Trips(NamedTuple):
    made: float
    entries: float


@dataclass
class Run:
    """Counts are for the average warp. What no sampled warp reached has none."""

    traffic: dict[Site, Traffic] = field(default_factory=dict)
    visits: dict[Block, Visits] = field(default_factory=dict)
    trips: dict[Loop, Trips] = field(default_factory=dict)
    costliest: dict[Site, Request] = field(default_factory=dict)
    hottest: dict[Region | None, float] = field(default_factory=dict)  # see `Requests.hottest_shares`
    unknown: set[Site | Loop] = field(default_factory=set)  # whose addresses or trips nothing tells
    undecided: set[Block] = field(default_factory=set)  # whose branch was taken both ways
    # Instructions, over the average warp's: of a block's busiest warp on average, and of the busiest of all.
    block_skew: float = 1
    grid_skew: float = 1


def run(
    function: Function, sites: Sequence[Site], sample: Sample, memory: Memory, rare: Collection[Statement]
) -> Run:
    """A branch that cannot be decided goes both ways, unless one of them starts with a `rare` statement."""
    runner = _Runner(function, sites, sample, memory, rare)
    with np.errstate(all="ignore"):
        tally = runner.through(None)
    result, work = runner.result, np.zeros(len(sample.shares))
    for key, columns in tally.items():
        means = (columns @ sample.shares).tolist()
        if isinstance(key, Site):
            result.traffic[key] = Traffic(*means)
        elif isinstance(key, cfg.Loop):
            result.trips[key] = Trips(*means)
        else:
            result.visits[key] = Visits(*means)
            work += len(key.instructions) * columns[0]
    if mean := work @ sample.shares:
        busiest = work.reshape(sample.blocks[-1] + 1, -1).max(axis=1)[sample.blocks]
        result.block_skew = float(busiest @ sample.shares / mean)
        # A few trips make a poor sample of a single block, so only the first may stand far out.
        result.grid_skew = max(float(busiest[0] / mean), min(float(work.max() / mean), 2 * result.block_skew))
    result.costliest, result.hottest = runner.requests.costliest, runner.requests.hottest_shares()
    return result


class _Runner:
    def __init__(
        self,
        function: Function,
        sites: Sequence[Site],
        sample: Sample,
        memory: Memory,
        rare: Collection[Statement],
    ) -> None:
        graph, self.result, self.requests = graph_of(function), Run(), Requests(sample)
        self._memory, self._rare, self._evaluator = memory, rare, Evaluator(sample, memory)
        self._sites, wanted = defaultdict(list), list[str]()
        for site in sites:
            self._sites[site.statement].append(site)
            operands = (site.address and site.address.base, site.only_if, site.statement.predicate)
            wanted += (operand.name for operand in operands if isinstance(operand, Register))
        wanted += (name for s in function.instructions if s.effects & {"jumps", "ends"} for name in s.reads)
        self._needed, self._shared_writes = feeding(wanted, function.instructions), set[Statement]()
        if any(site.space == "shared" and site.statement in self._needed for site in sites):
            stores = (
                site for site in sites_of(function) if site.store and site.space in ("shared", "generic")
            )
            self._shared_writes = {site.statement for site in stores}
            wanted += (name for statement in self._shared_writes for name in statement.reads)
            self._needed = feeding(wanted, function.instructions)
        self._parts: dict[Loop | None, list[Block]] = defaultdict(list)  # a header stands for its inner loop
        for block in graph.order:
            self._parts[block.loop].append(block)
            if block.loop and block is block.loop.header:
                self._parts[block.loop.parent].append(block)
        self._tests = {loop: exit_tests(loop) for loop in graph.loops}
        self._watched = {loop: tests or float_tests(loop) for loop, tests in self._tests.items()}
        self._waiting = {graph.order[0]: Path(sample.exists, {})}
        self._gaps: Gaps = dict.fromkeys(test for tests in self._watched.values() for test in tests)
        self._cfg, self._doubtful = graph.cfg, set[Block]()  # the blocks behind an undecided branch
        self._steps, self._blocks = 0, sample.blocks[-1] + 1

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
        tallies, paths = [tally], set[bytes]()  # the counts after each trip; and the ways that the trips took
        while path := self._waiting.get(loop.header):
            trips, lanes = len(history), by_warp(path.lanes)
            left = trips_left(history, path.lanes) if trips >= _FEWEST_TRIPS and self._tests[loop] else None
            if self._has_seen_enough(loop, trips, left, len(paths) > 1):
                self._leave(loop, self._waiting.pop(loop.header))
                if left is None and trips >= _FEWEST_TRIPS and not self._tests[loop]:
                    left = estimated_trips_left(history, path.lanes)
                if left is None:
                    self.result.unknown.add(loop)
                    left = lanes * self._guessed_trips_left(loop, trips)
                return _extrapolated(loop, tally, tallies[trips // 2], left)
            is_here = lanes.any(axis=1)
            tally = dict(tally)
            _add(tally, {loop: np.array([is_here, is_here & (trips == 0)], float)})
            _add(tally, trip := self.through(loop))
            paths.add(b"".join(trip[block][0].tobytes() for block in loop.own if block in trip))
            tallies.append(tally)
            history.append({test: self._gaps[test] for test in self._watched[loop]})
        return tally

    def _has_seen_enough(self, loop: Loop, trips: int, left: Any, trips_differ: bool) -> bool:
        if self._steps > _STEPS:
            is_hurried = self._steps > 3 * _STEPS and (loop.inner or not self._tests[loop])
            return trips >= (1 if is_hurried else _FEWEST_TRIPS)
        if self._has_undecided_exit(loop):
            return trips >= 2
        if left is None:
            return trips >= _UNEVEN_TRIPS
        return (
            trips >= (_OUTER_TRIPS if loop.inner and not trips_differ else _INNER_TRIPS)
            and left.max() > _OUTER_TRIPS
        )

    def _has_undecided_exit(self, loop: Loop) -> bool:
        undecided = self.result.undecided.intersection(loop.own)
        return any(not loop.blocks.issuperset(block.successors) for block in undecided)

    def _guessed_trips_left(self, loop: Loop, trips: int) -> int:
        """The guess must not depend on how far a loop was followed, or a leaner build would seem to run longer."""
        if _retries_an_atomic(loop):
            return 0
        if trips < GUESSED_TRIPS and self._has_undecided_exit(loop):
            return GUESSED_TRIPS - trips
        return _UNEVEN_TRIPS - trips if trips < _UNEVEN_TRIPS else trips

    def _leave(self, loop: Loop, path: Path) -> None:
        if any(not self._shared_writes.isdisjoint(block.instructions) for block in loop.blocks):
            self._memory.shared.clear()
        for name in (name for block in loop.blocks for s in block.instructions for name in s.writes):
            if path.registers.get(name) is not Missing.UNKNOWN:
                path.registers[name] = Missing.SKIPPED
        for target in {after for block in loop.blocks for after in block.successors} - loop.blocks:
            self._send(target, Path(path.lanes, dict(path.registers)))

    def _block(self, block: Block, path: Path, tally: _Tally) -> None:
        at_work = by_warp(path.lanes).sum(axis=1)
        by_block = at_work.reshape(self._blocks, -1)
        needed = -(-by_block.sum(axis=1) // WARP) / np.maximum(1, (by_block > 0).sum(axis=1))
        packed = ((by_block > 0) * needed[:, None]).ravel()
        tally[block] = np.array([at_work > 0, at_work, packed])
        for statement in block.instructions:
            for site in self._sites.get(statement, ()):
                self._request(site, path, tally)
            if statement in self._shared_writes:
                self._steps += 4
                self._evaluator.store_to_shared(statement, path, is_sure=block not in self._doubtful)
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
            if len(ways) > 1 and block not in self.result.undecided:
                self.result.undecided.add(block)
                if self._shared_writes:
                    self._doubtful.update(self._cfg.reached_from(block.successors, self._cfg.ipdom[block]))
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
        kind = test.modifiers[-1]
        return number(a, kind) - number(b, kind) if kind[0] == "f" else number(a - b, "s" + kind[1:])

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
        self._steps += 8
        tally[site] = self.requests.count(site, region, by_warp(addresses % 2**60).astype(np.int64), active)


def _extrapolated(loop: Loop, tally: _Tally, halfway: _Tally, left: Any) -> _Tally:
    """The counts of a whole loop, from those of its first trips and the trips that each lane has left."""
    (made, entries), lanes = tally[loop], tally[loop.header][1]
    more, more_lanes = left.max(axis=1), left.sum(axis=1)
    factor, lane_factor = 1 + more / np.maximum(made, 1), 1 + more_lanes / np.maximum(lanes, 1)
    later_trips = np.maximum(made - (halfway[loop][0] if halfway else 0), 1)
    whole = {key: columns * factor for key, columns in tally.items()}
    for key, columns in tally.items():
        if not isinstance(key, cfg.Loop):
            whole[key][1] = columns[1] * lane_factor
        if isinstance(key, Site):  # the first trips find the cache empty, so only the later ones set the pace
            later = (columns - halfway.get(key, 0))[FIRST_TOUCHES]
            whole[key][FIRST_TOUCHES] = columns[FIRST_TOUCHES] + later * more / later_trips
    whole[loop][1] = entries
    return whole


def _retries_an_atomic(loop: Loop) -> bool:
    return any(s.opcode == "atom" and "cas" in s.modifiers for block in loop.own for s in block.instructions)


def _add(tally: _Tally, more: _Tally) -> None:
    for key, columns in more.items():
        tally[key] = tally.get(key, 0) + columns
