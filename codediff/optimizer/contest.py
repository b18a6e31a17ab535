"""Builds, times and checks a few candidates for one call, and reports each new winner."""

import contextlib
import functools
import itertools
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codediff.gpu.messages import Fault
from codediff.model.artifact import while_gpu_has_room
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import Guard, ThreadsWithin, equals
from codediff.model.job import Call, Job
from codediff.model.recipe import Recipe
from codediff.optimizer.outcomes import Outcome, OwnKernel
from codediff.optimizer.request import Request
from codediff.pipeline.compilation import Compilation
from codediff.pipeline.launching import Measuring
from codediff.pipeline.predicted import QUICK_LEVERS, Ranking, likely_recipes, recipe_for
from codediff.support import process
from codediff.support.arrays import launch_facts
from codediff.toolchain.cubin import Cubin
from codediff.tuning import evaluator
from codediff.tuning.checks.checking import BuiltKernel, Checks
from codediff.tuning.checks.standalone import built_kernel

_LEAST_GAIN = 1.03  # over the best so far; the program shares the GPU, so the timings are rough
_LEADERS = 4
_ANY_ARCH = "sm_80"
_WORTH_TRYING = 1.08  # the predicted gain over the quick levers that may repay the program's lost GPU time
_MAJOR_GAIN = 1.5  # one that repays it even in a short program
_TIMING_SECONDS = 0.2
_FEWER_THREADS, _MORE_THREADS = 4, 16  # the factors within which a launch is like the one that was timed


class _Round(NamedTuple):
    kernels: list[BuiltKernel]
    is_minor: bool = False  # it promises little over the round before


def outcomes_for(request: Request) -> Iterator[Outcome]:
    """The last ends the search. An Error says why nothing can be judged."""
    compilation = Compilation(Job(request.call, request.arch, "cuda", device=request.device))
    own = built_kernel(compilation)
    if Cubin(own.artifact.cubin).identity(own.artifact.entry) != request.identity:
        raise Error(
            "Compiling it again gave other code than the program runs, as after a change to a global."
        )
    interface = replace(compilation.frontend.interface(), live=None)
    options, known = request.options, OwnKernel(interface, compilation.module, own.artifact)
    if options.edits is None:
        rounds = _predicted(compilation, is_resumed=request.earlier is not None)
    else:
        rounds = _given(compilation, options.edits)
    start_gpu = evaluator.on_gpu(
        compilation, Measuring(options.rtol, options.atol), own.artifact, is_busy=True
    )
    with contextlib.closing(start_gpu()) as gpu:
        # Later rounds wait, or their Python would hold up the checks of the first winner.
        contest, first = process.in_parallel(
            lambda: _Contest(own, known, gpu, request.earlier), lambda: next(rounds)
        )
        for kernels, is_minor in itertools.chain([first], rounds):
            if is_minor and contest.best.winner and not request.earlier:
                yield replace(contest.best, is_final=False, is_paused=True)
                return
            if contest.improves_with(kernels):
                yield replace(contest.best, is_final=False)
    yield replace(contest.best, is_final=True, is_paused=False)


def warm_up() -> None:
    """Builds a small kernel, for which Numba and NVIDIA's compilers load all that they need."""
    from numba import cuda  # the program has imported it too

    def fill(x: Any) -> None:
        x[cuda.grid(1)] = 0

    with contextlib.suppress(Exception):  # a request that meets the same fault reports it
        compilation = Compilation(Job(Call(fill, (1, 32), (np.zeros(32),)), _ANY_ARCH, "cuda"))
        _built(compilation, [recipe_for(compilation, "exact")])


def _predicted(compilation: Compilation, is_resumed: bool) -> Iterator[_Round]:
    """First the likeliest offers, which are quicker timed than predicted; then the model's leaders."""
    exact = recipe_for(compilation, "exact")
    first = likely_recipes(compilation, exact)
    if not is_resumed:
        yield _Round(_built(compilation, first))
    ranking = Ranking(compilation, exact)
    quick = ranking.descend(QUICK_LEVERS)
    ranking.descend()
    better = (recipe for recipe in ranking.leaders(_LEADERS) if ranking.gain(recipe, quick) > _WORTH_TRYING)
    kernels = _built(compilation, [recipe for recipe in (quick, *better) if recipe not in first])
    yield _Round(kernels, bool(kernels) and ranking.gain(ranking.best, quick) < _MAJOR_GAIN)


