"""Builds candidates side by side: each front-end compile once, here, and ptxas on any executor."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple, Self

from codediff.edits.applying import source_part
from codediff.edits.base import Refused
from codediff.model.binary import Build, PtxModule
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import Guard, equals
from codediff.model.launch import KernelCall, Scalar
from codediff.model.recipe import Recipe
from codediff.pipeline import building
from codediff.pipeline.choosing import refuse_overgrown
from codediff.pipeline.compilation import Compilation
from codediff.support import process
from codediff.support.arrays import launch_facts
from codediff.support.memo import Memo
from codediff.support.task_pool import TaskPool
from codediff.toolchain import tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.tools import Tool
from codediff.tuning.settings import Settings
from codediff.tuning.state import State

_MOST_STATEMENTS = 10_000  # of a candidate's PTX


class Candidate(NamedTuple):
    build: Build | None
    identity: str = ""
    failure: str = ""
    is_refused: bool = False  # by one of its own edits, so it is no trial
    module: PtxModule | None = None  # the front end's, if the recipe changed that
    launch: Launch | None = None


def compile_candidate(
    module: PtxModule, recipe: Recipe, route: str, tool: Tool, deadline: float
) -> Candidate:
    """Compiles one candidate. An executor runs this, so it takes and returns only what pickles."""
    tool = _same_tool_here(tool)
    try:
        build = building.build(module, recipe, route, tool, deadline, use_cache=False)
        assert build.cubin is not None
        return Candidate(build, Cubin(build.cubin).identity(build.entry))
    except Error as error:
        return _failed(error)


class Builder:
    """Leaving its block kills the compiles of its own pool."""

    def __init__(self, compilation: Compilation, state: State, settings: Settings, tool: Tool) -> None:
        self._compilation, self._state, self._tool = compilation, state, tool
        self._executor, self._timeout = settings.executor, settings.timeout
        self._sources: dict[Recipe, Future[tuple[PtxModule, Launch | None]]] = {}
        self._stack, self._once = contextlib.ExitStack(), Memo()
        # An executor gets the candidates in order. Where our own cores are many, a slow front end is overtaken.
        feeders = 1 if self._executor else max(1, process.cores() // 2)
        self._feeder, self._pool = (
            self._stack.enter_context(TaskPool(n)) for n in (feeders, process.cores())
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self, recipe: Recipe) -> Callable[[], Candidate]:
        """Returns what waits for the candidate."""
        key = source_part(recipe)
        if key not in self._sources:
            self._sources[key] = self._pool.submit(self._compile_source, key)
        source = self._sources[key]
        handed_on = self._feeder.submit(lambda: self._assemble(source.result()[0], recipe))
        self._stack.callback(handed_on.add_done_callback, _cancel_inner)

        def wait() -> Candidate:
            try:
                module, launch = process.result_of(source, 2 * process.default_deadline())
            except Error as error:
                return _failed(error)
            own = None if module is self._state.module else module
            return _wait_for(handed_on)._replace(module=own, launch=recipe.launch or launch)

        return wait

    def _compile_source(self, recipe: Recipe) -> tuple[PtxModule, Launch | None]:
        process.check_stop()
        if recipe == source_part(self._compilation.job.recipe):
            return self._state.module, self._compilation.frontend.launch()
        varied = self._compilation.varied(recipe=recipe)
        if not recipe.parameters:  # the user's own constants may make any size
            refuse_overgrown(varied, self._compilation, _MOST_STATEMENTS)
        module = varied.module
        if recipe.parameters:
            module = replace(module, guards=(*module.guards, *_same_sizes(varied.frontend.kernel_call())))
        return module, varied.frontend.launch()

    def _assemble(self, module: PtxModule, recipe: Recipe) -> Future[Candidate]:
        deadline = self._timeout or self._once("deadline", self._usual_deadline)
        arguments = (module, recipe, self._state.route, self._tool, deadline)
        return (self._executor or self._pool).submit(compile_candidate, *arguments)

    def _usual_deadline(self) -> float:
        """Generous beside an ordinary compile, which must itself succeed."""
        start, state = time.monotonic(), self._state
        plain = compile_candidate(
            state.module, state.baseline.recipe, state.route, self._tool, process.default_deadline()
        )
        if plain.build is None:
            raise Error(
                f"The kernel does not build by route {state.route!r}: {plain.failure}",
                "Choose another ptxas=.",
            )
        return min(max(10.0, 30 * (time.monotonic() - start)), process.default_deadline())


def _same_sizes(call: KernelCall) -> list[Guard]:
    """Other constants, and the grid that goes with them, were checked for one size of problem alone."""
    values = launch_facts(call).values
    sizes = (n for n, p in enumerate(call.parameters) if isinstance(p, Scalar) and (p.layout or p.integer))
    return [equals(n, values[n]) for n in sizes]


def _cancel_inner(handed_on: Future[Future[Candidate]]) -> None:
    if not (handed_on.cancelled() or handed_on.exception()):
        handed_on.result().cancel()


def _wait_for(handed_on: Future[Future[Candidate]]) -> Candidate:
    patience = 2 * process.default_deadline()
    try:
        candidate: Candidate = process.result_of(process.result_of(handed_on, patience), patience)
    except (Error, process.Stopped):
        raise
    except Exception as error:  # each kind of executor has exceptions of its own
        raise Error(
            f"The executor failed: {error!r}.", "Check that its workers run, and have codediff."
        ) from error
    return candidate


def _failed(error: Error) -> Candidate:
    return Candidate(None, failure=" ".join(error.cause.split())[:300], is_refused=isinstance(error, Refused))


def _same_tool_here(tool: Tool) -> Tool:
    """On another machine it may be at another path, but it must be the same release."""
    with contextlib.suppress(Error):
        if (found := tools.find("ptxas", tool.path)).version == tool.version:
            return found
    return tools.find("ptxas", ".".join(map(str, tool.version)))
