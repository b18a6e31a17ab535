"""On a GPU: a tuned kernel computes what the original does, whatever it is called with."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver
from numba import cuda

from codediff import Error, bench, call, load, tune
from codediff.toolchain.loaded_binary import LoadedBinary
from tests.support.cells import kernel, run_cell

pytestmark = pytest.mark.gpu
N = 1 << 22
EITHER = "y[i] = (b[i] if use_b else a[i]) + 1\ny[i] += b[i] if use_b else a[i]"


@pytest.fixture
def served(monkeypatch):
    """The launches of tuned binaries, as opposed to the user's own."""
    launches, real = [], LoadedBinary.bind

    def bind(*args):
        send = real(*args)
        return lambda *more: launches.append(more) or send(*more)

    monkeypatch.setattr(LoadedBinary, "bind", bind)
    return launches


def untried(job):
    return tune(job, budget=0, confirm=False, search_space=False)


def test_an_address_that_may_be_the_output():
    either = kernel(EITHER, "a, b, y, use_b")
    a, y = (cuda.to_device(np.random.default_rng(seed).random(N, "f4")) for seed in (0, 1))
    tuning = tune(call(either)[N // 256, 256](a, y, y, False), "time", 16, search_space=False)
    for each in (either, tuning.kernel, load(Path(__file__).parents[1] / "data" / "either.tuning").kernel):
        a, y = cuda.to_device(np.ones(N, "f4")), cuda.to_device(np.full(N, 10, "f4"))
        each[N // 256, 256](a, y, y, True)
        assert y[0] == 22


def test_constant_memory_is_carried(served, tmp_path):
    cupy = pytest.importorskip("cupy")
    module = cupy.RawModule(
        code='__constant__ float c[4]; extern "C" __global__ void k(float* y) { y[threadIdx.x] += c[1]; }'
    )
    c, y = cupy.ndarray(4, "f4", module.get_global("c")), cupy.arange(32, dtype="f4")
    c[:] = 7
    job = call(module.get_function("k"))[1, 32](y)
    tuning = tune(job, "time", 2, search_space=False, reference=y + 7)
    path = tuning.save(tmp_path / "k.tuning")
    for tuned, value in ((tuning.kernel, 7), (tuning.kernel, 9), (load(path, job).kernel, 11)):
        c[:] = value
        tuned((1,), (32,), (got := cupy.ones(32, "f4"),))
        assert got[0] == value + 1
    assert len(served) == 3
    with pytest.raises(Error, match="which the host may have set"):
        load(path).kernel((1,), (32,), (y,))


def test_a_variable_that_the_kernel_writes(served):
    cupy = pytest.importorskip("cupy")
    source = '__device__ int count; extern "C" __global__ void k(int* y, float a) { *y = count += a; }'
    module, y = cupy.RawModule(code=source), cupy.zeros(1, "i4")
    count = cupy.ndarray(1, "i4", module.get_global("count"))
    count[0] = 5
    job = call(module.get_function("k"))[1, 1](y, 1.0)
    tuning = tune(job, "time", 2, search_space=False, reference=np.int32([6]))
    for _ in range(2):
        tuning.kernel[1, 1](y, 1.0)
    assert (y[0], count[0], served) == (7, 7, [])
    assert any("may write its module's variable count" in note for note in tuning.notes)
    quiet = source.replace("*y = count += a", "count += a; *y = 1")
    assert not bench(call(quiet)[1, 1](y, 1.0), call(quiet)[1, 1](y, 2.0)).outputs_match


@pytest.mark.parametrize("lto", [False, True])
def test_what_a_setup_callback_sets(lto, tmp_path):
    def setup(code):
        driver.cuMemcpyHtoD(driver.cuLibraryGetGlobal(code.handle, b"scale")[1], np.float32([7]), 4)

    source = (
        '__device__ float scale; extern "C" __device__ int f(float* r, float v) { *r = v * scale; return 0; }'
    )
    k = kernel("x[0] = f(x[0])", decorator="")
    k.__globals__["f"] = cuda.declare_device("f", "float32(float32)")
    k, x = cuda.jit(k, link=[cuda.CUSource(source, setup_callback=setup)], lto=lto), np.ones(1, "f4")
    assert bench(call(k)[1, 1](x), reference=np.float32([7])).time > 0
    tuning = untried(call(k)[1, 1](x))
    tuning.kernel[1, 1](x)
    assert x[0] == 7
    with pytest.raises(Error, match="scale"):
        load(tuning.save(tmp_path / "k.tuning")).kernel[1, 1](x)


def test_another_declared_signature(served):
    fill = kernel(
        "y[0] = value", "value, y", '@cuda.jit(["void(float32, float64[:])", "void(float64, float64[:])"])'
    )
    tuned = untried(call(fill)[1, 1](np.float32(1), y := np.zeros(1))).kernel
    tuned[1, 1](0.1, y)
    assert (y[0], len(served)) == (0.1, 0)
    tuned[1, 1](np.float32(0.1), y)
    assert (y[0], len(served)) == (np.float32(0.1), 1)


def test_it_behaves_as_a_kernel_of_numbas(served):
    k = kernel(
        "if x[i] < 0:\n    raise ValueError('negative')\nx[i] += 1",
        decorator="@cuda.jit(debug=True, opt=False)",
    )
    tuned, stream = untried(call(k)[1, 4](x := np.arange(4.0))).kernel, cuda.stream()
    tuned[1, 4](x)
    tuned[1, 4, stream](on_gpu := cuda.to_device(x, stream))
    stream.synchronize()
    assert list(on_gpu.copy_to_host()) == [2, 3, 4, 5]
    messages = []
    for each in (k, tuned):
        with pytest.raises(ValueError, match="negative") as raised:
            each[1, 4](np.array([1.0, 2, -1, 3]))
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    assert len(served) == 3
    assert list(tuned.get_regs_per_thread().values()) == list(k.get_regs_per_thread().values())
    tuned.forall(4)(integers := np.arange(4))
    assert (list(integers), len(served)) == ([1, 2, 3, 4], 3)


def test_large_shared_memory_follows_the_compiler():
    k, x = kernel("cuda.shared.array(0, float32)[i] = x[i]\nx[i] += 1"), cuda.to_device(np.zeros(4, "f4"))
    with pytest.raises(Error, match="which Numba cannot launch"):
        bench(call(k)[1, 4, 0, 60_000](x))
    with pytest.raises(Exception, match="INVALID_VALUE"):
        untried(call(k)[1, 4](x)).kernel[1, 4, 0, 60_000](x)
    source = """extern "C" __global__ void k(float* x) {
        __shared__ float fixed[10240];
        extern __shared__ float more[];
        fixed[threadIdx.x] = more[4000 + threadIdx.x] = threadIdx.x;
        __syncthreads();
        x[threadIdx.x] = fixed[3] + more[4002];
    }"""
    untried(call(source)[1, 4, 0, 16384](x)).kernel[1, 4, 0, 16384](x)
    assert list(x.copy_to_host()) == [5] * 4


def test_an_array_with_dlpack_alone(served):
    class Bare:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    x = pytest.importorskip("cupy").arange(64, dtype="f4")
    job = call(kernel("x[i] += 1"))[1, 32](Bare(x[::2]))
    assert bench(job, reference=x[::2] + 1).time > 0
    untried(job).kernel[1, 32](Bare(x[::2]))
    assert (x[:4].tolist(), len(served)) == ([1, 1, 3, 3], 1)


TRITON = """
import triton, triton.language as tl

@triton.jit
def times(x, FACTOR: tl.constexpr = 2):
    at = x + tl.arange(0, 128)
    tl.store(at, tl.load(at) * FACTOR)

@triton.autotune([triton.Config({"BLOCK": 128}, pre_hook=lambda named: named["total"].zero_())], key=[])
@triton.jit
def add_up(x, total, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.arange(0, BLOCK))))
"""


def test_a_triton_constant_left_at_its_default(served):
    torch, times = pytest.importorskip("torch"), run_cell(TRITON)["times"]
    x = torch.ones(128, device="cuda")
    tuned = untried(call(times)[(1,)](x, FACTOR=5)).kernel
    tuned[(1,)](x)
    assert (x[0].item(), len(served)) == (2, 0)
    with torch.cuda.stream(torch.cuda.Stream()), warnings.catch_warnings(action="error"):
        tuned[(1,)](x, 5)
        tuned[(0,)](x, 5)
        assert (x[0].item(), len(served)) == (10, 1)


def test_tritons_hooks_run_when_timing():
    torch, add_up = pytest.importorskip("torch"), run_cell(TRITON)["add_up"]
    x, total = torch.arange(128, device="cuda"), torch.full((1,), 1000, device="cuda")
    add_up.fn.add_pre_run_hook(lambda *args, **kwargs: x.mul_(2))
    assert bench(call(add_up)[(1,)](x, total), reference=np.array([127 * 128])).time > 0
    assert (total.item(), x[1].item()) == (1000, 1)


def test_repeated_launches_take_each_calls_own_values(served):
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    raw = cupy.RawKernel('extern "C" __global__ void k(float* y, float a, int n) { y[n] += a; }', "k")
    arrays = [cupy.zeros(3, "f4") for _ in range(2)]
    tuned = untried(call(raw)((1,), (1,), (arrays[0], 1.0, 0))).kernel
    for n in range(6):
        tuned((1,), (1,), (arrays[n % 2], np.float32(n), n // 2))
    assert ([y.tolist() for y in arrays], len(served)) == ([[0, 2, 4], [1, 3, 5]], 6)
    tensors = [torch.full((128,), float(n), device="cuda") for n in range(3)]
    tuned = untried(call(run_cell(TRITON)["times"])[(1,)](tensors[0], FACTOR=5)).kernel
    for x in tensors:
        tuned[(1,)](x, FACTOR=5)
    assert ([x[7].item() for x in tensors], len(served)) == ([0, 5, 10], 9)
