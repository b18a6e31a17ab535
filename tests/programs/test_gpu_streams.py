"""On a GPU: a served launch keeps its stream and its order, and a graph outlives the `apply` that recorded it."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from codediff import apply, call, capture
from tests.support.cells import run_cell
from tests.support.dispatching import keep_a_winner

pytestmark = pytest.mark.gpu
N = 1 << 16
GRID = (N // 256,)
RAW = 'extern "C" __global__ void add(const float* x, float* y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = x[i] + 1; }'
TRITON = """
import triton, triton.language as tl

@triton.jit(do_not_specialize=["spin"])
def add(x, out, spin):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    v, w = tl.load(x + at), tl.zeros((256,), tl.float32)
    for _ in range(spin):
        w = tl.sin(w + v)
    tl.store(out + at, v + 1 + tl.where(w > 2, w, 0.0))
"""


def triton_program(folder):
    import torch

    add, x, out = run_cell(TRITON)["add"], torch.zeros(N, device="cuda"), torch.zeros(N, device="cuda")
    keep_a_winner(call(add)[GRID](x, out, 0), folder)
    return torch, add, x, out


def test_a_graph_is_replayed_after_apply_has_ended(tmp_path):
    torch, add, x, out = triton_program(tmp_path)
    add[GRID](x, out, 0)
    graph = torch.cuda.CUDAGraph()
    with apply(tmp_path) as applied, torch.cuda.graph(graph):
        add[GRID](x, out, 0)
    assert applied.served == 1
    del applied
    gc.collect()
    run_cell(TRITON.replace("v + 1", "v + 100"))["add"][GRID](
        x, out, 0
    )  # it could take unloaded code's place
    x.fill_(5)
    graph.replay()
    assert (out == 6).all()


def test_triton_keeps_the_stream_that_it_is_given(tmp_path):
    torch, add, x, out = triton_program(tmp_path)
    compiled, side = add[GRID](x, out, 0), torch.cuda.Stream()
    with apply(tmp_path) as applied:
        for value in (5, 7):  # loading the binary may itself wait for the GPU
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                torch.cuda._sleep(200_000_000)
                x.fill_(value)
            compiled[(*GRID, 1, 1)](x, out, 0, stream=side.cuda_stream)
            torch.cuda.synchronize()
            assert (out == value + 1).all()
    assert applied.served == 2


def launch_from_two_threads(folder):
    torch, add, x, middle = triton_program(Path(folder))
    out = torch.zeros_like(x)
    with ThreadPoolExecutor(1) as pool, apply(folder) as applied:
        pool.submit(torch.cuda.synchronize).result()
        for _ in range(2):
            middle.zero_(), torch.cuda.synchronize()
            pool.submit(add[GRID], x, middle, 1_000_000).result()
            add[GRID](middle, out, 0)
            torch.cuda.synchronize()
            assert (out == 2).all()
    assert applied.served == 4


def test_triton_threads_stay_in_order_when_the_bindings_have_a_default_stream_for_each(tmp_path):
    code = f"from tests.programs.test_gpu_streams import *; launch_from_two_threads({str(tmp_path)!r})"
    environment = {**os.environ, "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, cwd=Path(__file__).parents[2])


def test_cupy_is_served_into_a_stream_capture(tmp_path):
    import cupy

    add, x, y, stream = (
        cupy.RawKernel(RAW, "add"),
        cupy.full(N, 5, "f4"),
        cupy.zeros(N, "f4"),
        cupy.cuda.Stream(),
    )
    keep_a_winner(call(add)[GRID, 256](x, y), tmp_path)
    with apply(tmp_path) as applied:
        stream.begin_capture()
        add(GRID, (256,), (x, y), stream=stream)
        graph = stream.end_capture()
    graph.launch(stream)
    stream.synchronize()
    assert (y == 6).all() and applied.served == 1


def test_a_pointwise_inductor_kernel_is_served_when_a_new_compile_chooses_another_config(
    tmp_path, monkeypatch
):
    import torch
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch._inductor.utils import fresh_inductor_cache

    def program(best):
        def times(tuner, *args, **kwargs):
            return {launcher: abs(n - best) for n, launcher in enumerate(tuner.launchers)}

        monkeypatch.setattr(CachingAutotuner, "benchmark_all_configs", times)
        torch._dynamo.reset()
        compiled = torch.compile(lambda x: x[order].sin() + 1)  # an index brings an assertion, with a path
        return [compiled(x) for _ in range(2)][-1]

    x, order = torch.rand(1 << 20, device="cuda"), torch.randperm(1 << 20, device="cuda")
    with fresh_inductor_cache():
        with capture() as run:
            expected = program(0)
        keep_a_winner(next(kernel for kernel in run if kernel.name.startswith("triton")), tmp_path)
    with fresh_inductor_cache(), apply(tmp_path) as applied:
        assert torch.equal(program(1), expected)
    assert applied.served == 1, applied
