"""Where a capture's time goes, and what a program can gain: on made-up events, and on a GPU."""

import time

import numpy as np
import pytest
from numba import cuda

from codediff import apply, call, capture, code_diff, code_for, tune
from codediff.programs.account import activity, ledger
from codediff.programs.account.events import CALL, NOBODY, SPAN, WORK, Kind
from codediff.programs.account.replay import Scales
from codediff.toolchain.device import gpu_arch
from tests.programs.test_capture import python
from tests.support.cells import kernel, run_cell
from tests.support.dispatching import keep_a_winner
from tests.support.stand_in_cupti import StandInCupti

pytestmark = pytest.mark.filterwarnings("ignore:Host array used")
US = 1e-6


def made_up(steps, dispatch, kernel, waits):
    """A loop of 10 µs of host code, then a launch of kernel 0; times are in µs."""
    book, now, gpu_free = ledger.Ledger(), 0.0, 0.0
    for step in range(steps):
        started, now = now + 10, now + 10 + dispatch
        spans = [(started, now, Kind.DISPATCH, 7, 0), (now - 3, now, Kind.LAUNCH, 7, 0)]
        calls = [(now - 2, now - 1, Kind.LAUNCH, 7, 2 * step)]
        gpu_free = max(now, gpu_free + 1) + kernel
        work = [(gpu_free - kernel, gpu_free, Kind.LAUNCH, 2 * step, 0, 0, NOBODY)]
        if waits or step == steps - 1:
            calls.append((now, gpu_free + 2, Kind.WAIT, 7, 2 * step + 1))
            now = gpu_free + 2
        tables = [np.array(rows, columns) for rows, columns in ((spans, SPAN), (calls, CALL), (work, WORK))]
        for table in tables:
            table["start"] *= US
            table["end"] *= US
        book._arrived[0].frombytes(tables[0].tobytes())
        book.add_records(*tables[1:])
    book.close(now * US)
    return book


def test_the_parts_add_up_to_the_wall_time():
    book = made_up(100, dispatch=50, kernel=20, waits=True)
    split = {
        part: round(seconds / US / 100) for part, seconds in book.timeline.split().items() if seconds > US
    }
    assert split == {"gpu": 20, "launching": 50, "waiting": 2, "host": 10}
    assert book.timeline.wall == pytest.approx(8200 * US)
    assert book.totals == {(Kind.LAUNCH, 0, 0): ledger.Total(100, pytest.approx(2000 * US))}


@pytest.mark.parametrize(
    ("kernel", "waits", "quick", "tuned"),
    [
        (4, False, 60 / 20, 60 / 20),  # the host bounds it, before and after
        (39, False, 60 / 40, 60 / 20.5),  # quick launches leave the GPU to bound it
        (199, False, 1, 200 / 100.5),  # the GPU bounds it from the start
        (38, True, 100 / 60, 100 / 41),  # nothing overlaps, so the savings add up
    ],
)
def test_the_replay_gains_only_what_bounds_the_program(kernel, waits, quick, tuned):
    book = made_up(300, dispatch=50, kernel=kernel, waits=waits)
    plain, *faster = (
        book.replayed_seconds(Scales(*scales)) for scales in (({}, {}), ({}, {0: 0.2}), ({0: 0.5}, {0: 0.2}))
    )
    assert [plain / seconds for seconds in faster] == pytest.approx([quick, tuned], rel=0.03)


def test_folding_keeps_the_sums_and_the_forecast_in_bounded_memory(monkeypatch):
    whole = made_up(3000, dispatch=50, kernel=38, waits=True)
    monkeypatch.setattr(ledger, "MOST_EVENTS", 200)
    monkeypatch.setattr(ledger, "_SAMPLED_WORK", 20)
    folded, scales = made_up(3000, dispatch=50, kernel=38, waits=True), Scales({0: 0.5}, {0: 0.2})
    assert folded.totals.keys() == whole.totals.keys() and folded.totals[Kind.LAUNCH, 0, 0].count == 3000
    assert folded.timeline.split() == pytest.approx(whole.timeline.split(), abs=1e-3)
    assert folded.replayed_seconds(scales) == pytest.approx(whole.replayed_seconds(scales), rel=0.05)
    assert sum(len(sample.events.work) for sample in folded._samples) < 600


