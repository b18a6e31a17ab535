"""On a GPU: a binary that is wrong in code which the tuned call skips is never launched."""

import lzma
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numba import cuda

from codediff import apply, call, load, tune
from codediff.api.options import one_side
from codediff.pipeline.launching import Measuring, workload_of
from codediff.tuning.checks.checking import Checks
from codediff.tuning.checks.standalone import built_kernel, session_on
from examples.benchmark_kernels import lbm
from tests.support.cells import kernel, run_cell

pytestmark = pytest.mark.gpu
RANDOM = np.random.default_rng(0)
X = RANDOM.random(4096) + 1


def output(launched, shape, *arguments):
    copies = [cuda.to_device(value) if isinstance(value, np.ndarray) else value for value in arguments]
    launched[shape](*copies)
    return [copy for copy in copies if cuda.is_cuda_array(copy)][-1].copy_to_host()


def power_if(condition):
    body = f"if i < y.size:\n    y[i] = x[i]\n    if {condition}:\n        y[i] = math.atan(x[i] ** 0.5)"
    return kernel(body, "x, n, y")


@pytest.mark.parametrize(
    ("condition", "cold"),
    [
        ("n", (X, 1)),
        ("n == 4711", (X, 4711)),
        ("x.size > 5000", (np.resize(X, 6000), 0)),
        ("x.size > 50_000_000", (X, 0)),
        ("1000 < x[i] < 1001", (X + 999, 0)),
    ],
)
def test_an_acf_that_breaks_a_power_is_never_served(samples, condition, cold):
    k, acf = power_if(condition), samples / "breaks_pow.acf"
    tuning = tune(call(k)[16, 256](X, 0, X * 0), budget=0, acf=acf, search_space=False)
    assert "is not launched" in tuning.notes[-1]
    is_out_of_reach = "50_000_000" in condition
    assert ("values of y differ" in tuning.notes[-1], bool(tuning.unchecked)) == (
        not is_out_of_reach,
        is_out_of_reach,
    )
    arguments = ((24, 256), *cold, cold[0] * 0)
    np.testing.assert_array_equal(output(tuning.kernel, *arguments), output(k, *arguments))


@pytest.mark.parametrize("condition", ["n == 4711", "n == 4711 and x.size > 2_000_000", "1000 < x[i] < 1001"])
def test_a_fault_is_found_from_a_large_call_too(samples, condition):
    large = np.resize(X, 2**22)
    job = call(power_if(condition))[2**14, 256](large, 0, large * 0)
    tuning = tune(job, budget=0, acf=samples / "breaks_pow.acf", search_space=False)
    assert "values of y differ" in tuning.notes[-1]


def test_a_sound_acf_is_served_with_its_math_routines_checked(acf):
    k = kernel(
        "if i < y.size:\n    y[i] = math.sin(x[i]) / math.exp(x[i]) if n else math.log(x[i])", "x, n, y"
    )
    tuning = tune(call(k)[16, 256](X, 0, X * 0), budget=0, acf=acf, search_space=False)
    assert (tuning.unchecked, tuning.notes) == ([], [])


def test_a_call_of_the_users_reaches_what_no_derived_input_does(samples):
    k, acf = power_if("x.size > 3_000_000"), samples / "breaks_pow.acf"
    large = np.resize(X, 3_000_001)
    job, other = call(k)[16, 256](X, 0, X * 0), call(k)[16, 256](large, 0, large * 0)
    assert tune(job, budget=0, acf=acf, search_space=False).unchecked
    assert "values of y differ" in tune(job, budget=0, acf=acf, search_space=False, check=[other]).notes[-1]


def test_an_executors_gpu_runs_the_checks_too(samples):
    job, acf = call(power_if("n == 4711"))[16, 256](X, 0, X * 0), samples / "breaks_pow.acf"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as remote:
        tuning = tune(job, budget=0, acf=acf, search_space=False, gpu_executor=remote)
    assert "values of y differ" in tuning.notes[-1]


@cuda.jit
def product(a, b, c, as_angle):
    j, i = cuda.grid(2)
    h, w = c.shape[0] // 2, c.shape[1] // 2
    t00 = t01 = t10 = t11 = 0.0
    for k in range(a.shape[1]):
        a0, a1, b0, b1 = a[i, k], a[i + h, k], b[k, j], b[k, j + w]
        t00 += a0 * b0
        t01 += a0 * b1
        t10 += a1 * b0
        t11 += a1 * b1
    if as_angle:
        t00 = math.atan((t00 * t00 + t11 * t11) ** 0.5) * 57.29578
    c[i, j], c[i, j + w], c[i + h, j], c[i + h, j + w] = t00, t01, t10, t11


