"""The decorator, the choice of a winner and the cache, with real compilers and a stand-in for the GPU."""

import dataclasses
import importlib
import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import codediff
from codediff.analysis.prediction.limit import Limit
from codediff.edits.base import Subject
from codediff.edits.registry import edits
from codediff.frontends.numba.gpu import driverless
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts
from codediff.model.job import Call, Job
from codediff.model.recipe import Recipe
from codediff.optimizer import contest, outcomes
from codediff.optimizer.options import Options
from codediff.optimizer.outcomes import Outcome, SizeClass
from codediff.optimizer.request import Request, receive, send
from codediff.pipeline import predicted
from codediff.pipeline.compilation import Compilation
from codediff.programs.arguments import Arguments
from codediff.support import cache
from codediff.support.arrays import launch_facts
from codediff.toolchain.cubin import Cubin
from examples import everyday_kernels
from tests.support import cells
from tests.support.stand_in_gpu import StandInGpu

OLD, NEW = np.zeros((2, 1024, 1024), np.float32)
JACOBI = Call(cuda.jit(everyday_kernels.jacobi), ((64, 64), (16, 16)), (OLD, NEW))


def request_for(call, **options):
    build = Compilation(Job(call, "sm_90a", "cuda")).build()
    return Request(call, Cubin(build.cubin).identity(build.entry), "sm_90a", None, Options(**options))


def is_reshaped(binary):
    return binary.launch.block != (16, 16, 1)


def test_a_decorated_kernel_is_used_as_before():
    plain = cuda.jit(everyday_kernels.jacobi)
    kernel = codediff.optimize(edits={"exact": True})(plain)
    assert kernel is plain
    assert codediff.call(kernel.forall(64, 32)).config == codediff.call(JACOBI.function.forall(64, 32)).config
    texts = [
        codediff.code_for(codediff.call(k)[JACOBI.config](OLD, NEW)).text for k in (kernel, JACOBI.function)
    ]
    assert len(texts[0]) == len(texts[1])
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy is not kernel and copy._codediff_options == Options({"exact": True})
    assert pickle.loads(pickle.dumps(kernel.forall(64, 32))).thread_per_block == 32


@pytest.mark.parametrize(
    "use", [lambda: codediff.optimize(everyday_kernels.jacobi), lambda: codediff.optimize(edits=3)]
)
def test_a_mistake_in_the_decorator_is_an_error(use):
    with pytest.raises(codediff.Error, match=r"above @cuda.jit|edits is 3"):
        use()


def test_the_variable_and_an_unknown_release_leave_the_kernel_alone(monkeypatch):
    monkeypatch.setenv("CODEDIFF_OPTIMIZE", "0")
    assert "call" not in vars(codediff.optimize(cuda.jit(everyday_kernels.jacobi)))
    assert "turned off by CODEDIFF_OPTIMIZE" in str(codediff.optimized())
    monkeypatch.delenv("CODEDIFF_OPTIMIZE")
    monkeypatch.setattr("numba_cuda.__version__", "0.31.0")
    assert "call" not in vars(codediff.optimize(cuda.jit(everyday_kernels.forces)))
    assert "this is 0.31.0" in codediff.optimized()["forces"].outcomes[0]


