"""What a kernel does when it is launched, as far as its code, its launch and its arguments tell."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable

from codediff.analysis import weights
from codediff.analysis.accesses import Access, accesses_of, total
from codediff.analysis.evidence import Evidence
from codediff.analysis.loops import Loop, loops_of
from codediff.analysis.occupancy import MAX_THREADS
from codediff.analysis.warps import remembering
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sites import Site, joined, sites_of
from codediff.dialects.control_flow import control_flow
from codediff.dialects.sass.flow import access_bytes
from codediff.ir import ptx
from codediff.ir.ptx import flow
from codediff.ir.ptx.module import Function, parse
from codediff.ir.ptx.statements import Statement
from codediff.model.code import Instruction, Line, Source
from codediff.model.geometry import Dim3


class Execution:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.lines = evidence.machine.lines if evidence.machine else ()
        code = evidence.ptx.code if evidence.ptx else None
        # The kernel's PTX, then that of the functions that it calls.
        self.functions = parse(code.text).reached_functions(code.entry) if code and code.entry else []
        self.is_debug = bool(code and ptx.is_debug(code.text))
        self.kernel: Function | None = self.functions[0] if self.functions else None

    def source_of(self, statement: Statement) -> Source | None:
        """Its own line or, as in SASS, the last before it: what the optimiser moves often has none."""
        index = self._index_of(statement)
        return None if index is None else self._ptx_sources[index]

    def is_slow_path(self, statement: Statement) -> bool:
        return self._index_of(statement) in self._slow_ptx

    @functools.cached_property
    def accesses(self) -> list[Access]:
        """Those in a function that was not inlined have no figures."""
        called = (site for function in self.functions[1:] for site in sites_of(function))
        others = [site for site in called if not self.is_slow_path(site.statement)]
        return accesses_of(self._sites, self._run, self.source_of) + accesses_of(
            others, Run(), self.source_of
        )

    def traffic(self, space: str) -> int | None:
        """The whole launch's sectors or passes; None unless every loop and every such access is known."""
        launch = self.evidence.launch
        own = [access for access in self.accesses if access.space in (space, "generic")]
        doubts = [
            key for key in self._run.unknown if isinstance(key, flow.Loop) or key.space in (space, "generic")
        ]
        if doubts or not (launch and self._run.counts):
            return None
        return round(total(own)[0] * launch.warps)

    def accesses_under(self, grid: Dim3, block: Dim3) -> list[Access]:
        return accesses_of(self._sites, self._follow(grid, block), self.source_of)

    @functools.cached_property
    def iterations(self) -> weights.Iterations:
        """Of each of the source's loops, each time that it is entered."""
        if not (self.kernel and self.evidence.ptx):
            return {}
        listed = {index: loop for loop in loops_of(self.evidence.ptx) for index in loop._lines}
        made, entered = Counter[tuple[Source | int, object]](), defaultdict[object, float](float)
        unknown = set()
        for loop in flow.graph_of(self.kernel).loops:
            first = next(statement for block in loop.own for statement in block.instructions)
            if (shown := listed.get(self._index_of(first) or -1)) and loop in self._run.counts:
                trips, entries = self._run.counts[loop]
                key = weights.key_of(shown), loop.parent
                made[key] += trips * shown.unrolled
                entered[key] = max(entered[key], entries)
                if loop in self._run.unknown:
                    unknown.add(key[0])
        return {
            key[0]: float(count / entered[key])
            for key, count in made.most_common()[::-1]
            if key[0] not in unknown
        }

    @functools.cached_property
    def loops(self) -> list[Loop]:
        return weights.with_trips(self.evidence.machine, self.iterations) if self.evidence.machine else []

    @functools.cached_property
    def weights(self) -> list[float]:
        """How often a warp runs each line of the machine code."""
        return weights.weights(self.evidence.machine, self.iterations) if self.evidence.machine else []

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
    def _run(self) -> Run:
        launch, block = self.evidence.launch, self.evidence.block
        return self._follow(launch.grid if launch else None, block) if block else Run()

    def _follow(self, grid: Dim3 | None, block: Dim3) -> Run:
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
    def _indices(self) -> dict[int | None, int]:
        lines = self.evidence.ptx.lines if self.evidence.ptx else ()
        return {line.raw_index: index for index, line in enumerate(lines) if line.instruction}

    def _index_of(self, statement: Statement) -> int | None:
        """Its place in the listing of the PTX."""
        return self._indices.get(self.functions[0].module.line_of(statement.start))
