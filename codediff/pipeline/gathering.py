"""Gathers what statistics and findings need."""

import functools
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from codediff.analysis.evidence import Evidence
from codediff.analysis.execution import Execution
from codediff.analysis.findings.arithmetic import overhead
from codediff.analysis.gpus import gpu_for
from codediff.analysis.occupancy import MAX_REGISTERS
from codediff.dialects.registry import dialect, read
from codediff.edits.ptx_rewriting import uncapped
from codediff.ir import ptx
from codediff.model.binary import Build, Resources
from codediff.model.code import Code, Document
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.pipeline import remedies
from codediff.pipeline.arguments import arguments_of, is_cooperative
from codediff.pipeline.compilation import Compilation
from codediff.support import process
from codediff.toolchain import ptxas
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.disassembly import nvdisasm

_MACHINE_STAGES = ("sass", "gcn", "native")
_SURE_GAIN = 1.7  # PTX has more bookkeeping than SASS will, so it must promise more
_RELOCATABLE_ROUTES = ("rdc", "nvjitlink", "driver_link")

log = logging.getLogger("codediff")


def machine_stage(compilation: Compilation) -> str | None:
    return next((stage for stage in _MACHINE_STAGES if stage in compilation.frontend.stages), None)


def brief(compilation: Compilation, machine: Document | None, build: Build | None = None) -> Evidence:
    """What is known without more work than a build: enough for the figures above a diff."""
    frontend = compilation.frontend
    launch = compilation.launch
    evidence = Evidence(
        frontend.name,
        machine.code.origin if machine else compilation.build().origin,
        machine=machine,
        threads=compilation.job.threads or (launch.threads if launch else None),
        launch=launch,
        frontend=frontend.id,
    )
    stated = dialect(machine.code.language).figures(machine.code, machine.lines) if machine else {}
    stated |= frontend.figures()
    evidence = replace(evidence, carveout=stated.pop("carveout", None), stated=stated)
    if compilation.has_binary:
        build = build or compilation.build()
        bound = Cubin(build.cubin).block_bound(build.entry) if build.cubin else None
        evidence = replace(
            evidence, resources=build.resources, block_bound=bound, threads=evidence.threads or bound
        )
    return evidence


def with_launch(compilation: Compilation, from_binary: Callable[[], Evidence]) -> Evidence:
    """That evidence, and what it takes to predict the launch's memory traffic. Their compiles run side by side."""
    if not (compilation.launch and "ptx" in compilation.frontend.stages):
        return from_binary()
    arguments, evidence, document = process.in_parallel(
        lambda: arguments_of(compilation), from_binary, lambda: compilation.document("ptx")
    )
    return _with_context(compilation, replace(evidence, ptx=document, arguments=arguments))


def for_prediction(compilation: Compilation) -> Evidence:
    """Its code is only counted and never shown, so the one build with line information serves."""
    frontend = compilation.frontend

    def from_binary() -> Evidence:
        build = compilation.build(lines=frontend.has_line_build)
        if not build.cubin:
            return brief(compilation, None, build)
        text = nvdisasm.disassemble(build.cubin)
        code = Code(text, "sass", frontend.name, build.origin, build.entry, locate=frontend.locate)
        return brief(compilation, read(code), build)

    return with_launch(compilation, from_binary)


def _edited(compilation: Compilation, names: Sequence[str]) -> Evidence | None:
    try:
        return for_prediction(remedies.with_edits(compilation, names))
    except Error as error:
        log.debug("The edits %s do not build: %s", names, error.cause)
        return None


def full(compilation: Compilation, with_pressure: bool = True) -> Evidence:
    stage = machine_stage(compilation)
    if stage is None:
        stages = ", ".join(compilation.frontend.stages)
        raise Error(
            f"{compilation.frontend.name} has no machine code here, so no statistics.",
            f"Its stages are: {stages}.",
        )
    if not compilation.has_binary:
        return _with_context(compilation, brief(compilation, compilation.document(stage)))
    cubin, entry = (build := compilation.build()).cubin, build.entry
    machine, live, from_ptx = process.in_parallel(
        lambda: _disassembly(compilation, stage) if cubin else None,
        lambda: _live_registers(cubin, entry) if cubin and with_pressure else {},
        lambda: _from_ptx(compilation) if "ptx" in compilation.frontend.stages else {},
    )
    if isinstance(machine, Error):
        evidence = brief(compilation, None)
        notes = (*evidence.origin.notes, f"instructions not counted: {machine.cause} {machine.fix}")
        evidence = replace(evidence, origin=replace(evidence.origin, notes=notes))
    else:
        evidence = brief(compilation, machine)
    evidence = _with_context(compilation, replace(evidence, live=live, **from_ptx))
    if build.resources.spills and evidence.ptx and (evidence.cap or evidence.block_bound):
        return replace(evidence, uncapped=_uncapped(compilation))
    return evidence