@pytest.mark.parametrize("way", ["with its call", "alone", "apply"])
def test_an_old_file_whose_winner_is_wrong_gives_right_values(samples, tmp_path, way):
    path = tmp_path / "product.tuning"
    saved = lzma.decompress((samples / "breaks_pow.tuning.xz").read_bytes())
    path.write_bytes(saved.replace(b"NVIDIA H100 80GB HBM3", cuda.get_current_device().name.encode()))
    (a, b), shape = RANDOM.random((2, 768, 768), np.float32), ((12, 48), (32, 8))
    tuning = load(path, call(product)[shape](a, b, a * 0, False)) if way == "with its call" else load(path)
    assert tuning.best.controls.acf and len(tuning.trials) == 160
    for as_angle in (False, True):
        expected = output(product, shape, a, b, a * 0, as_angle)
        with apply(tmp_path if way == "apply" else None) as applied:
            got = output(product if way == "apply" else tuning.kernel, shape, a, b, a * 0, as_angle)
        np.testing.assert_array_equal(got, expected)
    assert applied.served if way == "apply" else tuning.recommended.number != tuning.best.number


def test_the_panel_confirms_fewer_spills_and_says_what_was_checked(search_spaces, monkeypatch, tmp_path):
    capped, shape = cuda.jit(lbm, max_registers=64), (64, 256)
    arguments = RANDOM.random((27, 1 << 14)) + 0.5, np.zeros((27, 1 << 14)), 1.2
    monkeypatch.chdir(tmp_path)
    shell = pytest.importorskip("IPython").InteractiveShell.instance()
    shell.run_line_magic("reload_ext", "codediff")
    shell.user_ns["job"] = call(capped)[shape](*arguments)
    tuning = shell.run_cell("%cuda_tune budget=20 confirm=False wait=False job").result
    tuning.wait()
    tuning.panel.buttons["Confirm on GPU"].click()
    tuning.wait()
    shell.clear_instance()
    assert tuning.verdict != "not measured"
    assert tuning.best.stats.spill_stores < tuning.baseline.stats.spill_stores
    assert "which reached all of its code" in " ".join(str(tuning).split())
    np.testing.assert_array_equal(output(tuning.kernel, shape, *arguments), output(capped, shape, *arguments))


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("y[places[i]] = x[i]", (X, RANDOM.permutation(X.size), X * 0)),
        # With more places, the lanes of a warp write in step into each other's rows.
        ("for j in range(places.size):\n        y[i, j] = x[i] + j", (X, X[:8], np.zeros((X.size, 8)))),
    ],
)
def test_a_race_that_only_derived_inputs_have_rejects_nothing(body, arguments):
    job = call(kernel(f"if i < x.size - 64:\n    {body}", "x, places, y"))[16, 256](*arguments)
    own, other = (
        one_side(job, options, "cuda").compilation for options in ({}, {"edits": {"block_shape": 4}})
    )
    with session_on(workload_of([own], Measuring()), built_kernel(own)) as gpu:
        result = Checks(built_kernel(own), [gpu]).check(built_kernel(other))
    assert result.fault is None and result.inputs > 10


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        ("y[i + (1 << 40)] = 1", "failed on the GPU"),
        ("while cuda.atomic.max(y, i, 0) >= 0: pass", "did not finish"),
    ],
)
def test_a_binary_that_strays_or_hangs_on_a_derived_input_is_at_fault(harm, fault):
    jobs = (
        call(kernel(f"y[i] = x[i]\nif not n:\n    {line}", "x, n, y"))[16, 256] for line in ("y[i] = 0", harm)
    )
    own, other = (one_side(job(X, 1, X * 0), {}, "cuda").compilation for job in jobs)
    with session_on(workload_of([own], Measuring()), built_kernel(own)) as gpu:
        result = Checks(built_kernel(own), [gpu]).check(built_kernel(other))
    assert "n is 0" in result.fault and fault in result.fault


SHARED = """
extern "C" __global__ void k(const float* x, int n, int mode, float* y) {
  extern __shared__ float tile[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = i < n ? x[i] : 0;
  __syncthreads();
  if (i < n) y[i] = mode == 3 ? __shfl_xor_sync(__activemask(), tile[threadIdx.x], 0) * 3 : tile[255 - threadIdx.x];
}
"""
TRITON = """
    import triton
    import triton.language as tl

    @triton.jit
    def k(x, y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + at, mask=at < n, other=0.0)
        tl.store(y + at, tl.where(values < 0, tl.exp(values), values - tl.sum(values, 0)), mask=at < n)
"""


@pytest.mark.parametrize("language", ["c++", "triton"])
def test_other_compilers_kernels_are_covered(language):
    x = X.astype(np.float32)
    if language == "triton":
        pytest.importorskip("triton")
        x = pytest.importorskip("torch").from_numpy(x).cuda()
        job = call(run_cell(TRITON)["k"])[(16,)](x, x * 0, 4000, BLOCK=256)
    else:
        job = call(SHARED)[16, 256, 0, 1024](x, 4000, 0, x * 0)
    tuning = tune(job, budget=0, ptxas_options="-O1", search_space=False)
    assert (tuning.unchecked, tuning.notes) == ([], [])
    assert tuning.baseline._record.check.inputs > 10
