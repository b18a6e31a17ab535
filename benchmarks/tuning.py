"""Our search beside CompileIQ used alone, on six kernels and one GPU.

    python -m benchmarks.tuning [--budget 320] [--seed 0] [--others] [KERNEL ...]

Both are timed by the same rig. Each search picks its own winner; all winners are then measured afresh,
in turns with Numba's default build.
"""

import argparse
import copy
import statistics
from concurrent.futures import ThreadPoolExecutor

from numba import cuda

from benchmarks import other_kernels
from codediff import call
from codediff.api.tuning import open_search
from codediff.gpu import timing
from codediff.gpu.workload import Binary
from codediff.model.recipe import Recipe
from codediff.tuning import confirmation
from codediff.tuning.candidates import compile_candidate
from codediff.tuning.compileiq import AcfSource
from examples import benchmark_kernels

PEER_POOL = 32
COLUMNS = ("CompileIQ alone", "ours, half budget", "ours", "ours, specialize")


def compileiq_alone(search, session, budget, seed):
    """CompileIQ's own evolution of ACFs, with its default settings, on the default build, scored by time."""
    state = search.state
    confirmation.set_up(state, session)

    def build(proposal):
        return compile_candidate(state.module, Recipe(acf=proposal.acf), state.route, search.tool, 30)

    with AcfSource(seed, pool=PEER_POOL, breeding={}) as source, ThreadPoolExecutor() as pool:
        while len(state.records) < budget:
            proposals = source.ask()[: budget - len(state.records)]
            for proposal, compiled in zip(proposals, pool.map(build, proposals), strict=True):
                state.records.append(search.judge(Recipe(acf=proposal.acf), compiled, session))
                source.tell(proposal, state.relative_score(state.records[-1]))
    return state


def ours(search, session, budget):
    with search.gpu(session):
        for _ in search.run(budget):
            pass
    return search.state


def first_half(state, budget):
    """What the search knew halfway: it decides nothing by its budget."""
    half = copy.copy(state)
    half.records = state.records[: budget // 2]
    return half


def measure(case, budget, seed):
    job = call(cuda.jit(case.function))[case.grid, case.block](*case.arguments())
    peer, plain, specialised = (
        open_search(job, "time", seed, specialize=flag) for flag in (False, False, True)
    )
    with peer.gpu() as session:
        full = ours(plain, session, budget)
        states = [
            compileiq_alone(peer, session, budget, seed),
            first_half(full, budget),
            full,
            ours(specialised, session, budget),
        ]
        for state in states:
            confirmation.confirm(state, session)
        builds = [state.recommended.build for state in states]
        samples = session.compare([Binary(build.cubin, build.entry) for build in builds])
    assert not any(samples.faults)
    speedups = [timing.speedup(samples.times[0], times).estimate for times in samples.times[1:]]
    print(
        f"{case.name:10}",
        *(f"{value:18.3f}" for value in speedups),
        f"  {len(full.records)} trials; {full.best.controls}",
        flush=True,
    )
    return speedups, samples.setup


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--budget", type=int, default=320)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--others", action="store_true", help="six kernels that the search was not made on")
    arguments = parser.parse_args()
    print(f"{'':10}", *(f"{name:>18}" for name in COLUMNS))
    cases = (other_kernels if arguments.others else benchmark_kernels).cases()
    chosen = [case for case in cases if case.name in (arguments.kernels or [case.name])]
    rows, setups = zip(*(measure(case, arguments.budget, arguments.seed) for case in chosen), strict=True)
    print(
        f"{'geomean':10}",
        *(f"{statistics.geometric_mean(column):18.3f}" for column in zip(*rows, strict=True)),
    )
    print(f"Speed-ups over the default build on {setups[0].gpu}, {setups[0].driver}; seed {arguments.seed}.")


if __name__ == "__main__":
    main()
