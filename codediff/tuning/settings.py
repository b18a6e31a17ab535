"""How to search, and the first state of a search."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass

from codediff.model.errors import Error, install_extra
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring
from codediff.toolchain import ptxas, routes, tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.tools import Tool
from codediff.tuning import compileiq
from codediff.tuning.parameters import Parameters
from codediff.tuning.state import Objective, Record, State


@dataclass(frozen=True)
class Settings:
    objective: Objective = "spills"
    seed: int = 0
    specialize: bool = False
    inexact: bool = False
    ready_made: tuple[bytes, ...] = ()
    search_space: str | os.PathLike[str] | None = "ptxas"  # None for no ACFs
    executor: Executor | None = None
    timeout: float | None = None  # for one compile
    checkpoint: str | os.PathLike[str] | None = None
    measuring: Measuring = Measuring()  # noqa: RUF009 - it is immutable
    parameters: Parameters = Parameters()  # noqa: RUF009

    @property
    def tries_inexact_edits(self) -> bool:
        """They change results on purpose, so the user must have said how much is right."""
        how = self.measuring
        has_tolerance = any(given is not None for given in (how.rtol, how.atol, how.reference))
        return self.inexact and has_tolerance and self.objective == "time"


def candidate_route(compilation: Compilation) -> str:
    route = compilation.job.route
    return route if route in routes.WITH_PTXAS and route else compilation.ptxas_route


def choose_ptxas(compilation: Compilation, settings: Settings) -> tuple[Tool, str | None]:
    """The ptxas for every candidate, and why CompileIQ cannot be used with it, if it cannot."""
    job, module = compilation.job, compilation.module
    usual = ptxas.default(module, candidate_route(compilation) == "rdc")
    releases = compileiq.releases(str(settings.search_space))
    if job.ptxas:
        tool = tools.find("ptxas", job.ptxas)
    elif given := job.recipe.acf or next(iter(settings.ready_made), None):
        tool = ptxas.for_acf(given)
    elif settings.search_space and compileiq.is_installed():
        fitting = (t for t in tools.installed("ptxas") if t.version[:2] in releases)
        tool = next((t for t in fitting if not module.relocatable or ptxas.can_link(t)), usual)
    else:
        tool = usual
    if not settings.search_space:
        return tool, None
    if not compileiq.is_installed():
        return tool, f"CompileIQ is not installed. {install_extra('acf')}"
    is_published = str(settings.search_space) in compileiq.SPACES
    if tool.version < ptxas.FIRST_WITH_ACFS or (is_published and tool.version[:2] not in releases):
        return (
            tool,
            f"{compileiq.what_it_fits(str(settings.search_space))}, and this is {tool}. {install_extra('acf')}",
        )
    return tool, None


def first_state(compilation: Compilation, settings: Settings, tool: Tool) -> State:
    module, build, frontend = compilation.module, compilation.build(), compilation.frontend
    if build.cubin is None:
        raise Error("Route 'driver' yields no binary to start from.", "Leave route out.")
    identity = Cubin(build.cubin).identity(build.entry)
    launch, recipe = frontend.launch(), compilation.job.recipe
    baseline = Record(
        0, recipe, "ok", build.resources, identity=identity, build=build, launch=launch, reshape=build.reshape
    )
    return State(
        name=frontend.name,
        objective=settings.objective,
        seed=settings.seed,
        module=module,
        interface=frontend.interface(),
        route=candidate_route(compilation),
        ptxas=str(tool),
        baseline=baseline,
        threads=launch.threads if launch else compilation.job.threads,
    )
