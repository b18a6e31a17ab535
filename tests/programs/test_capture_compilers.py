"""Capturing Triton, PyTorch and CuPy; and, on a GPU, that what is captured is what ran."""

import contextlib
import sys
import time
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

from codediff import Error, bench, call, capture, code_diff, code_for, cuda_stats
from codediff.api.options import one_side
from codediff.plugin import Call, Launched
from codediff.programs.arguments import Arguments
from codediff.programs.series import Series
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import gpu_arch
from tests.programs.test_capture import UFUNCS, python
from tests.support.cells import kernel, run_cell

pytestmark = pytest.mark.filterwarnings("ignore:Host array used")
DEVICE = "cuda" if gpu_arch() else "cpu"

TRITON = """
    import triton
    import triton.language as tl

    @triton.jit
    def double(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

    configs = [triton.Config({"BLOCK": 128}, num_warps=2), triton.Config({"BLOCK": 1024}, num_warps=8)]
    tuned = triton.autotune(configs, key=["n"])(double)
"""
RAW = 'extern "C" __global__ void twice(float* x, int n) { int i = threadIdx.x; if (i < n) x[i] *= 2; }'


def code_of(target):
    return Cubin(one_side(target, {}, "cuda").compilation.build().cubin).code_digest()


def arguments_of(captured):
    return call(captured).args


