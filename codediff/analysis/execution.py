"""What a kernel does when it is launched, as far as its code, its launch and its arguments tell."""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from codediff.analysis.accesses import Access, accesses_of, total
from codediff.analysis.evidence import Evidence
from codediff.analysis.loops import Loop, loops_of
from codediff.analysis.occupancy import MAX_THREADS, WARP
from codediff.analysis.warps import remembering
from codediff.analysis.warps.memory import ArrayArgument
from codediff.analysis.warps.requests import Traffic
from codediff.analysis.warps.running import Run, Trips, Visits
from codediff.analysis.warps.sites import Site, joined, sites_of
from codediff.analysis.warps.traffic import LINE, SECTOR
from codediff.analysis.weights import FollowedLoop, Profile, Reach, Weights, key_of, landmarks, weigh
from codediff.dialects.control_flow import control_flow
from codediff.dialects.sass.flow import access_bytes
from codediff.ir import ptx
from codediff.ir.ptx import flow
from codediff.ir.ptx.module import Function, parse
from codediff.ir.ptx.statements import Statement
from codediff.model.code import Instruction, Line, Source
from codediff.model.geometry import Dim3

_GUESSED_SHARE = 0.25  # of the instructions that a warp runs, from which a loop of unknown length matters


class Execution:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.lines = evidence.machine.lines if evidence.machine else ()
        code = evidence.ptx.code if evidence.ptx else None
        # The kernel's PTX, then that of the functions that it calls.
        self.functions = parse(code.text).reached_functions(code.entry) if code and code.entry else []
        self.is_debug = bool(code and ptx.is_debug(code.text))
        self.kernel: Function | None = self.functions[0] if self.functions else None

    @property
    def is_launched(self) -> bool:
        """Whether its warps could be followed under a whole launch, on a GPU that is known."""
        return bool(self.evidence.launch and self.evidence.gpu and self.run.visits)

    @functools.cached_property
    def language(self) -> str:
        """What its author wrote: numba, triton or cpp; empty for any other."""
        frontend, source = self.evidence.frontend, self.first_source
        is_cpp = frontend == "cuda_cpp" or (source and source.file.endswith((".cu", ".cuh", ".cpp", ".h")))
        return "numba" if "numba" in frontend else "triton" if self.evidence.ttir else "cpp" if is_cpp else ""

    @property
    def is_ufunc(self) -> bool:
        """Numba wrote the kernel and its launch around the user's function."""
        return bool(self.kernel and re.search("__(gufunc|vectorized)_", self.kernel.name))

    @property
    def may_use_shared_memory(self) -> bool:
        """Without a launch, only a declaration tells of dynamic shared memory."""
        text = self.evidence.ptx.code.text if self.evidence.ptx else None
        return bool(self.evidence.shared or text is None or re.search(r"\.extern\s+\.shared", text))

    @property
    def arrays(self) -> list[ArrayArgument]:
        return [each for each in self.evidence.arguments or () if isinstance(each, ArrayArgument)]

    def array_named(self, name: str | None) -> ArrayArgument | None:
        return next((array for array in self.arrays if name and array.name == name), None)

    def sources_in(self, loop: Loop) -> set[Source | None]:
        return {self.lines[index].source for index in loop._lines}

    def source_of(self, statement: Statement) -> Source | None:
        """Its own line or, as in SASS, the last before it: what the optimiser moves often has none."""
        index = self._indices.get(statement)
        return None if index is None else self._ptx_sources[index]

    def is_slow_path(self, statement: Statement) -> bool:
        return self._indices.get(statement) in self._slow_ptx

    @functools.cached_property
    def accesses(self) -> list[Access]:
        """Those in a function that was not inlined have no figures."""
        called = (site for function in self.functions[1:] for site in sites_of(function))
        others = [site for site in called if not self.is_slow_path(site.statement)]
        return accesses_of(self._sites, self.run, self.source_of) + accesses_of(others, Run(), self.source_of)

    def traffic(self, space: str) -> int | None:
        """The whole launch's sectors or passes; None unless every loop and every such access is known."""
        launch = self.evidence.launch
        own = [access for access in self.accesses if access.space in (space, "generic")]
        doubts = [
            key for key in self.run.unknown if not isinstance(key, Site) or key.space in (space, "generic")
        ]
        if doubts or not (launch and self.run.traffic):
            return None
        return round(total(own)[0] * launch.warps)

    def accesses_in(self, run: Run) -> list[Access]:
        return accesses_of(self._sites, run, self.source_of)

    def assumed_traffic(self, run: Run) -> dict[Site, Traffic]:
        """Accesses whose addresses are not known are taken to be coalesced, and to reuse nothing."""
        assumed = {}
        for site in self._sites:
            visits = run.visits.get(self.graph.block_of[site.statement])
            if visits and site not in run.traffic and (site in run.unknown or not site.statement.predicate):
                size = visits.lanes * (site.size or 0)
                sectors, lines = (max(visits.warps, size / unit) for unit in (SECTOR, LINE))
                cost = {"shared": lines, "const": visits.warps}.get(site.space, sectors)
                warps, lanes, _ = visits
                assumed[site] = Traffic(
                    warps, lanes, cost, cost, lines, lines, warps, sectors, sectors, size, warps
                )
        return assumed

    @functools.cached_property
    def graph(self) -> flow.Graph:
        assert self.kernel is not None
        return flow.graph_of(self.kernel)

    @property
    def loops(self) -> list[Loop]:
        return self._weighed.loops

    @property
    def weights(self) -> list[float]:
        """How often a warp runs each line of the machine code."""
        return self._weighed.lines

    @functools.cached_property
    def guessed_loops(self) -> list[Loop]:
        """Those of unknown length that would take much of the run."""
        least = _GUESSED_SHARE * sum(self.weights)
        return [
            loop
            for loop in self.loops
            if loop.trips is None and sum(self.weights[index] for index in loop._lines) > least
        ]

    @functools.cached_property
    def active_lanes(self) -> dict[Source | None, float]:
        """The share of a warp's lanes at work on each line, unless that hangs on a branch that is not decided."""
        sums = defaultdict[Source | None, list[float]](lambda: [0, 0, 0])
        doubtful = {
            way for block in self.run.undecided for way in block.successors if not way.predecessors[1:]
        }
        open_ended = {block.loop for block in self.run.undecided} & self.run.unknown
        for block in self.graph.order if self.run.visits else ():
            if block.dominator in doubtful or block.loop in open_ended:
                doubtful.add(block)
            count, lanes, _ = self.run.visits.get(block, Visits(0, 0, 0))
            for source in map(self.source_of, block.instructions if count else ()):
                sums[source][0] += count
                sums[source][1] += lanes
                sums[source][2] += count * (block in doubtful)
        return {
            source: lanes / count / WARP
            for source, (count, lanes, doubts) in sums.items()
            if doubts < count / 2
        }

    @property
    def mean_active_lanes(self) -> float | None:
        """Over the instructions that a warp runs; None if the lanes of over a quarter are not known."""
        runs, shares = self.executed(lambda instruction: True), self.active_lanes
        known = sum(runs[source] for source in shares)
        if known <= (1 - _GUESSED_SHARE) * runs.total():
            return None
        return sum(runs[source] * share for source, share in shares.items()) / known

    @functools.cached_property
    def _weighed(self) -> Weights:
        machine = self.evidence.machine
        return weigh(machine, self._profile()) if machine else Weights([], [])

    def _profile(self) -> Profile:
        if not (self.run.visits and self.evidence.ptx):
            return Profile()
        listed = {index: loop for loop in loops_of(self.evidence.ptx) for index in loop._lines}
        loops = defaultdict(list)
        for loop in sorted(self.graph.loops, key=lambda loop: loop.header.number):
            first = next(statement for block in loop.own for statement in block.instructions)
            if not self.is_slow_path(first) and (shown := listed.get(self._indices.get(first) or -1)):
                trips = self.run.trips.get(loop, Trips(0, 0))
                reach = self._reach(loop.own, trips.made)
                followed = FollowedLoop(
                    shown,
                    *trips,
                    loop not in self.run.unknown,
                    reach,
                    landmarks(shown, self.evidence.ptx.lines),
                )
                loops[key_of(shown)].append(followed)
        tries = {
            access.source: (access.collisions or 1) if access.space == "shared" else 0
            for access in self.accesses
            if access._site and access._site.is_atomic
            if access.space != "generic" or not self.may_use_shared_memory
        }
        return Profile(loops, self._reach((b for b in self.graph.order if b.loop is None), 1), tries)

    def _reach(self, blocks: Iterable[flow.Block], passes: float) -> Reach:
        visits = defaultdict(list)
        for block in blocks if passes else ():
            for statement in itertools.filterfalse(self.is_slow_path, block.instructions):
                visits[self.source_of(statement)].append(self.run.visits.get(block, Visits(0, 0, 0)).warps)
        return {source: sum(counts) / len(counts) / passes for source, counts in visits.items()}

    def executed(self, counts: Callable[[Instruction], bool]) -> Counter[Source | None]:
        """How many such instructions a warp runs, by source line."""
        found = Counter[Source | None]()
        for line, weight in zip(self.lines, self.weights, strict=True):
            if weight and line.instruction and counts(line.instruction):
                found[line.source] += weight  # type: ignore[assignment]
        return found

    def with_opcode(self, *opcodes: str) -> list[Line]:
        return [line for line in self.lines if line.instruction and line.instruction.opcode in opcodes]

    @property
    def first_source(self) -> Source | None:
        lines = self.lines or (self.evidence.ptx.lines if self.evidence.ptx else ())
        return next((line.source for line in lines if line.instruction and line.source), None)

    @functools.cached_property
    def _sites(self) -> list[Site]:
        if self.kernel is None:
            return []
        widest: dict[object, int] = defaultdict(int)
        for line in self.with_opcode("LDS", "STS"):
            if line.instruction:
                key = line.source, line.instruction.opcode == "STS"
                widest[key] = max(widest[key], access_bytes(line.instruction))
        sites = [site for site in sites_of(self.kernel) if not self.is_slow_path(site.statement)]
        return joined(self.kernel, sites, lambda site: widest[self.source_of(site.statement), site.store])

    @functools.cached_property
    def run(self) -> Run:
        launch, block = self.evidence.launch, self.evidence.block
        return self.follow(launch.grid if launch else None, block) if block else Run()

    def follow(self, grid: Dim3 | None, block: Dim3) -> Run:
        kernel = self.kernel
        if not (kernel and kernel.is_kernel) or math.prod(block) > MAX_THREADS or 0 in (grid or ()):
            return Run()
        rare = frozenset(filter(self.is_slow_path, kernel.instructions)) if self._slow_ptx else frozenset()
        return remembering.run(kernel, self._sites, grid, block, self.evidence.arguments, rare)

    @functools.cached_property
    def _ptx_sources(self) -> list[Source | None]:
        sources: list[Source | None] = []
        for _, lines in itertools.groupby(
            self.evidence.ptx.lines if self.evidence.ptx else (), lambda line: line.function
        ):
            sources += itertools.accumulate((line.source for line in lines), lambda last, own: own or last)
        return sources

    @functools.cached_property
    def _slow_ptx(self) -> frozenset[int]:
        return control_flow(self.evidence.ptx).slow if self.evidence.ptx else frozenset()

    @functools.cached_property
    def _indices(self) -> dict[Statement, int | None]:
        """Each statement's place in the listing of the PTX."""
        lines = self.evidence.ptx.lines if self.evidence.ptx else ()
        by_line = {line.raw_index: index for index, line in enumerate(lines) if line.instruction}
        return {
            statement: by_line.get(function.module.line_of(statement.start))
            for function in self.functions
            for statement in function.instructions
        }