@pytest.mark.skipif(bool(gpu_arch()), reason="it replaces the launch of the stand-in for a GPU")
def test_records_go_to_the_hook_that_they_were_made_under_or_else_to_others(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_EVENTS", 4)  # the spans fill up long before any record comes
    gpu, k, symbol = StandInCupti(monkeypatch), kernel("x[0] += 1"), "_ZN8__main__1kB2v1B2cwE"
    with capture() as run, monkeypatch.context() as patch:
        x = cuda.device_array(4)
        patch.setattr("numba.cuda.dispatcher.launch", lambda *_: gpu.kernel(symbol, 0.002))
        for _ in range(3):
            k[1, 1](x)
            gpu.kernel("_Z4gemmIfEvPT_", 0.01)
        gpu.kernel(symbol, 0.002, graph=5)
        gpu.copy(4096, 0.003)
    assert run.partial is None and (run["k"].launches, run["k"].time) == (4, pytest.approx(0.008, rel=0.01))
    assert [(other.name, other.launches) for other in run.others] == [("gemm<float>(float*)", 3)]
    assert run["k"].share == pytest.approx(8 / 38, rel=0.01) and run.gpu_time == pytest.approx(
        0.038, rel=0.01
    )
    assert [(one.direction, one.bytes, one.pinned) for one in run.transfers] == [
        ("host_to_device", 4096, True)
    ]
    assert (
        sum(run.split.values()) == pytest.approx(run.wall) and run.split["compiling"] > run.split["launching"]
    )
    monkeypatch.setattr(type(run), "computed", True)
    assert str(run).splitlines()[1].startswith("Wall time") and "<img" in run.to_html()
    with capture() as taken:
        gpu.kernel("gemm", 0.001)
        gpu.is_taken = True
    assert "Another profiler" in taken.partial and not taken.others and "is partial" in str(taken)


def test_a_partial_account_says_so_and_draws_no_conclusion(monkeypatch):
    monkeypatch.setattr(activity.cupti, "load", lambda: 1 / 0)
    k, x = kernel("x[0] += 1"), np.ones(1 << 20)
    with capture() as run:
        for _ in range(10):
            k[1, 1](x)
    assert run.partial and (run.gpu_time, run.split, run.others) == (None, None, []) and run.wall > 0
    assert [finding.kind for finding in run.findings] == ["repeated_copy"]
    assert ("is partial" in str(run)) == bool(gpu_arch()) == bool(run[0].time)
    assert str(run).endswith('store="tuned")' if gpu_arch() else "codediff.cuda_stats(run)")


def test_a_kernel_that_cannot_be_tuned_is_skipped_even_if_it_is_the_only_one():
    with capture() as run:
        kernel("x[0] += 1")[1, 1](np.ones(4))
    tuned = tune(run, budget=2, search_space=False, edits={"block_shape": 2048})
    assert len(tuned) == 0 and "k" in tuned.skipped and "Skipped" in str(tuned)


CUPY_MODULES = """
    import gc, cupy

    def scale(x, factor, count):
        i = cuda.grid(1)
        if i < count:
            x[i, 1] *= factor

    def load(how, *args):
        if how == "dispatcher":
            compiled = next(iter(cuda.jit(fastmath=True)(scale).specialize(*args).overloads.values()))
            ptx = compiled._codelibrary.get_asm_str()
        else:
            ptx, _ = cuda.compile_ptx_for_current_device(scale, (float64[:, ::1], float64, int64), fastmath=True)
        module = cupy.cuda.function.Module()
        module.load(ptx.encode())
        function = module.get_function(ptx.partition(".entry ")[2].partition("(")[0])
        gc.collect()
        return function

    def launch(function, x, factor):
        function((len(x) // 128,), (128,), [0, 0, x.size, 8, x, *x.shape, *x.strides, factor, len(x)])
"""


@pytest.mark.parametrize("how", ["dispatcher", "compile_ptx"])
def test_numbas_ptx_in_a_cupy_module_is_captured(how):
    cupy, library = pytest.importorskip("cupy"), run_cell(CUPY_MODULES)
    with capture() as run:
        x = cupy.asarray(np.ones((256, 2)))
        function = library["load"](how, x, 2.0, 256)
        for _ in range(3):
            library["launch"](function, x, 2.0)
    assert [(one.name, one.signature, one.launches) for one in run] == [
        ("scale", "float64[:, ::1], float64, int64", 3)
    ]
    own = cuda.jit(library["scale"], fastmath=True, lto=False)
    assert code_diff(run[0], call(own)[2, 128](np.ones((256, 2)), 2.0, 256)).identical
    assert "DMUL" in str(code_for(run[0], "sass"))


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["dispatcher", "compile_ptx"])
def test_numbas_ptx_in_a_cupy_module_is_served(how, tmp_path):
    import cupy

    library, x = run_cell(CUPY_MODULES), cupy.ones((1024, 2))
    earlier = library["load"](how, x, 0.5, len(x))
    with capture() as run:
        library["launch"](earlier, x, 0.5)
    assert run["scale"].launches == 1 and run["scale"].time > 0
    keep_a_winner(run["scale"], tmp_path)
    expected, served = x.copy(), x.copy()
    with apply(tmp_path) as applied:
        function = library["load"](how, x, 0.5, len(x))
        for factor in (0.5, 0.25, -3.0):
            library["launch"](function, served, factor)
            library["launch"](earlier, expected, factor)
    assert (applied["scale"].served, applied["scale"].launches) == (3, 6), applied
    assert "before apply began" in str(applied["scale"].reasons) and bool((served == expected).all())