def _from_ptx(compilation: Compilation) -> dict[str, Any]:
    """The parts of the evidence that need no disassembly."""
    frontend, document = compilation.frontend, compilation.document("ptx")
    found: dict[str, Any] = {
        "ptx": document,
        "data_types": frontend.data_types(),
        "wide_values": frontend.wide_values,
        "arguments": arguments_of(compilation),
        "is_remapped": compilation.launch != (compilation.job.recipe.launch or frontend.launch()),
        "is_cooperative": is_cooperative(compilation),
        "offered": functools.partial(remedies.offered, compilation),
        "inexact_setting": functools.partial(remedies.inexact_setting, compilation),
        "edited": functools.cache(functools.partial(_edited, compilation)),
        "cap": register_cap(compilation),
        "whole": _as_whole_program(compilation),
    }
    # PTX mostly tells whether a second build will be asked for, so it is made while nvdisasm runs.
    if frontend.id == "numba_cuda":
        early = _with_context(compilation, replace(brief(compilation, None), machine=document, **found))
        if edits := overhead.promising_edits(Execution(early), _SURE_GAIN):
            early.edited(tuple(edits))
    return found


def _with_context(compilation: Compilation, evidence: Evidence) -> Evidence:
    """The block, the GPU, and a Triton kernel's first stage."""
    arch, launch = evidence.origin.arch or "", evidence.launch
    block = compilation.job.block or (launch.block if launch else None)
    if launch and block and block != launch.block:  # the option `block=` asks about another launch
        launch = replace(launch, block=block)
    has_grid = (
        evidence.frontend != "triton" or compilation.job.call.config is not None
    )  # it has a block without one
    has_ttir = "ttir" in compilation.frontend.stages
    return replace(
        evidence,
        launch=launch,
        block=block,
        with_lines=functools.partial(_cubin_with_lines, compilation),
        gpu=gpu_for(arch) if arch.startswith("sm_") and has_grid else None,
        ttir=compilation.document("ttir") if has_ttir else None,
    )


def _cubin_with_lines(compilation: Compilation) -> bytes | None:
    """PTX that has no source can be assembled with line information too."""
    recipe = compilation.job.recipe
    try:
        if compilation.frontend.has_line_build:
            return compilation.build(lines=True).cubin
        marked = replace(recipe, ptxas_options=(*recipe.ptxas_options, "-lineinfo"))
        own, other = compilation.build().cubin, compilation.varied(recipe=marked).build().cubin
        return other if own and other and Cubin(own).code_digest() == Cubin(other).code_digest() else None
    except Error as error:  # loops are then taken to make a usual number of trips
        log.debug("There is no build with line information: %s", error.cause)
        return None


def register_cap(compilation: Compilation) -> int | None:
    module, recipe = compilation.module, compilation.job.recipe
    flag = re.findall(r"maxrregcount[= ](\d+)", " ".join((*module.flags, *recipe.ptxas_options)))
    directive = ptx.directive(module.text, module.entry, "maxnreg")
    return recipe.value_of("max_registers") or (
        int(flag[-1]) if flag else directive[0] if directive else None
    )


def _disassembly(compilation: Compilation, stage: str) -> Document | Error:
    try:
        return compilation.document(stage)
    except nvdisasm.DroppedTarget as error:  # ptxas's figures stand without it
        return error


def _live_registers(cubin: bytes, entry: str) -> dict[int, int]:
    try:
        return nvdisasm.live_registers(cubin, entry)
    except Error as error:  # nvdisasm gives up on some control flow, and the other figures stand without it
        log.debug("There are no live registers: %s", error.cause)
        return {}


def _uncapped(compilation: Compilation) -> Resources | None:
    """Under a cap, ptxas may spill though the cap is what it would take unasked. So this finds a cap that is enough."""

    def built(*options: str) -> Resources:
        return ptxas.assemble(
            module, Recipe(ptxas_options=options), tool, relocatable=module.relocatable
        ).resources

    try:
        module = uncapped(compilation.module)
        tool = compilation.tool or ptxas.default(module, module.relocatable)
        free = built()
        caps = range(free.registers or 0, MAX_REGISTERS, 8) if not free.spills else ()
        enough = next((cap for cap in caps if not built(f"--maxrregcount={cap}").spills), free.registers)
    except Error as error:
        log.debug("The kernel does not build without its cap: %s", error.cause)
        return None
    return replace(free, registers=enough)


def _as_whole_program(compilation: Compilation) -> Resources | None:
    module, route = compilation.module, compilation.route
    separate = route in _RELOCATABLE_ROUTES or (
        route == compilation.frontend.own_route and module.relocatable
    )
    if not separate or ptx.is_debug(module.text):
        return None
    try:
        build = compilation.varied(route="ptxas").build()
    except Error as error:
        log.debug("The kernel does not build as a whole program: %s", error.cause)
        return None
    return build.resources if build.origin.route == "ptxas" else None
