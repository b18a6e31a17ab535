"""numba-cuda-mlir, against its real compiler."""

from collections import namedtuple

import numpy as np
import pytest

from codediff import Error, call, capture, code_diff, code_for, cuda_stats, tune
from codediff.model.launch import Pointer
from codediff.toolchain.cubin import Cubin
from tests.support import other_kernels as kernels
from tests.support.cells import run_cell
from tests.support.stand_in_driver import StandInDriver
from tests.support.stand_in_gpu import StandInGpu, by_code_size

pytest.importorskip("numba_cuda_mlir")
X = np.ones(1024, np.float32)
Pair = namedtuple("Pair", "low high")


def cell(source, **names):
    return run_cell(
        source, run_cell("from numba_cuda_mlir import cuda, types", {"__name__": "__main__", **names})
    )


def test_one_kernel_under_both_numbas():
    diff = code_diff(kernels.numba_cuda(), frontend_2="numba_mlir")
    assert (diff.left.route, diff.right.route) == ("numba", "numba_mlir")
    assert code_diff(diff.right, kernels.mlir()).identical
    assert cuda_stats(diff.right).spill_stores == 0


def test_a_kernel_with_a_closure_moves_too():
    made = run_cell("""
        def make():
            @cuda.jit(device=True)
            def half(v):
                return v * float32(0.5)

            @cuda.jit
            def k(a, x):
                x[cuda.grid(1)] = half(a)
            return k
    """)["make"]()
    assert "FMUL" in code_for(call(made)(np.float32(1), X), frontend="numba_mlir").text


@pytest.mark.parametrize("lto", [False, True])
def test_a_changed_linked_file_or_header_is_seen(lto, tmp_path):
    source, header = tmp_path / "f.cu", tmp_path / "f.h"
    text = f'#include "{header}"\nextern "C" __device__ int f(float* out, float v) {{ *out = v * FACTOR; return 0; }}'
    source.write_text(text)
    header.write_text("#define FACTOR 3")
    kernel = cell(f"""
        f = cuda.declare_device("f", "float32(float32)")

        @cuda.jit(link=[{str(source)!r}], lto={lto})
        def k(x):
            x[0] = f(x[1])
    """)["k"]
    listings = [code_for(call(kernel)(X))]
    source.write_text(text.replace("v * ", "v + "))
    listings.append(code_for(call(kernel)(X)))
    header.write_text("#define FACTOR 5")
    listings.append(code_for(call(kernel)(X)))
    assert not code_diff(*listings[:2]).identical
    assert not code_diff(*listings[1:]).identical
    assert cuda_stats(listings[-1], max_registers=24, ptxas_options="-O2").registers


def test_constants_and_callees_are_compiled_afresh_and_left_alone():
    names = cell("""
        STEP = 3

        @cuda.jit(device=True)
        def step(v):
            return v + STEP

        @cuda.jit
        def k(x):
            x[0] = step(x[0])
    """)
    job, function = call(names["k"])[1, 1](np.zeros(1, np.int64)), names["step"].py_func
    before = code_for(job, "ptx")
    varied = before._compilation.frontend.with_parameters({"STEP": 77})
    assert ", 77;" in varied.module().text
    names["STEP"] = 5
    assert code_diff(before, job, "ptx").counts["changed"] == 1
    assert (names["step"].py_func, names["step"].overloads, names["k"].overloads) == (function, {}, {})
    with pytest.raises(Error, match="read no global or closure variable STEPS"):
        varied.with_parameters({"STEPS": 1})


def test_every_kind_of_argument_matches_its_parameters():
    kernel = cell("""
        @cuda.jit
        def k(x, flag, pair, z, small: types.float32):
            if flag:
                x[0, 0] = pair.low + pair.high[0] + z.real + small
    """)["k"]
    compilation = code_for(call(kernel)[1, 1](X.reshape(32, 32).T, True, Pair(1, X), 2j, 0.5))._compilation
    parameters = compilation.kernel_call().parameters
    sizes = [8 if isinstance(parameter, Pointer) else len(parameter.data) for parameter in parameters]
    assert sizes == Cubin(compilation.build().cubin).parameter_sizes(compilation.build().entry)
    assert parameters[-1].data == np.float32(0.5).tobytes()


def test_the_launch_is_searched_and_other_types_go_to_the_original(monkeypatch):
    StandInGpu(monkeypatch, lambda binary: by_code_size(binary) * (0.5 if binary.launch.threads == 64 else 1))
    job = kernels.mlir()
    tuning = tune(job, "time", 16, arch="sm_90", search_space=False)
    assert (tuning.verdict, tuning.best.launch[1]) == ("faster", (64, 1, 1))
    driver, own = StandInDriver(monkeypatch), []
    monkeypatch.setattr(type(job.function), "__getitem__", lambda *_: lambda *args: own.append(args))
    for a in (np.float32(2), 2.0):
        tuning.kernel[job.config](a, driver.array(kernels.N), driver.array(kernels.N))
    assert ([launched.block for launched in driver.launches], len(own)) == ([(64, 1, 1)], 1)


def test_a_program_is_captured():
    from numba_cuda_mlir import cuda

    job = kernels.mlir()
    a, x, y = job.args
    with capture() as run:
        on_device, stream = cuda.to_device(x), cuda.stream()
        for _ in range(3):
            job.function[(*job.config, stream)](a, on_device, y)
    assert [(kernel.name, kernel.launches) for kernel in run.kernels] == [("saxpy", 3)]
    assert code_diff(run["saxpy"], job).identical
    assert {transfer.direction for transfer in run.transfers} == {"host_to_device", "device_to_host"}