@pytest.mark.gpu
def test_cupys_own_operation_is_a_skipped_row():
    import cupy

    x = cupy.ones(1000, np.complex128)
    with capture() as run:
        x * 2.0
    assert "CuPy's own operations" in tune(run, objective="time").skipped["cupy_multiply"]


@pytest.mark.gpu
def test_a_wait_is_the_gpus_time_and_a_sleep_the_hosts():
    pytest.importorskip("cupti")
    spin, x = (
        kernel("for _ in range(n):\n    x[i] = math.sqrt(x[i] + 1)", "x, n"),
        cuda.to_device(np.ones(64)),
    )
    with capture() as run:
        spin[1, 64](x, 1)
        time.sleep(0.1)
        spin[1, 64](x, 2_000_000)  # the capture's end waits for it
    assert run.partial is None and run.gpu_time == pytest.approx(run[0].time) and run.gpu_time > 0.02
    assert sum(run.split.values()) == pytest.approx(run.wall) and run.split["compiling"] > 0.01
    assert run.split["host"] > 0.099 and [t.bytes for t in run.transfers] == [], run
    assert "<img" in run.to_html()


@pytest.mark.gpu
def test_the_count_equals_pytorchs_profilers_and_the_two_do_each_other_no_harm():
    pytest.importorskip("cupti")
    python("""if True:
        import codediff, torch
        from numba import cuda
        @cuda.jit
        def k(x):
            x[0, 0] += 1
        x, graph = torch.ones(64, 64, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.add_(1).sin_()
        def program():
            k[1, 1](x @ x), graph.replay(), graph.replay(), torch.tensor([1.0], device="cuda")
        def profiled():
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                program(), torch.cuda.synchronize()
            names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
            return sum(not name.startswith(("Memcpy", "Memset", "codediff_gate")) for name in names)
        program()
        with codediff.capture() as run:
            program()
        count = profiled()
        assert run["k"].launches == 1 and 1 + sum(other.launches for other in run.others) == count >= 6, run
        assert [(one.direction, one.bytes, one.source) for one in run.transfers] == [("host_to_device", 4, None)], run
        with codediff.capture() as after:
            program()
        assert 1 + sum(other.launches for other in after.others) == count, after
        with codediff.capture() as around:
            x.add_(1)
            assert profiled() == count
        assert "Another profiler" in around.partial and around["k"].launches == 1, around
    """)


@pytest.mark.gpu
def test_a_capture_does_not_initialise_cuda():
    python("""if True:
        import codediff, os
        with codediff.capture() as run:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            from numba import cuda
            assert not codediff.toolchain.device.gpu_count()
    """)


@pytest.mark.gpu
@pytest.mark.parametrize("has_cupti", [True, False])
def test_a_graph_that_another_stream_records_is_unharmed(has_cupti, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    import cupy

    if not has_cupti:
        monkeypatch.setattr(activity.cupti, "load", lambda: 1 / 0)
    add = cupy.RawKernel('extern "C" __global__ void add(float* x) { x[threadIdx.x] += 1; }', "add")
    x, y, recording, side = (
        cupy.zeros(32, "f4"),
        cupy.zeros(32, "f4"),
        *(cupy.cuda.Stream(non_blocking=True) for _ in "ab"),
    )
    add((1,), (32,), (y,)), cupy.cuda.Device().synchronize()
    recording.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    with capture() as run, ThreadPoolExecutor(1) as pool:
        add((1,), (32,), (x,), stream=recording)
        pool.submit(lambda: [cupy.cuda.Device(0).use(), add((1,), (32,), (y,), stream=side)]).result()
    recording.end_capture().launch(recording)
    recording.synchronize()
    assert float(x[0]) == 1 and float(y[0]) == 2 and run["add"].time and call(run["add"]).args[2][0][0] == 1


@pytest.mark.gpu
def test_a_managed_array_is_copied_once_the_gpu_has_written_it():
    slow = kernel("w = 0.5\nfor _ in range(n):\n    w = math.sin(w)\nx[i] = 7 + (w > 2)", "x, n")
    then, x = kernel("x[i] += 1"), cuda.managed_array(32, np.float32)
    slow[1, 32](x, 1), then[1, 32](x), cuda.synchronize()
    with capture() as run:
        slow[1, 32](x, 500_000), then[1, 32](x)
    (kept,) = call(run[1]).args
    assert (np.asarray(getattr(kept, "value", kept)) == 7).all()
