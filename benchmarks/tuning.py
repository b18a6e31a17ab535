"""Our search beside its peers, on one GPU.

    python -m benchmarks.tuning [--suite NAME] [--budget N] [--seed N] [--jobs N] [KERNEL ...]

All are timed by the same harness. Each search picks its own winner, which is then measured afresh in turns with Numba's
default build. With several jobs, kernels compile side by side and take turns on the GPU.
"""

import argparse
import copy
import functools
import itertools
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numba import cuda

from benchmarks import atomic_kernels, by_hand_kernels, library_kernels, other_kernels
from codediff import bench, call
from codediff.api.tuning import open_search
from codediff.gpu.turns import alone_on_the_gpu
from codediff.model.geometry import Launch
from codediff.model.recipe import Recipe
from codediff.tuning import judging
from codediff.tuning.candidates import compile_candidate
from codediff.tuning.compileiq import AcfSource
from codediff.tuning.evaluator import binary_of
from codediff.tuning.winner import confirmation
from examples import benchmark_kernels, everyday_kernels

PEER_POOL = 32
EARLY = 24  # trials
COLUMNS = (
    "C++",
    "by-hand",
    "library",
    "CompileIQ",
    "blocks",
    "predicted",
    "early",
    "exact",
    "specialize",
    "inexact",
)
LIBRARY_CASES = {
    "libraries": library_kernels.LIBRARIES,
    "more-libraries": library_kernels.MORE_LIBRARIES,
    "large": library_kernels.LARGE,
}
USUAL_COLUMNS = {
    "everyday": COLUMNS,
    "atomics": ("by-hand", "library", "exact", "inexact"),
    **dict.fromkeys(LIBRARY_CASES, ("predicted", "early", "exact")),
}
NAMED_CASES = {"everyday": everyday_kernels.CASES, "atomics": atomic_kernels.CASES, **LIBRARY_CASES}
BY_HAND = by_hand_kernels.CASES | atomic_kernels.BY_HAND


def job_of(suite, name):
    if suite in NAMED_CASES:
        kernel, grid, block, arguments = NAMED_CASES[suite][name]()
        return call(kernel)[grid, block](*arguments)
    case = next(case for case in _cases(suite) if case.name == name)
    return call(cuda.jit(case.function))[case.grid, case.block](*case.arguments())


def names_in(suite):
    return list(NAMED_CASES[suite]) if suite in NAMED_CASES else [case.name for case in _cases(suite)]


def _cases(suite):
    return (other_kernels if suite == "others" else benchmark_kernels).cases()


def in_cpp(name, job):
    sizes = (*job.args[0].shape, *everyday_kernels.TWIN_EXTRAS.get(name, ()))
    same_loops = call(everyday_kernels.TWINS)[job.config](*job.args, *sizes)
    return bench(job, same_loops, entry_2=name, **tolerance(job)).speedup


def by_hand(name, job):
    """The kernel with its work shared out by hand, under `edits="exact"`. Its outputs must be equal, but for a float atomic's."""
    if name not in BY_HAND:
        return math.nan
    kernel, grid, block, _ = BY_HAND[name]()
    allowed = tolerance(job) if name == "energy" else {}
    return bench(job, call(kernel)[grid, block](*job.args), edits_2="exact", **allowed).speedup


def in_library(name, job, default_time):
    """cuBLAS's or CuPy's own routine for the same result, which adds in float32 and in its own order."""
    import cupy
    from cupyx.profiler import benchmark
    from cupyx.scipy import ndimage

    routines = {
        **dict.fromkeys(("matmul", "tiled_matmul"), lambda a, b, c: cupy.matmul(a, b, out=c)),
        "convolve": ndimage.correlate,
        "histogram": lambda x, counts: cupy.bincount(x, minlength=len(counts)),
        "energy": lambda x, total: cupy.dot(x, x),
    }
    if name not in routines:
        return math.nan
    arrays = list(map(cupy.asarray, job.args))
    calls = 20  # in a row, so that the time to queue one is hidden

    def run():
        for _ in range(calls):
            routines[name](*arrays)

    with alone_on_the_gpu():
        return default_time / (benchmark(run, n_repeat=10, n_warmup=2).gpu_times.min() / calls)


def tolerance(job):
    """What float32 throughout can meet: four digits of the largest output. `energy` itself gets only three right."""
    outputs = [np.copy(value) if isinstance(value, np.ndarray) else value for value in job.args]
    job.function[job.config](*outputs)
    changed = [new for new, old in zip(outputs, job.args, strict=True) if not np.array_equal(new, old)]
    part = 1e-3 if job.function.__name__ == "energy" else 1e-4
    return {"rtol": part, "atol": part * max(float(np.abs(array).max()) for array in changed)}


def compileiq_alone(search, gpu, budget):
    """CompileIQ's own evolution of ACFs, with its default settings, on the default build."""
    state = replace(search.state, records=[], confirmation=None)

    def build(recipe):
        return compile_candidate(state.module, recipe, state.route, search.tool, 30)

    with AcfSource(state.seed, pool=PEER_POOL, breeding={}) as source, ThreadPoolExecutor() as pool:
        while len(state.records) < budget:
            proposals = source.ask()[: budget - len(state.records)]
            recipes = [Recipe(acf=proposal.acf) for proposal in proposals]
            for proposal, recipe, built in zip(proposals, recipes, pool.map(build, recipes), strict=True):
                state.records.append(judging.judge(state, recipe, built, gpu))
                source.tell(proposal, state.relative_score(state.records[-1]))
    return state


