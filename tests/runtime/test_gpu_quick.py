"""On a GPU: programs do under `apply()` what they do without it."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda

from codediff import apply, call
from codediff.frontends.numba.gpu.launch import host_arrays
from tests.support.cells import kernel, run_cell
from tests.support.dispatching import Subject

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]
ADD = "if i < y.size:\n    y[i] += x[i] * n"


def same_under_apply(program, least_quick):
    expected = program()
    with apply() as applied:
        np.testing.assert_equal(program(), expected)
    assert applied.quick >= least_quick, applied


@pytest.mark.parametrize("size", [5, 300_001, 6_000_000])
def test_host_arrays_hold_what_they_would_after_every_launch(monkeypatch, size):
    monkeypatch.setattr(host_arrays, "_BYTES_PER_CHARACTER", 0)
    add = kernel(ADD, "x, y, n")

    def program():
        a, b, pinned, seen = np.arange(size + 1.0), np.ones(size + 1), cuda.pinned_array(size + 1), []
        pinned[:] = 2
        pairs = (a, b), (b, a), (a, a), (a[1:], a[:-1]), (a[:-1], a[1:]), (pinned, b), (a, pinned)
        for n, (x, y) in enumerate(pairs * 2):
            add[size // 256 + 1, 256](x, y, n)
            cuda.synchronize()
            a[0] += 1
            seen += a[::997].copy(), b.sum(), pinned.sum()
        with cuda.pinned(a):  # the program may still pin its own arrays
            add[size // 256 + 1, 256](a, b, 1)
        return [*seen, a, b]

    same_under_apply(program, 5)


def test_host_arrays_are_not_kept_and_records_come_back():
    bump = kernel("if i == 0:\n    r.count += x[0]", "r, x")
    records, x = np.zeros(2, [("count", "f8"), ("other", "i4")]), np.ones(1 << 20)
    with apply() as applied:
        bump[1, 1](records[1], x)
        gc.collect()  # Numba's compiler leaves the arguments in cycles
        for _ in range(3):
            bump[1, 1](records[1], x)
        x.resize(5)  # it refuses if anything refers to the array
        gone = weakref.ref(x)
        del x
    assert (records["count"].tolist(), applied.quick, gone()) == ([0, 4], 3, None)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_launch_waits_for_its_arrays_own_stream(library):
    import cupy
    import torch

    add, own, side = kernel(ADD, "x, y, n"), cuda.stream(), torch.cuda.Stream()
    x, y = torch.zeros(256, device="cuda"), torch.zeros(256, device="cuda")
    args = (x, y) if library == "torch" else (cupy.asarray(x), cupy.asarray(y))
    with apply() as applied:
        for step in range(1, 4):
            torch.cuda.synchronize()
            with torch.cuda.stream(side), cupy.cuda.ExternalStream(side.cuda_stream):
                torch.cuda._sleep(50_000_000)
                x.fill_(step)
                add[1, 256, own](*args, 1)
    torch.cuda.synchronize()
    assert (y[0].item(), applied.quick) == (6, 2)


def test_graphs_threads_and_forall():
    import torch

    add = kernel(ADD, "x, y, n")

    def program():
        x, y, graph = torch.ones(999, device="cuda"), torch.zeros(999, device="cuda"), torch.cuda.CUDAGraph()
        add[4, 256](x, y, 1)
        with torch.cuda.graph(graph):
            for n in range(3):
                add[4, 256, cuda.external_stream(torch.cuda.current_stream().cuda_stream)](x, y, n)
        graph.replay()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: add.forall(n)(x, y, n), range(400)))
        return y.tolist()

    same_under_apply(program, 380)


def test_errors_keep_their_types():
    add, x = kernel(ADD, "x, y, n"), cuda.device_array(8)
    cell = run_cell("""
        @cuda.jit(debug=True, opt=False)
        def checked(x, n):
            assert n < 3

        @cuda.jit
        def together(x, n):
            cuda.cg.this_grid().sync()
            x[0] = n
    """)

    def program():
        seen = []
        for launch in [
            *(
                lambda shape=shape: add[shape](x, x, 1)
                for shape in ((1, 8), (0, 8), (1, 2048), (1, 8, 0, 1 << 20))
            ),
            lambda: add[1, 8](x, x),
            *(lambda stream=stream: add[1, 8, stream](np.ones(8), x, 1) for stream in (0, cuda.stream())),
            *(lambda n=n: cell["checked"][1, 1](x, n) for n in (1, 5)),
            *(lambda blocks=blocks: cell["together"][blocks, 256](x, blocks) for blocks in (2, 1 << 20)),
        ] * 2:
            try:
                seen.append(launch())
            except Exception as error:
                seen.append(type(error))
        return seen, x[0]

    same_under_apply(program, 2)


def test_recompiling_takes_the_new_globals():
    fill, x = kernel("x[0] = VALUE"), cuda.device_array(1)
    with apply():
        for value in (1, 2):
            fill.py_func.__globals__["VALUE"] = value
            fill.recompile()
            for _ in range(3):
                fill[1, 1](x)
                assert x[0] == value


def test_a_tuned_cooperative_kernel_that_the_driver_refuses_runs_as_its_own():
    """More registers leave room for fewer blocks."""
    body = "s = 0.0\nfor j in range(x.shape[0]):\n    s += x[j, i % 64]\ncuda.cg.this_grid().sync()\ny[i] = s"
    total, x = kernel(body, "x, y"), np.ones((100, 64))
    total[1, 256](x, np.zeros(256))
    most = total.overloads[total.signatures[0]].max_cooperative_grid_blocks(256)
    job = call(total)[4, 256](x, np.zeros(1024))
    build = Subject(job, edits={"exact": True, "unroll": 32, "max_registers": 128}).compilation.build()
    tuned = Subject(job).kernel(cubin=build.cubin, entry=build.entry, guards=build.guards)
    for blocks in (4, most, 4, most):
        tuned[blocks, 256](x, y := np.zeros(blocks * 256))
        assert (y == 100).all()


FAULT = """
import numpy as np, codediff
from numba import cuda

@cuda.jit
def store(x, at):
    x[at] = 1

with codediff.apply():
    for at in (0, 1, 1 << 40):
        store[1, 1](np.zeros(4), at)
"""


def test_a_kernels_fault_raises_numbas_error():
    done = subprocess.run([sys.executable, "-c", FAULT], capture_output=True, text=True)
    assert "CudaAPIError" in done.stderr.splitlines()[-1], done.stderr
