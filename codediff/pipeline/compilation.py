"""One job, from its front end through the shared tail to any stage."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from codediff.dialects import registry
from codediff.dialects.ptx.dialect import used_by
from codediff.edits.applying import edit_ptx, edit_source, ptx_part, source_part, with_terms
from codediff.edits.base import Edited
from codediff.frontends.base import Frontend
from codediff.frontends.registry import frontend_for
from codediff.gpu import jit
from codediff.ir.ptx.module import parse
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Document, Origin
from codediff.model.errors import Error, unknown
from codediff.model.geometry import Launch, LaunchMapping
from codediff.model.job import Job
from codediff.model.launch import KernelCall, Scalar
from codediff.pipeline import building
from codediff.support import process
from codediff.support.memo import Memo
from codediff.toolchain import ptxas, routes, tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.disassembly import nvdisasm
from codediff.toolchain.tools import Tool

ROUTES = ("numba", "ptxas", "rdc", "nvjitlink", "nvcc", "driver", "driver_link")


class Compilation:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.original: Frontend = job.opened or frontend_for(job)(job)  # before the recipe
        self._builds: dict[bool, Build] = {}
        self._sources = Memo()  # shared with its variations

    def varied(self, **changes: object) -> "Compilation":
        """The same compile of the source, with another route, ptxas or recipe."""
        varied = Compilation(replace(self.job, opened=self.original, **changes))  # type: ignore[arg-type]
        varied._sources = self._sources
        return varied

    @property
    def _edited(self) -> Edited[Frontend]:
        key = source_part(self.job.recipe)
        return self._sources(key, lambda: edit_source(self.original, key))

    @property
    def frontend(self) -> Frontend:
        """The front end, with the recipe's constants and its edits before PTX."""
        return self._edited.code

    @property
    def is_cuda(self) -> bool:
        return "sass" in self.frontend.stages

    @property
    def has_binary(self) -> bool:
        return self.is_cuda and (self.frontend.own_route is not None or "ptx" in self.frontend.stages)

    @property
    def module(self) -> PtxModule:
        """The front end's PTX, before the recipe's edits to that."""
        key = "module", source_part(self.job.recipe)
        return self._sources(key, lambda: with_terms(self.frontend.required_module(), self._edited))

    @property
    def launch(self) -> Launch | None:
        """The launch that the binary gets, which a recipe may have changed."""
        asked = self.job.recipe.launch or self.frontend.launch()
        reshape = self._reshape()
        return reshape.launch(asked) if reshape and asked else asked

    def kernel_call(self) -> KernelCall:
        """The call that the binary gets."""
        call = self.frontend.kernel_call()
        asked, reshape = self.job.recipe.launch or call.launch, self._reshape()
        if reshape is None:
            return replace(call, launch=asked)
        parameters = (*call.parameters, *map(Scalar, reshape.parameters(asked)))
        return replace(call, launch=reshape.launch(asked), parameters=parameters)

    def _reshape(self) -> LaunchMapping | None:
        return edit_ptx(self.module, self.job.recipe).reshape if self.job.recipe.edits else None

    @functools.cached_property
    def route(self) -> str:
        job, own = self.job, self.frontend.own_route
        if job.route is None:
            if job.recipe.nvcc_acf:
                return "nvcc"
            return own if own and not ptx_part(job.recipe) and not job.ptxas else self.ptxas_route
        if job.route != own and job.route not in ROUTES:
            raise unknown("route", job.route, ROUTES)
        if job.route == "numba" != own:
            raise Error(
                f"{self.frontend.name} is no Numba kernel, so it has no route 'numba'.",
                "Try route='nvjitlink'.",
            )
        needs_ptxas = job.recipe.acf or job.ptxas or (ptx_part(job.recipe) and job.route == own)
        if job.route not in routes.WITH_PTXAS and needs_ptxas:
            raise Error(
                f"Route {job.route!r} has a compiler built in, which takes no ACF and cannot be "
                "another ptxas.",
                "Leave route out, or choose 'ptxas' or 'rdc'.",
            )
        return job.route

    @property
    def ptxas_route(self) -> str:
        """The use of ptxas that matches what the front end does itself."""
        return "rdc" if self.module.relocatable else "ptxas"

    @functools.cached_property
    def tool(self) -> Tool | None:
        """The ptxas that this job's route runs, if any."""
        if self.route not in routes.WITH_PTXAS:
            return None
        if self.job.ptxas:
            return tools.find("ptxas", self.job.ptxas)
        if self.job.recipe.acf:
            return ptxas.for_acf(self.job.recipe.acf)
        return None if self.route == "nvcc" else ptxas.default(self.module, self.route == "rdc")

    def build(self, lines: bool = False) -> Build:
        if lines not in self._builds:
            build = self._build(lines)
            self._builds[lines] = replace(build, origin=self._noted(build.origin))
        return self._builds[lines]

    def _noted(self, origin: Origin) -> Origin:
        """With the options that were given, so that two builds of one kernel never have one heading."""
        notes = (*self.frontend.notes, *origin.notes)
        given = (
            f"{name}={value!r}"[:80]
            for name, value in self.job.overrides.items()
            if isinstance(value, int | float | str | tuple | list | dict | set)
            and not any(f"{name}=" in note for note in notes)
        )
        return replace(origin, notes=tuple(dict.fromkeys((*given, *notes))))

    def _build(self, lines: bool) -> Build:
        if self.route == self.frontend.own_route:
            own = self.frontend.own_build(lines)
            return building.as_built_from(own, self.module, self.job.recipe) if self.job.recipe else own
        module = self.frontend.module(lines=True) if lines else self.module
        assert module is not None
        module = with_terms(module, self._edited) if lines else module
        return building.build(module, self.job.recipe, self.route, self.tool, device=self.job.device)

    def check_stage(self, stage: str) -> None:
        if stage not in self.frontend.stages:
            raise Error(
                f"{self.frontend.name} has no {stage} "
                f"stage{f' for {self.frontend.arch}' if self.frontend.arch else ''}.",
                f"Its stages are: {', '.join(self.frontend.stages)}.",
            )

    def document(self, stage: str, cleanup: bool = True) -> Document:
        self.check_stage(stage)
        is_steered = self.job.recipe or self.job.route or self.job.ptxas
        if is_steered and not self.is_cuda:
            raise Error(
                f"ACFs, routes and ptxas's options are for NVIDIA code, and {self.frontend.name} is "
                "not built as that here.",
                "Leave them out, or give them to the other side alone, as in acf_1=.",
            )
        if stage == "ptx":
            code = self._ptx()
        elif stage == "sass" and (self.has_binary or is_steered):
            code = self._sass(annotated=not cleanup)
        else:
            code = self.frontend.emit(stage)
        if (mapping := self._edited.mapping) and (asked := self.job.recipe.launch or self.frontend.launch()):
            code = replace(code, work=mapping.work(asked.block))
        if self.frontend.shows_all_functions:
            code = replace(code, entry=None)
        return registry.read(
            replace(code, origin=self._noted(code.origin), locate=self.frontend.locate), cleanup
        )

    def _ptx(self) -> Code:
        module, with_lines = self.module, self._module_with_lines()
        if self.route == "nvcc" and module.source:
            with_lines = None
        module = building.final_ptx(module, self.job.recipe, self.route)
        origin = Origin(module.arch, self.route, self.frontend.ptx_tool, building.notes(self.job.recipe))
        lender = with_lines.text if with_lines else None
        return Code(module.text, "ptx", self.frontend.name, origin, module.entry, lender)

    def _module_with_lines(self) -> PtxModule | None:
        try:
            with_lines = self.frontend.module(lines=True) if self.frontend.has_line_build else None
        except Error:  # the code can be shown without its lines
            return None
        return with_lines if with_lines and with_lines.text != self.module.text else None

    def _sass(self, annotated: bool) -> Code:
        """The disassembly of the real binary. A build with line information stands in only if its code is equal."""
        if self.route == "driver":
            raise Error(
                f"There is no SASS to show: {jit.NO_BINARY}.", "Use %cuda_stats, or route='driver_link'."
            )
        build, with_lines = process.in_parallel(self.build, lambda: self._disassembly_with_lines(annotated))
        assert build.cubin is not None
        cubin = Cubin(build.cubin)
        if with_lines and Cubin(with_lines[0]).code_digest() == cubin.code_digest():
            text, lender = with_lines[1], None
        else:
            text, lender = nvdisasm.disassemble(build.cubin, annotated), with_lines[1] if with_lines else None
        unused = self._unused_variables() if cubin.resources(build.entry).constant else frozenset()
        code = Code(text, "sass", self.frontend.name, build.origin, build.entry, lender)
        return replace(code, cubin=build.cubin, unused=unused)

    def _unused_variables(self) -> frozenset[str]:
        """A cubin has the constants of all its kernels, and its code does not tell which an index may reach."""
        if "ptx" not in self.frontend.stages or self.module.links:
            return frozenset()
        module = parse(self.module.text)
        return frozenset(module.variables).difference(used_by(module, self.module.entry))

    def _disassembly_with_lines(self, annotated: bool) -> tuple[bytes, str] | None:
        if not self.frontend.has_line_build:
            return None
        try:
            cubin = self.build(lines=True).cubin
            return (cubin, nvdisasm.disassemble(cubin, annotated)) if cubin else None
        except Error:  # the real build reports whatever matters
            return None


def on_equal_terms(sides: Sequence[Compilation]) -> list[Compilation]:
    """If one side needs ptxas, send the others through the same one, so that only the recipes differ."""
    buildable = [side for side in sides if "ptx" in side.frontend.stages]
    steered = [
        side for side in buildable if (side.job.recipe or side.job.ptxas) and side.route in ("ptxas", "rdc")
    ]
    if not steered:
        return list(sides)
    by_need = sorted((side for side in steered if side.job.recipe), key=lambda side: not side.job.recipe.acf)
    shared = by_need[0].tool.path if by_need and by_need[0].tool else None

    def equalised(side: Compilation) -> Compilation:
        if side not in buildable or side.job.route not in (None, "ptxas", "rdc"):
            return side
        own_choice = side.job.ptxas or side.job.recipe.acf
        return side.varied(
            route=side.job.route or side.ptxas_route, ptxas=side.job.ptxas if own_choice else shared
        )

    return [equalised(side) for side in sides]
