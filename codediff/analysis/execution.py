"""What a kernel does when it is launched, as far as its code, its launch and its arguments tell."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from codediff.analysis import lanes
from codediff.analysis.accesses import Access, accesses_of, total
from codediff.analysis.evidence import Evidence
from codediff.analysis.loops import Loop
from codediff.analysis.occupancy import MAX_THREADS
from codediff.analysis.origins import origins_of
from codediff.analysis.ptx_listing import PtxListing
from codediff.analysis.warps import remembering
from codediff.analysis.warps.memory import ArrayArgument
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sites import Site, joined, sites_of
from codediff.analysis.weights import Profile, Reach, Weights, lanes_by_line, weigh
from codediff.dialects.sass.flow import access_bytes
from codediff.ir import ptx
from codediff.ir.ptx import flow
from codediff.ir.ptx.module import Function, parse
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
        self._listing = PtxListing(evidence.ptx, self.functions)
        self.source_of, self.is_slow_path = self._listing.source_of, self._listing.is_slow_path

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

    @functools.cached_property
    def accesses(self) -> list[Access]:
        """The kernel's memory accesses. Those in a function that was not inlined have no figures."""
        called = (site for function in self.functions[1:] for site in sites_of(function))
        others = [site for site in called if not self.is_slow_path(site.statement)]
        return accesses_of(self.sites, self.run, self.source_of) + accesses_of(others, Run(), self.source_of)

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
        return accesses_of(self.sites, run, self.source_of)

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
        """The loops of unknown length that would take much of the run."""
        least = _GUESSED_SHARE * sum(self.weights)
        return [
            loop
            for loop in self.loops
            if loop.trips is None and sum(self.weights[index] for index in loop._lines) > least
        ]

    @property
    def is_guess(self) -> bool:
        """Much of the run is in loops or behind branches that the arguments do not decide."""
        return bool(self.guessed_loops) or self.mean_active_lanes is None

    @functools.cached_property
    def active_lanes(self) -> dict[Source | None, float]:
        """As the source has it."""
        return lanes.active_lanes(self.run, self.graph, self._listing) if self.run.visits else {}

    @functools.cached_property
    def machine_lanes(self) -> Reach:
        """The same in the machine code, where ptxas has made predicates of short branches, and loops of some atomics."""
        machine = self.evidence.machine
        return lanes_by_line(machine, self._weighed, self.active_lanes) if machine else {}

    @functools.cached_property
    def packing(self) -> dict[Source | None, float]:
        return lanes.packing(self.run, self._listing)

    @property
    def mean_active_lanes(self) -> float | None:
        """Over the instructions that a warp runs; None if the lanes of over a quarter are not known."""
        runs, shares = self.executed(lambda instruction: True), self.machine_lanes
        known = sum(runs[source] for source in shares)
        if known <= (1 - _GUESSED_SHARE) * runs.total():
            return None
        return sum(runs[source] * share for source, share in shares.items()) / known

    @functools.cached_property
    def _weighed(self) -> Weights:
        machine = self.evidence.machine
        return weigh(machine, self._profile()) if machine else Weights([], [])

    def _profile(self) -> Profile:
        machine, with_lines = self.evidence.machine, self.evidence.with_lines
        if not (self.run.visits and machine and self.kernel):
            return Profile()
        if machine is self.evidence.ptx:
            indices = {self._listing.index_of(statement): statement for statement in self.kernel.instructions}
            origins = {index: statement for index, statement in indices.items() if index is not None}
        else:
            origins = origins_of(machine, cubin, self.kernel) if (cubin := with_lines()) else {}
        tries = {  # other warps get in between about as often as a warp's own lanes do
            access.source: 2 * (access.collisions or 1) - 1 if access.space == "shared" else 0
            for access in self.accesses
            if access._site and access._site.is_atomic
            if access.space != "generic" or not self.may_use_shared_memory
        }
        return Profile(self.run, origins, self.graph.block_of, tries)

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
    def sites(self) -> list[Site]:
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
        rare = frozenset(filter(self.is_slow_path, kernel.instructions))
        return remembering.run(kernel, self.sites, grid, block, self.evidence.arguments, rare)