def test_triton_launches_keep_their_constants_and_their_grid():
    torch, cell = pytest.importorskip("torch"), run_cell(TRITON)
    x = torch.ones(4096, dtype=torch.bfloat16, device=DEVICE)
    out, n = torch.empty_like(x), 4096
    with capture() as run:
        for _ in range(3):
            cell["double"][lambda meta: (n // meta["BLOCK"],)](x, out, n, BLOCK=512, num_warps=2)
        cell["double"][(8,)](x[1:], out, n - 1, BLOCK=512, num_warps=2)
        cell["tuned"][lambda meta: (n // meta["BLOCK"],)](x, out, n)
        n = 0
    assert [(k.name, k.launches) for k in run] == [("double", 3), ("double", 1), ("double", 1)]
    assert "BLOCK=512" in run[0].signature and "lambda meta" in run[0].source.text
    assert code_diff(run[0], call(cell["double"])[(8,)](x, out, 4096, BLOCK=512, num_warps=2)).identical
    assert code_of(run[0]) != code_of(run[1])  # the second is not aligned
    assert call(run[2]).function is cell["tuned"] and call(run[2]).config({"BLOCK": 128}) == (32,)
    assert type(cell["double"]).run.__module__.startswith("triton")


def test_a_captured_triton_kernel_is_the_compile_that_ran():
    pytest.importorskip("triton")
    x = np.zeros(512, np.float32)
    small, large = (call(run_cell(TRITON)["double"])[(1,)](x, x, 512, BLOCK=size) for size in (128, 512))
    captured = replace(small, ran=one_side(large, {}, "cuda").compilation.frontend._compiled)
    assert code_of(captured) == code_of(large) != code_of(small)
    assert code_of(captured(x, x, 512, BLOCK=128)) == code_of(small)
    assert cuda_stats(captured, num_warps=2).occupancy.block == 64


def test_a_raw_kernel_made_before_the_capture_is_seen():
    cupy = pytest.importorskip("cupy")
    raw, x = cupy.RawKernel(RAW, "twice"), (cupy if gpu_arch() else np).zeros(32, np.float32)
    own, flags = cupy.RawKernel.__call__, cupy.RawKernel.__flags__ & 0x100
    with capture() as run:
        raw((1,), (32,), (x, np.int32(32)))
        cupy.RawKernel(RAW, "twice")((1,), (32,), (x, np.int32(32)))
    assert run["twice"].launches == 2 and "FADD" in str(code_for(run["twice"], "sass"))
    assert (cupy.RawKernel.__call__, cupy.RawKernel.__flags__ & 0x100) == (own, flags)


@pytest.mark.gpu
def test_numbas_captured_code_is_the_binary_that_ran():
    x = cuda.to_device(np.ones(3000, np.float32))
    k = kernel("if i < x.size:\n    x[i] = math.sin(x[i])", decorator="@cuda.jit(fastmath=True)")
    with capture() as run:
        cell = run_cell(UFUNCS)
        k.forall(3000)(x)
        cell["add"](x, 2)
        cell["row_sum"](np.ones((50, 7), np.float32), np.float32(1))
        assert cell["largest"](cuda.to_device(np.arange(1000.0))) == 999
    assert len(run) == 4
    for captured in run:
        ran = call(captured).function.overloads.values()
        assert code_of(captured) in [Cubin(bytes(one.library.get_cubin().code)).code_digest() for one in ran]
    heavy = kernel(
        "a = cuda.local.array(60, float64)\nfor n in range(60):\n    a[n] = x[i + n]\n"
        "for n in range(60):\n    x[i + n] = a[59 - n] * a[n * 7 % 60]"
    )
    with capture() as run:
        heavy.forall(1)(y := cuda.to_device(np.ones(2000)))
    assert cuda_stats(call(heavy).forall(1)(y)).occupancy.block == cuda_stats(run[0]).occupancy.block


@pytest.mark.gpu
def test_tritons_and_inductors_captured_code_is_the_binary_that_ran():
    import torch

    cell, x = run_cell(TRITON), torch.rand(1 << 16, device="cuda")
    out = torch.empty_like(x)
    compiled = torch.compile(lambda x: (x.sin() + x.to(torch.float16)).view(256, -1).sum(1).cpu())
    with capture() as run:
        ran = [
            cell["double"][(128,)](x, out, x.numel(), BLOCK=512),
            cell["tuned"][lambda meta: (x.numel() // meta["BLOCK"],)](x, out, x.numel()),
        ]
        sums = [compiled(x) for _ in range(3)]
    assert torch.equal(out, 2 * x) and torch.allclose(
        sums[2], (x.sin() + x.half()).view(256, -1).sum(1).cpu(), rtol=1e-3
    )
    assert [k.launches for k in run] == [1, 1, 3] and all(k.time for k in run), run
    assert [code_of(k) for k in run.kernels[:2]] == [Cubin(k.asm["cubin"]).code_digest() for k in ran]
    assert torch.equal(arguments_of(run[0])[0], x.cpu()) and bench(run[0]).to_dict()
    generated = call(run[2]).function
    folder = torch._inductor.runtime.runtime_utils.triton_cache_dir(0)
    (cubin,) = (Path(folder) / generated.launchers[0].cache_hash).glob("*.cubin")
    assert code_of(run[2]) == Cubin(cubin.read_bytes()).code_digest()


@pytest.mark.gpu
def test_pytorchs_copies_are_listed():
    import torch

    host, pinned = torch.ones(1000), torch.ones(500).pin_memory()
    with capture() as run:
        x = host.cuda().to(torch.float64).to("cuda")
        pinned.to("cuda", non_blocking=True)
        pinned.copy_(x[:500].float())
        assert x.sum().item() == 1000 and x.cpu().shape == host.cpu().shape
    assert [(t.direction[0], t.bytes, t.pinned) for t in run.transfers] == [
        ("h", 4000, False),
        ("h", 2000, True),
        ("d", 2000, True),
        ("d", 8, False),
        ("d", 8000, False),
    ]
    assert "to" not in vars(torch.Tensor)


@pytest.mark.gpu
def test_cupys_captured_code_is_the_binary_that_ran(monkeypatch):
    import cupy

    ran, program = set(), cupy.cuda.compiler._NVRTCProgram
    real = program.compile

    def compile(*args, **kwargs):
        result = real(*args, **kwargs)
        if result[0].startswith(b"\x7fELF"):
            ran.add(Cubin(result[0]).code_digest())
        return result

    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    monkeypatch.setattr(program, "compile", compile)
    raw = cupy.RawKernel(RAW + "// ran", "twice")
    squares = cupy.ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y)", "squares")
    norm = cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "length")
    earlier = cupy.ones((64, 32), np.float32)
    cupy.exp(earlier)
    with capture() as run:
        x = cupy.asarray(np.ones((64, 32), np.float32))
        raw((1,), (32,), (x, np.int32(32)))
        for _ in range(3):
            z = squares(x, x[0])
        lengths = norm(z, axis=1)
        total = cupy.exp(x).max(axis=0)
        assert lengths.get()[1] == pytest.approx(32**0.5) and float(total[0]) == pytest.approx(np.e**2)
    assert [k.name for k in run if code_of(k) not in ran] == [], run
    assert [(k.name, k.launches) for k in run] == [
        ("twice", 1),
        ("squares", 3),
        ("length", 1),
        ("cupy_exp", 1),
        ("cupy_max", 1),
    ]
    assert [(t.direction[0], t.bytes) for t in run.transfers] == [("h", 8192), ("d", 256), ("d", 4)]
    assert all(k.time for k in run), run
    assert bench(run["squares"]).to_dict()


@pytest.mark.gpu
def test_times_are_the_gpus_and_leave_out_hidden_copies():
    spin = kernel("for _ in range(n):\n    x[i] = math.sqrt(x[i] + 1)", "x, n")
    short = kernel("x[i] += 1")
    x, host = cuda.to_device(np.ones(1024)), np.ones(1 << 24)
    spin[4, 256](x, 1)
    cuda.synchronize()
    with capture() as run:
        started = time.perf_counter()
        for _ in range(20):
            spin[4, 256](x, 50_000)
        cuda.synchronize()
        elapsed = time.perf_counter() - started
        for _ in range(3):
            short[4, 256](host)
    assert run[0].time == pytest.approx(elapsed, rel=0.5) and run[0].share > 0.9, run
    assert run[1].time < min(t.time for t in run.transfers), run


@pytest.mark.gpu
def test_findings_name_dominant_copies_and_launch_overhead():
    pytest.importorskip("cupti")
    k, host = kernel("x[i] += 1"), np.ones(1 << 23)
    with capture() as copying:
        k[4, 256](x := cuda.to_device(host))
        x.copy_to_host()
    with capture() as launching:
        for _ in range(2000):
            k[4, 256](x)
    assert [f.kind for f in copying.findings] == ["copies_dominate"], copying
    assert [f.kind for f in launching.findings] == ["launch_overhead"], launching


@pytest.mark.gpu
def test_arguments_are_copied_before_the_launch_within_the_limit():
    k, stream = kernel("x[i] = y[i] + 1", "x, y"), cuda.stream()
    x = cuda.to_device(np.arange(300.0), stream)
    with capture() as run, capture(max_bytes=100) as small:
        k[1, 64, stream](x[100:], x[::2])
    first, second = arguments_of(run[0])
    assert first[:3].tolist() == [100, 101, 102] and second[:3].tolist() == [0, 2, 4]
    assert np.shares_memory(first, second) and bench(run[0]).to_dict()
    assert code_diff(small[0], run[0]).identical
    with pytest.raises(Error, match="max_bytes=2400"):
        bench(small[0])


@pytest.mark.gpu
def test_graphs_and_a_closed_context_do_no_harm():
    python("""if True:
        import codediff, cupy, numpy as np
        with codediff.capture() as run:
            x, stream = cupy.ones(64), cupy.cuda.Stream(non_blocking=True)
            x *= 2
            cupy.cuda.Device().synchronize()
            with stream:
                stream.begin_capture()
                x *= 2
                graph = stream.end_capture()
                graph.launch()
                stream.synchronize()
            assert float(x[0]) == 4
    """)
    python("""if True:
        import codediff, numpy as np
        from numba import cuda
        @cuda.jit
        def k(x):
            x[0] += 1
        with codediff.capture() as run:
            k[1, 1](x := cuda.to_device(np.zeros(1)))
            assert x.copy_to_host()[0] == 1
            del x
            cuda.close()
        assert run["k"].time
    """)


def test_a_plugin_offers_capture_through_the_contract(monkeypatch):
    library = types.ModuleType("fill_library")
    library.launch = own = lambda x: "launched"

    @contextlib.contextmanager
    def intercept(watcher):
        def launch(x):
            launched = Launched("fill", "float*", Call(RAW, (1, 32), (x, 32)))
            return watcher.launch("fill", 1, lambda: launched, lambda: own(x))

        library.launch = launch
        try:
            yield
        finally:
            library.launch = own

    plugin = types.SimpleNamespace(interceptors={"fill_library": intercept})
    monkeypatch.setitem(sys.modules, "fill_library", library)
    monkeypatch.setattr("codediff.programs.hooks.frontends", lambda: [plugin])
    with capture() as run:
        assert library.launch(np.zeros(32, np.float32)) == "launched"
    assert library.launch is own and cuda_stats(run)["fill"].occupancy.block == 32


def test_copies_keep_values_strides_alignment_and_overlaps():
    memory = np.arange(1000.0)
    given = memory[101:], (memory[:600:3][::-1], 7), memory[:0], np.ones((3, 4), np.int8, order="F")
    arguments = Arguments(Call(None, None, given))
    first, (second, number), empty, other = arguments.copied(0).args
    assert arguments.size == 8012 and number == 7 and empty.size == 0 and other.flags.f_contiguous
    assert np.array_equal(second, given[1][0]) and second.strides == (-24,)
    assert first.ctypes.data % 256 == given[0].ctypes.data % 256
    first[1] = -1
    assert -1 in second and -1 not in memory


def test_a_sample_of_the_launches_estimates_their_total():
    series, timed = Series(), 0
    for launch in range(100_000):
        if report := series.count_one():
            timed += 1
            report((5e-6, 15e-6)[launch % 2] if launch else 1.0, launch > 0)  # the first compiles
    assert series.total == pytest.approx(1.0, rel=0.05) and timed < 3000