def blocks_alone(search, gpu):
    """The default binary under every block of powers of two that tiles the same threads, as a launch tuner tries it."""
    state = replace(search.state, records=[], confirmation=None)
    extents, baseline = state.baseline.launch.extents, state.baseline
    sizes = [[2**power for power in range(11) if extent % 2**power == 0] for extent in extents]
    uses_shared = baseline.resources.shared  # its tiles are as large as its block
    for block in () if uses_shared else itertools.product(*sizes):
        if 64 <= math.prod(block) <= 512:
            launch = Launch(tuple(extent // size for extent, size in zip(extents, block, strict=True)), block)
            record = replace(baseline, number=len(state.records) + 1, launch=launch)
            ratio = gpu.measure(binary_of(record), state.best.time / baseline.time).ratio
            state.records.append(
                replace(record, time=ratio * baseline.time) if ratio else record.rejected("")
            )
    return state


def checked(search, gpu, state=None):
    """Our search's result, after the checks on derived inputs."""
    search = copy.copy(search)
    search.state = state or search.state
    with search.gpu(gpu):
        search.confirm()
    return search.state.confirmation.speedup.estimate if search.state.verdict == "faster" else 1.0


def confirmed(state, gpu):
    """A winner that is not confirmed faster counts as 1."""
    confirmation.confirm(state, gpu)
    return state.confirmation.speedup.estimate if state.verdict == "faster" else 1.0


def ours(search, gpu, budget):
    with search.gpu(gpu):
        for _ in search.run(budget):
            pass
    return search.state


def first_trials(state, count):
    """What the search knew by then: it decides nothing by its budget."""
    early = copy.copy(state)
    early.records = state.records[:count]
    return early


def measure(options, name):
    job, budget, figures, states = job_of(options.suite, name), options.budget, {}, {}
    warnings.filterwarnings("ignore", ".*Host array used")

    def keep(column, figure):
        figures[column] = figure
        print(
            f"{name}: {column} {figure:.3f} after {time.monotonic() - start:.0f} s",
            file=sys.stderr,
            flush=True,
        )

    wanted, start = set(options.columns), time.monotonic()
    compiler = {"frontend": "numba_mlir"} if options.mlir else {}
    search = open_search(job, "time", options.seed, **compiler)
    with search.gpu() as gpu:
        states["exact"] = ours(search, gpu, budget)
        early = first_trials(search.state, EARLY)
        keep("exact", checked(search, gpu))
        print(f"{name}: the winner is {search.state.best.recipe}", file=sys.stderr, flush=True)
        seconds = time.monotonic() - start
        if "early" in wanted:
            keep("early", checked(search, gpu, early))
        if "predicted" in wanted:
            keep("predicted", bench(job, edits_2="predicted", **compiler).speedup)
        if "specialize" in wanted:
            fixed = open_search(job, "time", options.seed, specialize=True)
            states["specialize"] = ours(fixed, gpu, budget)
            keep("specialize", checked(fixed, gpu))
        if "inexact" in wanted:
            loose = open_search(job, "time", options.seed, specialize=True, inexact=True, **tolerance(job))
            with loose.gpu() as tolerant:
                states["inexact"] = ours(loose, tolerant, budget)
                keep("inexact", checked(loose, tolerant))
        if "C++" in wanted:
            keep("C++", in_cpp(name, job))
        if "by-hand" in wanted:
            keep("by-hand", by_hand(name, job))
        if "library" in wanted:
            keep("library", in_library(name, job, search.state.baseline.time))
        if "blocks" in wanted:
            keep("blocks", confirmed(blocks_alone(search, gpu), gpu))
        if "CompileIQ" in wanted:
            keep("CompileIQ", confirmed(compileiq_alone(search, gpu, budget), gpu))
    print(
        f"{name:15}",
        *(f"{figures[column]:11.3f}" for column in options.columns),
        f"  {seconds:.0f} s",
        flush=True,
    )
    for mode, state in states.items() if options.trials else ():
        for record in (state.baseline, *state.records):
            speed = f"{state.baseline.time / record.time:.3f}" if record.time else record.status
            print(
                f"  {name} {mode} {record.number} {speed} {record.resources.registers} {record.recipe} {record.reason}"
            )
    return figures, search.state.setup


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--suite", choices=(*NAMED_CASES, "pressure", "others"), default="everyday")
    parser.add_argument("--budget", type=int, default=160)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--columns", type=lambda text: text.split(","), help=f"some of {','.join(COLUMNS)}")
    parser.add_argument("--mlir", action="store_true", help="for the columns predicted, early and exact")
    parser.add_argument("--trials", action="store_true", help="print every trial too")
    options = parser.parse_args()
    options.columns = options.columns or (
        USUAL_COLUMNS.get(options.suite, ("CompileIQ", "exact", "specialize"))
    )
    print(f"{'':15}", *(f"{column:>11}" for column in options.columns), "  The exact search took", flush=True)
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.jobs, spawning) as pool:
        os.environ.setdefault("CODEDIFF_GPU_LOCK", f"{folder}/lock")
        results = pool.map(functools.partial(measure, options), options.kernels or names_in(options.suite))
        rows, setups = zip(*results, strict=True)
    means = (statistics.geometric_mean(row[column] for row in rows) for column in options.columns)
    print(f"{'geometric mean':15}", *(f"{mean:11.3f}" for mean in means))
    print(f"Speed-ups over the default build on {setups[0].gpu}, {setups[0].driver}; seed {options.seed}.")


if __name__ == "__main__":
    main()
