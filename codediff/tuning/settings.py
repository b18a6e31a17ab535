"""How to search, and the first state of a search."""

import os
import re
from concurrent.futures import Executor
from dataclasses import dataclass

from codediff.dialects import registry
from codediff.model.binary import PtxModule
from codediff.model.code import Code
from codediff.model.errors import Error, install_extra
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring
from codediff.support.cache import digest
from codediff.toolchain import ptxas, routes, tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.symbols import short_name
from codediff.toolchain.tools import Tool
from codediff.tuning import compileiq
from codediff.tuning.state import Objective, Record, State


@dataclass(frozen=True)
class Settings:
    objective: Objective = "spills"
    seed: int = 0
    specialize: bool = False
    inexact: bool = False
    ready_made: tuple[bytes, ...] = ()
    search_space: str | os.PathLike[str] | None = "ptxas"  # None for documented controls alone
    executor: Executor | None = None
    timeout: float | None = None  # for one compile
    checkpoint: str | os.PathLike[str] | None = None
    measuring: Measuring = Measuring()  # noqa: RUF009 - it is immutable


def candidate_route(compilation: Compilation) -> str:
    route = compilation.job.route
    return route if route in routes.WITH_PTXAS and route else compilation.ptxas_route


def choose_ptxas(compilation: Compilation, settings: Settings) -> tuple[Tool, str | None]:
    """The ptxas for every candidate, and why CompileIQ cannot be used with it, if it cannot."""
    job, module = compilation.job, compilation.module
    usual = ptxas.default(module, candidate_route(compilation) == "rdc")
    if job.ptxas:
        tool = tools.find("ptxas", job.ptxas)
    elif given := job.controls.acf or next(iter(settings.ready_made), None):
        tool = ptxas.for_acf(given)
    elif settings.search_space and compileiq.is_installed():
        fitting = (t for t in tools.installed("ptxas") if t.version[:2] == compileiq.RELEASE)
        tool = next((t for t in fitting if not module.relocatable or ptxas.can_link(t)), usual)
    else:
        tool = usual
    if not settings.search_space:
        return tool, None
    if not compileiq.is_installed():
        return tool, f"CompileIQ is not installed. {install_extra('acf')}"
    is_published = str(settings.search_space) in compileiq.SPACES
    if tool.version < ptxas.FIRST_WITH_ACFS or (is_published and tool.version[:2] != compileiq.RELEASE):
        return tool, f"CompileIQ's search space fits ptxas 13.3, and this is {tool}. {install_extra('acf')}"
    return tool, None


def first_state(compilation: Compilation, settings: Settings, tool: Tool) -> State:
    module, build, frontend = compilation.module, compilation.build(), compilation.frontend
    if build.cubin is None:
        raise Error("Route 'driver' yields no binary to start from.", "Leave route out.")
    identity = Cubin(build.cubin).identity(build.entry)
    baseline = Record(0, compilation.job.controls, "ok", build.resources, identity=identity, build=build)
    launch = frontend.launch()
    return State(
        name=frontend.name,
        objective=settings.objective,
        seed=settings.seed,
        module=module,
        code=code_digest(module),
        interface=frontend.interface(),
        route=candidate_route(compilation),
        ptxas=str(tool),
        baseline=baseline,
        threads=launch.threads if launch else compilation.job.threads,
    )


def code_digest(module: PtxModule) -> str:
    """Equal for two compiles of one kernel, whose symbols and line numbers may differ."""
    lines = registry.read(Code(module.text, "ptx", entry=module.entry)).lines
    text = "\n".join(line.text for line in lines if not line.text.startswith((".target", ".version")))
    return digest(re.sub(rf"(?<=\.entry ){re.escape(short_name(module.entry))}", "", text), module.flags)


def misfit(saved: State, compilation: Compilation) -> Error | None:
    """Why a saved result is not this kernel's, if it is not."""
    module, signature = compilation.module, compilation.frontend.interface().signature
    chosen = compilation.job.ptxas
    if module.arch != saved.module.arch:
        reason = f"it is for {saved.module.arch}, and the kernel is compiled for {module.arch}"
    elif signature != saved.interface.signature:
        reason = f"its argument types are ({', '.join(saved.interface.signature)}), and the call's ({', '.join(signature)})"
    elif code_digest(module) != saved.code:
        reason = "the kernel's code, its options or its compiler have changed since"
    elif saved.ptxas not in map(str, [tools.find("ptxas", chosen)] if chosen else tools.installed("ptxas")):
        reason = f"it was made with {saved.ptxas}, and here there is {tools.find('ptxas', chosen)}"
    else:
        return None
    return Error(
        f"The saved result for {saved.name} no longer fits: {reason}.",
        "Tune the kernel again, into another file.",
    )
