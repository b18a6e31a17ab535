"""How to search, and the first state of a search."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from codediff.model.errors import Error, amount, install_extra, unknown, whole_number
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring, as_executor
from codediff.support.text import read_bytes
from codediff.toolchain import ptxas, routes, tools
from codediff.toolchain.acf import read_acf, read_pack
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.tools import Tool
from codediff.tuning import compileiq
from codediff.tuning.state import Objective, Record, State


@dataclass
class Settings(Measuring):
    """A search's options, under the names by which users give them. docs/tuning.md explains each."""

    objective: Objective = "spills"
    seed: int = 0
    specialize: bool = False
    inexact: bool = False
    parameters: Any = None
    launch: Any = None
    check: Sequence[Any] = ()
    acfs: Sequence[bytes] = ()
    search_space: Any = "ptxas"  # or a file; false for no ACFs
    executor: Executor | None = None
    timeout: float | None = None  # for one compile
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective not in ("spills", "time"):
            raise unknown("objective", self.objective, ("spills", "time"))
        for name, value in (("specialize=True", self.specialize), ("parameters=", self.parameters)):
            if value and self.objective != "time":
                raise Error(f"{name} is part of the search for time.", 'Add objective="time".')
        for name, path in (("search_space", self.search_space), ("checkpoint", self.checkpoint)):
            if not isinstance(path, str | os.PathLike | bool | None) or (name, path) == ("checkpoint", True):
                raise Error(f"{name} is {path!r}.", "Give a path.")
        self.seed = whole_number("seed", self.seed, 0, 2**63 - 1)
        self.executor = as_executor("executor", self.executor)
        self.timeout = None if self.timeout is None else amount("timeout", self.timeout)
        self.check = _listed(self.check)
        self.acfs = (
            read_pack(self.acfs)
            if isinstance(self.acfs, str | os.PathLike)
            else [*map(read_acf, _listed(self.acfs))]
        )
        self.search_space = "ptxas" if self.search_space in (None, True) else self.search_space
        if self.search_space not in (False, *compileiq.SPACES):
            read_bytes(self.search_space, "search space")

    @property
    def tries_inexact_edits(self) -> bool:
        """They change results on purpose, so the user must have said how much is right."""
        has_tolerance = any(given is not None for given in (self.rtol, self.atol, self.reference))
        return self.inexact and has_tolerance and self.objective == "time"


def _listed(given: Any) -> Sequence[Any]:
    return () if given is None else given if isinstance(given, list | tuple) else (given,)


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
    elif given := job.recipe.acf or next(iter(settings.acfs), None):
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
        tolerance=(settings.rtol, settings.atol),
    )