def test_a_script_under_the_command_does_not_wait_for_the_tuner_and_the_analyses(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "print([n for n in ('tuning', 'edits', 'pipeline', 'analysis.findings') if f'codediff.{n}' in sys.modules])"
    )
    command = [sys.executable, "-m", "codediff", "run", "--optimize", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_the_simulator_runs_a_decorated_kernel_and_little_is_imported():
    program = """
import sys, numpy, codediff
from numba import cuda
@codediff.optimize
@cuda.jit
def fill(x):
    x[cuda.grid(1)] = 7
fill[1, 2](x := numpy.zeros(2))
print(x, {"IPython", "matplotlib", "codediff.tuning"} & sys.modules.keys())
"""
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout == "[7. 7.] set()\n", done.stderr


def test_a_script_does_not_wait_for_the_imports_of_views_and_other_compilers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import atexit, sys, numba.cuda\natexit.register(lambda: print(*sys.modules))")
    command = [sys.executable, "-m", "codediff", "run", "--optimize", script]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    needless = ("analysis.findings", "dialects.registry", "diff", "frontends.triton", "render.html", "tuning")
    needless += ("ir.ptx", "runtime.dispatch", "toolchain.ptxas")
    assert "codediff.frontends.numba.gpu.launch.quick" in modules
    assert not modules & {f"codediff.{name}" for name in needless}


def test_a_request_keeps_strides_overlaps_and_declared_device_functions():
    driverless.install()

    @cuda.jit("float32(float32)", device=True)
    def third(value):
        return value / 3

    @cuda.jit
    def shift(source, target):
        target[cuda.grid(1)] = third(source[cuda.grid(1)])

    base = np.arange(101.0)
    arguments, file = Arguments(Call(shift, (1, 32), (base[1::2], base[::-3]))), io.BytesIO()
    request = request_for(arguments.copied(0))
    send(request, arguments.memory, file)
    sent = receive(io.BytesIO(file.getvalue()))
    source, target = sent.call.args
    assert (source.strides, target.strides, source.ctypes.data % 256) == (
        (16,),
        (-24,),
        base[1:].ctypes.data % 256,
    )
    target[1] = -1
    assert source[48] == -1 and base[97] == 97
    assert request_for(sent.call).identity == request.identity


def test_a_request_carries_the_values_of_the_programs_modules_and_imports_none(monkeypatch, tmp_path):
    driverless.install()
    (tmp_path / "run_settings.py").write_text(
        "import threading, run_settings as own\n"
        "from numba import cuda\n"
        "LOCK, STEP, BIAS = threading.Lock(), 1, 2\n"
        "biased = cuda.jit(lambda x: x + own.BIAS)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings, file = importlib.import_module("run_settings"), io.BytesIO()
    settings.STEP = 7

    @cuda.jit
    def advance(x):
        x[0] = settings.biased(x[0] * settings.STEP)

    request = request_for(Call(advance, (1, 1), (np.ones(1),)))
    send(request, [], file)
    del sys.modules["run_settings"]
    assert request_for(receive(io.BytesIO(file.getvalue())).call).identity == request.identity
    assert "run_settings" not in sys.modules


def test_a_search_that_was_cut_short_goes_on_from_its_winner(monkeypatch):
    StandInGpu(monkeypatch, lambda binary: 1e-4 if is_reshaped(binary) else 3e-4)
    earlier = next(contest.outcomes_for(request_for(JACOBI)))
    monkeypatch.setattr(contest.Checks, "check", lambda *_: pytest.fail("nothing faster is left to check"))
    resumed = contest.outcomes_for(dataclasses.replace(request_for(JACOBI), earlier=earlier))
    assert list(resumed) == [dataclasses.replace(earlier, is_final=True)]


def test_candidates_that_promise_little_more_wait_for_a_resumed_search(monkeypatch):
    def time_of(binary):
        return 3e-4 if not is_reshaped(binary) else 1e-4 if np.prod(binary.launch.grid) == 64 * 64 else 0.8e-4

    StandInGpu(monkeypatch, time_of)
    monkeypatch.setattr(contest, "_WORTH_TRYING", 1)
    monkeypatch.setattr(contest, "_MAJOR_GAIN", 10)
    *_, paused = contest.outcomes_for(request_for(JACOBI))
    assert (paused.is_paused, paused.is_final, round(paused.speedup)) == (True, False, 3)
    *_, last = contest.outcomes_for(dataclasses.replace(request_for(JACOBI), earlier=paused))
    assert (last.is_paused, last.is_final, round(last.speedup)) == (False, True, 4)


def test_the_fastest_checked_candidate_wins_and_serves_like_launches(monkeypatch):
    StandInGpu(monkeypatch, lambda binary: 1e-4 if is_reshaped(binary) else 3e-4)
    monkeypatch.setattr(contest, "_MAJOR_GAIN", 1)
    first, *_, last = contest.outcomes_for(request_for(JACOBI))
    assert (first.is_final, last.is_final, round(last.speedup)) == (False, True, 3)
    assert "y along threadIdx.x" in last.note

    key, size = ("optimize", "test"), SizeClass((16, 16, 1), 7, ())
    outcomes.remember(key, size, last)
    assert outcomes.recall(key) == {size: last}
    (suits,) = last.suits
    grids = [(64, 64, 1), (200, 200, 1), (8, 8, 1)]
    assert [suits.holds(LaunchFacts(Launch(grid, (16, 16, 1)), [], {})) for grid in grids] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("finder", ["optimize", "tune"])
def test_a_winner_that_spreads_a_small_launch_serves_no_large_one(monkeypatch, finder):
    StandInGpu(monkeypatch, lambda binary: 1e-4 if binary.launch.threads < 32 else 3e-4)
    small = Call(cells.kernel("x[i] += 1"), (32, 64), (np.zeros(2048),))
    if finder == "optimize":
        winner = next(contest.outcomes_for(request_for(small))).winner
    else:
        job = codediff.call(small.function)[small.config](*small.args)
        state = codediff.tune(job, "time", 16, search_space=False)._state
        winner = state.artifact(state.recommended)
    facts = launch_facts(Compilation(Job(small, "sm_90a", "cuda")).kernel_call())
    served = [
        not winner.objection(facts._replace(launch=Launch((n, 1, 1), (64, 1, 1)))) for n in (1, 128, 129)
    ]
    assert served == [True, True, False]


def test_a_guess_never_passes_for_a_gain(monkeypatch):
    def predict(candidate):
        is_guess = candidate.job.recipe.value_of("block_shape") is not None
        return Limit(1e-6 if is_guess else 1e-4, "issue", {"issue": 0}, "", is_guess)

    monkeypatch.setattr(predicted, "predict", predict)
    ranking = predicted.Ranking(Compilation(Job(JACOBI, "sm_90a", "cuda")), Recipe())
    assert ranking.descend(predicted.QUICK_LEVERS) == Recipe()


def test_a_program_that_interrupts_a_third_of_the_timings_hides_no_winner(monkeypatch):
    gpu = StandInGpu(monkeypatch, lambda binary: 1e-4 if is_reshaped(binary) else 3e-4)
    undisturbed = gpu.compare

    def compare(binaries, seconds):
        samples = undisturbed(binaries, seconds)
        for number, times in enumerate(samples.times):
            times[number % 3 :: 3] = [time + 2e-3 for time in times[number % 3 :: 3]]
        return samples

    gpu.compare = compare
    assert round(next(contest.outcomes_for(request_for(JACOBI))).speedup) == 3


def test_a_candidate_that_fails_a_derived_input_never_wins(monkeypatch):
    gpu = StandInGpu(monkeypatch, lambda binary: 1e-4 if is_reshaped(binary) else 3e-4)
    gpu.fault_on = lambda arguments, binary: "new differs" if arguments.changes else None
    (outcome,) = contest.outcomes_for(request_for(JACOBI, edits={"exact": True, "block_shape": (32, 8)}))
    assert outcome.winner is None and "new differs" in outcome.note


def test_other_code_than_the_programs_is_never_optimized():
    with pytest.raises(codediff.Error, match="other code than the program runs"):
        list(contest.outcomes_for(Request(JACOBI, "another", "sm_90a", None, Options())))


def test_the_cache_is_bounded_and_runs_no_code():
    key = "optimize", "bounded"
    for scale in range(20):
        outcomes.remember(key, SizeClass((32, 1, 1), scale, ()), Outcome("none"))
    assert [size.scale for size in outcomes.recall(key)] == list(range(12, 20))
    for content in (b"damaged", pickle.dumps([(os.getcwd, 1)]), b"ccodediff.model.job\nos.getcwd\n(tR."):
        cache.write(key, content)
        assert outcomes.recall(key) == {}


def test_predicted_edits_turn_the_block_and_need_a_launch():
    job = codediff.call(JACOBI.function)[JACOBI.config](OLD, NEW)
    plain, predicted = codediff.cuda_stats(job, edits_2="predicted")
    assert predicted.limit.seconds < plain.limit.seconds / 1.3
    assert "uncoalesced" not in [finding.kind for finding in predicted.findings]
    with pytest.raises(codediff.Error, match="needs a launch"):
        codediff.cuda_stats(codediff.call(JACOBI.function)(OLD, NEW), edits="predicted")


def test_every_offer_can_be_written_as_a_user_would():
    kernel, grid, block, arguments = everyday_kernels.CASES["matmul"]()
    subject = Subject(Compilation(Job(Call(kernel, (grid, block), arguments), "sm_90")).original)
    offered = [(edit, value) for edit in edits().values() for value in edit.offers(subject)]
    assert {"coarsen", "stage", "block_shape", "unroll", "max_registers"} <= {
        edit.name for edit, _ in offered
    }
    for edit, value in offered:
        written = eval(repr(edit.written(value)))
        assert value == (edit.offers(subject)[0] if written is True else edit.given(written, subject)), (
            edit.name
        )


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_120"])
def test_a_tunings_line_builds_for_other_gpus_and_sizes(monkeypatch, arch):
    StandInGpu(monkeypatch, lambda binary: 1e-4 if is_reshaped(binary) else 3e-4)
    job = codediff.call(JACOBI.function)[JACOBI.config](OLD, NEW)
    line = codediff.tune(job, objective="time", budget=8, search_space=False).decorator
    kernel = eval(line.removeprefix("@"))(cuda.jit(everyday_kernels.jacobi))
    other = Call(kernel, ((20, 50), (16, 16)), (OLD[:300, :777].copy(), NEW[:300, :777].copy()))
    compilation = Compilation(Job(other, arch, "cuda"))
    recipe = contest.accepted_part(compilation, {**kernel._codediff_options.edits, "no_such_edit": True})
    assert compilation.varied(recipe=recipe).launch.block != (16, 16, 1)
