"""On a GPU: verdicts, the checks behind them, and the kernel that a search hands over."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
from numba import cuda

from codediff import Error, bench, call, code_diff, code_for, cuda_stats, load, tune
from codediff.analysis.occupancy import occupancy
from codediff.api.tuning import open_search
from codediff.gpu import comparison
from codediff.gpu.comparison import Tolerance
from codediff.gpu.context import Context
from codediff.gpu.workload import Binary, View
from codediff.model.artifact import Artifact
from codediff.runtime.dispatch import tuned_kernel
from codediff.support.arrays import describe_array
from codediff.toolchain.device import gpu_arch
from codediff.toolchain.driver import cu
from examples import benchmark_kernels
from tests.support.cells import kernel

pytestmark = pytest.mark.gpu
N = 1 << 16
LAUNCH = (N // 256, 256)


def data(size=N):
    return np.random.default_rng(1).random(size, np.float32)


def scale(body="y[i] = x[i] * x[i] + x[i]"):
    return call(kernel(body, "x, y"))[LAUNCH]


class Saboteur(ThreadPoolExecutor):
    """Compiles the first candidates from PTX with a planted fault."""

    STORE = r"(st\.global\.f32\s+\[(%\w+)\], (%\w+);)"
    FAULTS = (
        r"add.f32 \3, \3, 0f35000000; \1",  # wrong in its last bits
        r"\1 st.global.f32 [\2+262144], \3;",  # just past the end
        r"\1 $forever: st.volatile.global.f32 [\2], \3; bra $forever;",
        r"trap;",
    )

    def __init__(self):
        super().__init__(2)
        self.faults = list(self.FAULTS)

    def submit(self, function, module, recipe, *arguments):
        # A coarsened kernel may skip the faulty store. The volatile one is early, since block_shape refuses it.
        if self.faults and not recipe.value_of("coarsen"):
            module = replace(module, text=re.sub(self.STORE, self.faults.pop(0), module.text))
        return super().submit(function, module, recipe, *arguments)


def test_planted_faults_are_rejected_and_the_search_goes_on():
    x, y = cuda.to_device(data()), cuda.to_device(np.zeros(N, np.float32))
    job = scale()(x, y)
    with Saboteur() as executor:
        tuning = tune(job, "time", 10, executor=executor, search_space=False)
    wrong, outside, endless, trapping = (trial for trial in tuning.trials if trial.status == "rejected")
    assert "values of y differ" in wrong.reason
    assert "out of bounds, after y" in outside.reason
    assert "failed on the GPU" in trapping.reason
    assert "did not finish" in endless.reason
    assert len(tuning.trials) >= 10
    assert tuning.verdict in ("same", "faster")
    assert not y.copy_to_host().any()
    job.function[LAUNCH](x, y)  # this process's context is unharmed
    assert y.copy_to_host().all()
    assert not psutil.Process().children()


def test_a_killed_worker_costs_one_trial():
    def kill_the_worker(tuning):
        if len(tuning.trials) == 1:
            for child in psutil.Process().children():
                if "codediff.gpu.worker" in child.cmdline():
                    os.kill(child.pid, signal.SIGKILL)

    arguments = np.random.default_rng(0).random((27, N)) + 0.5, np.zeros((27, N)), 1.2
    job = call(cuda.jit(benchmark_kernels.lbm))[LAUNCH](*arguments)
    tuning = tune(job, "time", 8, search_space=False, progress=kill_the_worker)
    assert sum("the worker died" in trial.reason for trial in tuning.trials) == 1
    assert tuning.verdict != "not measured"


def test_bench_finds_a_slowdown_and_a_wrong_result():
    loop = "v = x[i]\nfor _ in range(n):\n    v = v * float32(0.999) + float32(0.001)\ny[i] = v"
    job, x, y = call(kernel(loop, "x, y, n"))[4096, 256], data(1 << 20), np.zeros(1 << 20, np.float32)
    result = bench(job(x, y, 2000), job(x, y, 2200))
    assert (result.verdict, result.outputs_match) == ("slower", False)
    assert result.interval[0] <= result.speedup <= result.interval[1]
    assert "results differ" in str(result)
    itself = bench(job(x, y, 2000), job(x, np.zeros_like(y), 2000))
    assert (itself.verdict, itself.outputs_match) == ("same", True)
    assert bench(job(x, y, 10)).time < result.time
    assert not y.any()


def test_aliases_and_strided_views_are_kept():
    memory = data(2 * N)
    reads_own_write = scale("y[i] = float32(5)\ny[i] += x[i]")
    assert bench(
        reads_own_write(memory[::2], memory[::2]), scale("y[i] = float32(10)")(memory[::2], memory[::2])
    ).outputs_match
    backwards = scale("y[i] = x[i]")(memory[::-2], np.zeros(N, np.float32))
    assert bench(backwards, reference=memory[::-2], rtol=0).time > 0


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_other_libraries_arrays(library):
    module = pytest.importorskip(library)
    x = module.asarray(data(2 * N), **({"device": "cuda"} if library == "torch" else {}))[1::2]
    y = module.zeros_like(x)
    tuning = tune(scale("y[i] = x[i] + x[i]")(x, y), "time", 4, search_space=False, reference={"y": x + x})
    assert float(y.sum()) == 0
    tuning.kernel[LAUNCH](x, y)
    cuda.synchronize()
    assert bool((y == x + x).all())


def test_float_atomics_are_compared_within_their_noise():
    total = scale("cuda.atomic.add(y, 0, x[i])")
    x, y = data(), np.zeros(1, np.float32)
    result = bench(total(x, y), total(x, y))
    assert result.outputs_match
    assert "varies from run to run" in result.notes[0]
    assert not bench(total(x, y), scale("cuda.atomic.add(y, 0, x[i] * float32(1.01))")(x, y)).outputs_match


def test_a_racy_kernel_is_not_tuned():
    racy = scale("y[cuda.atomic.add(x, 0, 1)] = i")(np.zeros(1, np.int32), np.zeros(N, np.int32))
    with pytest.raises(Error, match="differs from run to run"):
        tune(racy, "time", 2, search_space=False)


def test_nans_compare_by_position():
    x, y = data() - 0.5, np.zeros(N, np.float32)
    root = scale("y[i] = math.sqrt(x[i])")(x, y)
    assert bench(root, scale("y[i] = math.sqrt(x[i]) if x[i] >= 0 else -math.nan")(x, y)).outputs_match
    assert not bench(root, scale("y[i] = math.sqrt(abs(x[i]))")(x, y), rtol=1.0, atol=1.0).outputs_match


def test_the_users_mistakes_are_named():
    zeros = np.zeros(N, np.float32)
    assert "too trivial" in bench(scale()(zeros, zeros.copy())).notes[0]
    with pytest.raises(Error, match="itself writes out of bounds, after y"):
        bench(scale()(data(), zeros[:-3]))
    with pytest.raises(Error, match="does not match the reference"):
        bench(scale()(data(), zeros), reference=lambda x, y: x * x)
    with pytest.raises(Error, match="itself fails on these arguments"):
        bench(call(kernel("x[0] = 1"))[1, 2048](zeros))


def test_the_gpu_compares_as_numpy_does():
    context, random = Context(0), np.random.default_rng(0)
    for name in ("f2", "f4", "f8", "c8", "i1", "u2", "i4", "i8", "u8"):
        expected = (random.normal(size=300_000) * 30).astype("f8" if name[0] in "fc" else "i8").astype(name)
        got = expected.copy()
        got[[7, 280_000]] += np.array(1, name)
        if name[0] == "f":
            expected[:5], got[:5] = (np.nan, 0.0, np.inf, 1, np.inf), (-np.nan, -0.0, np.inf, np.nan, 1)
        view = View("x", 0, describe_array(got))
        on_gpu = [cuda.to_device(array) for array in (got, expected)]
        addresses = [array.device_ctypes_pointer.value for array in on_gpu]
        for tolerance in (Tolerance(), Tolerance(1e-3, 0), Tolerance(0, 1.5)):
            wrong, _, *error = context.compare(*addresses, comparison.numbers_of(view), tolerance)
            by_numpy = comparison.mismatch("x", got, expected, tolerance) or "0 "
            assert by_numpy.startswith(f"{wrong} "), (name, tolerance)
            if name not in ("i8", "u8"):  # a double cannot tell the largest from their neighbours
                assert error == pytest.approx(comparison.largest_error(got, expected)), name


def test_the_largest_error_is_reported():
    x, y = data() + 1, np.zeros(N, np.float32)
    search = open_search(scale("y[i] = x[i]")(x, y), "time", search_space=False, rtol=0.01)
    close, far = (
        code_for(scale(f"y[i] = x[i] * float32({factor})")(x, y))._compilation.build()
        for factor in (1.001, 1.1)
    )
    with search.gpu() as gpu:
        outcome = gpu.measure(Binary(close.cubin, close.entry), 1)
        assert (outcome.fault, outcome.error) == (None, pytest.approx((0.002, 0.001), rel=0.01))
        assert gpu.compare([Binary(close.cubin, close.entry)], 0.1).errors == [None, outcome.error]
        assert (
            f"{N:,} of {N:,} values of y differ: y[0] is"
            in gpu.measure(Binary(far.cubin, far.entry), 1).fault
        )


def test_blocking_launches_do_not_reach_the_worker(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    monkeypatch.setenv("CODEDIFF_GPU_LOCK", str(tmp_path / "lock"))
    with open_search(scale()(data(), np.zeros(N, np.float32)), "time", search_space=False).gpu() as gpu:
        assert gpu.setup().time > 0
        (worker,) = (
            child for child in psutil.Process().children() if "codediff.gpu.worker" in child.cmdline()
        )
        assert worker.environ()["CUDA_LAUNCH_BLOCKING"] == "0"


def test_the_tuned_kernel_launches_saves_and_falls_back(tmp_path):
    case = next(case for case in benchmark_kernels.cases() if case.name == "stencil")
    stencil, (u, out, k) = cuda.jit(case.function), case.arguments()
    job = call(stencil)[case.grid, case.block](u, out, k)
    tuning = tune(job, "time", 16, specialize=True, search_space=False)
    assert tuning.verdict == "faster"
    assert tuning.best.edits
    loaded = load(tuning.save(tmp_path / "stencil.tuning"))
    stream = cuda.stream()
    for tuned, field in ((tuning.kernel, u), (loaded.kernel, u), (loaded.kernel, u[:40, :300].copy())):
        expected, got = np.zeros_like(field), cuda.to_device(np.zeros_like(field))
        stencil[case.grid, case.block](field, expected, k)
        tuned[case.grid, case.block, stream](cuda.to_device(field), got, cuda.to_device(k))
        stream.synchronize()
        np.testing.assert_array_equal(got.copy_to_host(), expected)
    with pytest.raises(Error, match="was tuned for"):
        loaded.kernel[case.grid, case.block](u.astype(np.float32), out, k)


def test_a_kernel_tuned_for_aligned_and_separate_arrays_is_right_on_others():
    body = "for j in range(8):\n    y[8 * i + j] = x[8 * i + j] + x[8 * i + (j + 7) % 8]"
    k, memory = kernel(body, "x, y"), data(16 * N + 8)
    job = call(k)[LAUNCH](memory[: 8 * N], memory[8 * N : 16 * N])
    plain, edited = (
        code_for(job, **options)._compilation for options in ({}, {"edits": ["aligned", "read_only"]})
    )
    baseline, artifact = (
        Artifact(each.build().cubin, each.build().entry, each.module.arch, each.build().guards)
        for each in (plain, edited)
    )
    tuned, untuned, unguarded = (
        tuned_kernel(plain.frontend.interface(), plain.module, [each], baseline)
        for each in (artifact, baseline, replace(artifact, guards=()))
    )

    def result(kernel, x_at, y_at):
        on_gpu = cuda.to_device(memory)
        kernel[LAUNCH](on_gpu[x_at : x_at + 8 * N], on_gpu[y_at : y_at + 8 * N])
        return on_gpu.copy_to_host()

    for places in ((0, 8 * N), (0, 0), (1, 8 * N + 3)):
        np.testing.assert_array_equal(result(tuned, *places), result(k, *places))
    for each in (tuned, untuned):
        each.forall(N)(cuda.to_device(memory[: 8 * N]), y := cuda.to_device(memory[: 8 * N] * 0))
        np.testing.assert_array_equal(y.copy_to_host(), result(k, 0, 8 * N)[8 * N : 16 * N])
    assert not np.array_equal(result(unguarded, 0, 0), result(k, 0, 0))


def test_the_search_for_spills_ends_in_a_verdict():
    arguments = np.random.default_rng(0).random((27, 1 << 19)) + 0.5, np.zeros((27, 1 << 19)), 1.2
    tuning = tune(call(cuda.jit(benchmark_kernels.lbm, max_registers=64))[2048, 256](*arguments), budget=24)
    assert tuning.best.stats.spill_stores < tuning.baseline.stats.spill_stores
    assert tuning.speedup == pytest.approx(tuning.baseline.time / tuning.best.time, rel=0.02)
    assert tuning.recommended == (tuning.baseline if tuning.verdict == "slower" else tuning.best)


def test_a_cluster_compiles_and_measures():
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        job = scale()(data(), np.zeros(N, np.float32))
        tuning = tune(
            job,
            "time",
            12,
            search_space=False,
            executor=client.get_executor(),
            gpu_executor=client.get_executor(),
        )
        assert tuning.verdict != "not measured"
        assert any(trial.time for trial in tuning.trials)
        assert bench(job, job, gpu_executor=client).outputs_match


def test_a_stale_dispatcher_is_pointed_out():
    k = kernel("x[i] *= FACTOR")
    k.py_func.__globals__["FACTOR"] = np.float32(3)
    k[LAUNCH](x := data())
    assert not cuda_stats(call(k)(x)).notes
    k.py_func.__globals__["FACTOR"] = np.float32(5)
    assert "older compile" in cuda_stats(call(k)(x)).notes[0]
    tuning = tune(call(k)[LAUNCH](x), budget=0, confirm=False, search_space=False)
    tuning.kernel[LAUNCH](ones := np.ones(N, np.float32))
    assert ones[0] == 3
    assert any("compiled with other globals" in note for note in tuning.notes)


def test_occupancy_agrees_with_the_driver():
    cuda.current_context()
    cases = 0
    for cap in (24, 32, 40, 56, 64, 72, 96, 128, 168, 255):
        types = cuda.float32[:, ::1]
        stats = cuda_stats(call(benchmark_kernels.gemm)(types, types, types), max_registers=cap)
        build = stats._compilation.build()
        function = cu.ModuleGetFunction(cu.ModuleLoadData(build.cubin), build.entry.encode())
        cu.FuncSetAttribute(
            function, cu.types.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 50_000
        )
        for threads in (1, 32, 33, 64, 96, 160, 256, 384, 512, 700, 1024):
            for dynamic in (0, 1, 5000, 13_999, 24_128, 37_000, 50_000):
                ours = occupancy(gpu_arch(), stats.registers, stats.shared + dynamic, threads)
                assert ours.blocks == cu.OccupancyMaxActiveBlocksPerMultiprocessor(function, threads, dynamic)
                cases += 1
    assert cases == 770


def test_the_driver_routes_stand_beside_the_others():
    job = scale()(data(), np.zeros(N, np.float32))
    table = cuda_stats(job, route="all")
    assert {"numba", "ptxas", "driver", "driver_link"} <= table.times.keys()
    assert table["driver"].registers > 0
    assert table["driver"].instructions is None
    assert "no binary" in table["driver"].notes[-1]
    assert code_diff(job, route_1="nvjitlink", route_2="driver_link").right.route == "driver_link"
    with pytest.raises(Error, match="no SASS"):
        code_diff(job, route_2="driver")


def test_the_drivers_linker_compiles_relocatable_code(samples):
    table = cuda_stats(samples / "one_call.ptx", route="all")
    assert (table["driver"].registers, table["driver_link"].registers) == (6, 24)