def _given(compilation: Compilation, edits: Mapping[str, Any]) -> Iterator[_Round]:
    yield _Round(_built(compilation, [accepted_part(compilation, edits)]))


def accepted_part(compilation: Compilation, edits: Mapping[str, Any]) -> Recipe:
    """The recipe, less the edits that this kernel, this GPU or this release refuses."""

    def recipe_of(values: Mapping[str, Any]) -> Recipe | None:
        with contextlib.suppress(Error):
            recipe = recipe_for(compilation, values)
            if _built(compilation, [recipe]):
                return recipe
        return None

    if whole := recipe_of(edits):
        return whole
    kept, best = dict[str, Any](), Recipe()
    for name in sorted(edits, key=lambda name: (edits[name] is not False, name != "exact")):
        if (recipe := recipe_of({**kept, name: edits[name]})) is not None:
            kept[name], best = edits[name], recipe
    return best


def _built(compilation: Compilation, recipes: list[Recipe]) -> list[BuiltKernel]:
    """The candidates that build, and whose guards hold for this call."""
    facts = launch_facts(compilation.original.kernel_call())

    def build(recipe: Recipe) -> BuiltKernel | None:
        with contextlib.suppress(Error):
            return built_kernel(compilation.varied(recipe=recipe))
        return None

    built = process.in_parallel(*(functools.partial(build, recipe) for recipe in recipes))
    return [kernel for kernel in built if kernel and kernel.artifact.objection(facts) is None]


class _Contest:
    def __init__(
        self, own: BuiltKernel, known: OwnKernel, gpu: evaluator.Evaluator, earlier: Outcome | None
    ) -> None:
        if unrepeatable := gpu.setup().unrepeatable:
            raise Error(f"{unrepeatable} So no other binary can be checked against it.")
        self._known, self._gpu, self._checks = known, gpu, Checks(own, [gpu])
        self._checks.instrument(own)  # while the first candidate is built
        self._launch = gpu.workload.plans[0].launch
        self.best = earlier or Outcome("No candidate was faster than the kernel's own binary.")

    def improves_with(self, candidates: list[BuiltKernel]) -> bool:
        """Whether one of them has become the best. A check takes longer than a timing, so the fastest goes first."""
        if not (candidates := [kernel for kernel in candidates if kernel.recipe]):
            return False
        speedups, _ = process.in_parallel(
            lambda: self._speedups(candidates), lambda: self._checks.instrument(*candidates[:1])
        )
        for speedup, kernel in sorted(zip(speedups, candidates, strict=True), key=lambda pair: -pair[0]):
            if speedup < (self.best.speedup or 1) * _LEAST_GAIN:
                break
            if fault := self._checks.check(kernel).fault:
                self._reject(fault)
                continue
            suits = _suited_launches(kernel.recipe, self._launch)
            guards = *kernel.artifact.guards, *while_gpu_has_room(self._launch, kernel.artifact.reshape)
            winner = replace(kernel.artifact, guards=guards)
            self.best = Outcome(str(kernel.recipe), winner, self._known, speedup, suits)
            return True
        return False

    def _speedups(self, kernels: list[BuiltKernel]) -> list[float]:
        """0 for one that is wrong on this call."""
        binaries = [evaluator.binary_for(kernel.artifact, self._launch) for kernel in kernels]
        try:
            samples = self._gpu.compare(binaries, _TIMING_SECONDS)
        except Fault as death:  # each then runs alone, so that only the culprit is lost
            return (
                [self._speedups([each])[0] for each in kernels] if kernels[1:] else [self._reject(str(death))]
            )
        # The program takes turns on the GPU, which only ever adds time. So a candidate must often beat the kernel's best.
        own, *others = samples.times
        return [
            self._reject(fault) if fault else min(own) / statistics.quantiles(times)[0]
            for fault, times in zip(samples.faults[1:], others, strict=True)
        ]

    def _reject(self, fault: str) -> float:
        if not self.best.winner:
            self.best = Outcome(f"A candidate was rejected: {fault}.")
        return 0


def _suited_launches(recipe: Recipe, launch: Launch) -> tuple[Guard, ...]:
    threads = math.prod(launch.extents)
    lengths = (equals(parameter, length) for parameter, length in recipe.value_of("short_loops") or ())
    return ThreadsWithin(threads // _FEWER_THREADS, threads * _MORE_THREADS), *lengths
