"""CuPy's generated kernels and modules, against its real code generators and NVRTC."""

import types

import numpy as np
import pytest

from codediff import Error, bench, call, code_diff, code_for, cuda_stats, load, tune
from codediff.support.arrays import launch_facts
from tests.support import generated_kernels as kernels
from tests.support.other_kernels import N, arrays
from tests.support.stand_in_driver import Array, StandInDriver

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.filterwarnings("ignore:cupyx.jit.rawkernel is experimental")

TEMPLATES = """
template <class T> __global__ void twice(T* x) { x[0] *= 2; }
extern "C" __global__ void one(int* x) { *x = 1; }
"""
# Ways to slice two arrays of shape (8, 16, 32), and the type that CuPy then gives the first.
LAYOUTS = {
    "whole": (lambda x, y: (x, y), "CArray<float, 1, 1, 1>"),
    "every other": (lambda x, y: (x[..., ::2], y[..., ::2]), "CArray<float, 1, 0, 1>"),
    "short rows": (lambda x, y: (x[..., :5], y[..., :5]), "CArray<float, 2, 0, 1>"),
    "transposed": (lambda x, y: (x.T, y.T), "CArray<float, 3, 0, 1>"),
    "a row for all": (lambda x, y: (x[0, 0], y), "CArray<float, 2, 0, 1>"),
    "two axes": (lambda x, y: (x[0, :, ::2], y[0, :, ::2]), "CArray<float, 2, 0, 1>"),
    "backwards": (lambda x, y: (x[:, :1, ::-1], y[:, :1]), "CArray<float, 2, 0, 1>"),
    "one element": (
        lambda x, y: (x[0, 0, :1].reshape(()), y[0, 0, :1].reshape(())),
        "CArray<float, 0, 1, 1>",
    ),
}


def cubes(library=np):
    return [library.asarray(array[:4096].reshape(8, 16, 32)) for array in arrays()]


def add():
    return cupy.ElementwiseKernel("T x, T y", "T z", "z = x + 3 * y", "add")


def squares():
    return cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes_are_merged_as_cupy_merges_them(layout):
    from codediff.frontends.cupy.planning import plan

    slices, kind = LAYOUTS[layout]
    (step,) = plan(add(), slices(*cubes()), {}).steps
    assert f"const {kind} _raw_x" in step.program.code.replace(", 1, 0>", ", 1>")  # 14.3 adds core dimensions


@pytest.mark.skipif(np.lib.NumpyVersion(cupy.__version__) < "14.3.0", reason="needs CuPy 14.3")
def test_core_dimensions_are_refused_and_not_taken_for_axes_of_the_loop():
    kernel = cupy.ElementwiseKernel("T(n) x", "T y", "y = x[0]", "first")
    with pytest.raises(Error, match="core dimensions"):
        code_for(call(kernel)(cubes()[0]))


def test_a_reduction_goes_to_cub_where_cupy_sends_it_there():
    kernel, (x, _) = squares(), cubes()
    assert "cub::" not in code_for(call(kernel)(x, axis=0), "cuda").text
    first = code_for(call(kernel)(x), "cuda")
    assert (first.kernel, "cub::BlockReduce" in first.text) == ("squares_pass1", True)
    assert "squares_pass2" in first.notes[0]
    assert not kernel._cached_codes


def test_raw_arrays_and_a_size():
    kernel, x = cupy.ElementwiseKernel("raw T x", "raw T y", "y[i] = x[9 - i]", "reverse"), arrays()[0]
    assert cuda_stats(call(kernel)(x, x, size=10, block_size=64)).occupancy.block == 10
    for job, message in (
        (call(kernel)(x, x), "size="),
        (call(kernel)(x, x.astype("f8"), size=10), "Type is mismatched"),
        (call(kernel)(), "takes 1 arguments, or 2"),
        (call(kernel)(x, x, size=0), "launches no kernel"),
        (kernel, "Write a call"),
    ):
        with pytest.raises(Error, match=message):
            code_for(job)


def test_a_jitted_kernel_takes_both_of_its_call_forms_and_leaves_no_compile():
    job = kernels.cupy_jit()
    assert code_diff(job, call(job.function)((N // 256,), (256,), job.args)).identical
    wide = cuda_stats(job(np.float64(2), job.args[1].astype("f8"), job.args[2].astype("f8")))
    assert wide.mix["fp64"]
    assert not job.function._cached_codes


def test_a_module_by_its_entries_and_instances(tmp_path):
    module = cupy.RawModule(code=TEMPLATES, name_expressions=["twice<float>", "twice<double>"])
    assert cuda_stats(module, entry="twice<double>").mix["fp64"] == 1
    assert code_for(module, entry="one").kernel == "one"
    assert len(cuda_stats(module).sides) == 3
    with pytest.raises(Error, match="holds 3 kernels"):
        code_for(module)
    given_out = cupy.RawKernel(TEMPLATES, "_Z5twiceIdEvPT_")  # as `get_function` makes it, which needs a GPU
    given_out.__setstate__({**given_out.__getstate__(), "name_expressions": module.name_expressions})
    assert code_for(given_out).kernel == "twice<double>(double*)"
    (tmp_path / "k.ptx").write_text(code_for(cupy.RawModule(code=TEMPLATES), "ptx", cleanup=False).text)
    assert code_for(cupy.RawModule(path=str(tmp_path / "k.ptx"))).kernel == "one"


def test_cucomplex_is_translated_as_cupy_does():
    source = '#include <cuComplex.h>\nextern "C" __global__ void k(cuFloatComplex* z) { *z = *z * *z; }'
    assert cuda_stats(cupy.RawModule(code=source, translate_cucomplex=True)).mix["fp32"]
    with pytest.raises(Error, match="could not compile"):
        code_for(cupy.RawModule(code=source))


def test_tuned_kernels_launch_what_was_timed(monkeypatch):
    jobs = kernels.cupy_jit(), kernels.elementwise()
    jitted, elementwise = map(kernels.own_binary, jobs)
    timed = [launch_facts(code_for(job)._compilation.kernel_call()).values for job in jobs]
    driver, stream = StandInDriver(monkeypatch), types.SimpleNamespace(ptr=7)
    given = [(job.args[0], *(Array(a.ctypes.data, a.shape, a.dtype) for a in job.args[1:])) for job in jobs]
    jitted((N // 256,), (256,), given[0], stream=stream)
    assert elementwise(*given[1], stream=stream) is given[1][2]
    assert [
        [int.from_bytes(p, "little", signed=True) for p in one.parameters] for one in driver.launches
    ] == timed


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """The files of the binaries that CuPy builds from here on."""
    paths = []

    class Recorder:
        def load(self, name):
            return None

        def save(self, name, cubin, source):
            paths.append(tmp_path / f"{len(paths)}.cubin")
            paths[-1].write_bytes(cubin + b"\0")  # CuPy drops the last byte, as of a string

    cupy.clear_memo()
    monkeypatch.setattr(cupy.cuda.compiler, "_kernel_cache_backend", Recorder())
    return paths


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_elementwise_kernel_is_what_cupy_launches(layout, launched):
    kernel, given = add(), LAYOUTS[layout][0](*cubes(cupy))
    expected = kernel(*given).get()
    assert code_diff(call(kernel)(*given), launched[-1]).identical
    on_host = call(kernel)(*LAYOUTS[layout][0](*cubes()))
    assert code_diff(on_host, launched[-1]).identical
    if layout in ("whole", "backwards", "a row for all"):
        assert bench(on_host, reference={"z": expected}).time > 0


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_kernel_with_one_array_is_what_cupy_launches(layout, launched):
    kernel, (_, y) = cupy.ElementwiseKernel("", "T y", "y = i", "count"), LAYOUTS[layout][0](*cubes(cupy))
    kernel(y)
    assert code_diff(call(kernel)(y), launched[-1]).identical


@pytest.mark.gpu
@pytest.mark.parametrize("axis", [0, (0, 2), (1, 2), None], ids=str)
def test_a_reduction_is_what_cupy_launches(axis, launched):
    kernel, (x, _) = squares(), cubes(cupy)
    expected = kernel(x, axis=axis).get()
    for number, path in enumerate(launched, 1):
        entry = f"squares_pass{number}" if axis is None else None
        assert code_diff(call(kernel)(x, axis=axis), path, entry_1=entry).identical
    assert bench(call(kernel)(x, axis=axis), reference=None if axis is None else {"y": expected}).time > 0


@pytest.mark.gpu
def test_tuned_generated_kernels_return_what_cupys_do(tmp_path):
    x, y = cubes(cupy)
    for kernel, given, others, keywords in (
        (add(), (x, y), (x.T, y.T), {}),
        (squares(), (x,), (x.astype("f8"),), {"axis": 0}),
    ):
        job = call(kernel)(*given, **keywords)
        tuning = tune(job, "time", 6, search_space=False)
        for tuned in (
            kernels.own_binary(job),
            load(tuning.save(tmp_path / f"{kernel.name}.tuning"), job).kernel,
        ):
            for args in (given, others, [array[1:] for array in given]):
                cupy.testing.assert_array_equal(tuned(*args, **keywords), kernel(*args, **keywords))


@pytest.mark.gpu
def test_a_jitted_kernel_is_what_cupy_launches_and_is_captured_and_tuned(launched):
    from codediff import capture

    job, (x, y) = kernels.cupy_jit(), map(cupy.asarray, arrays())
    expected, a = y.copy(), np.float32(2)
    with capture() as run:
        job.function[N // 256, 256](a, x, expected)
    assert code_diff(run["saxpy"], launched[-1]).identical
    tuned = tune(job(a, x, y), "time", 6, search_space=False).kernel
    tuned[N // 256, 256](a, x, first := y.copy())
    tuned((N // 256,), (256,), (a, x[::-1][::-1], second := y.repeat(2)[::2]))
    cupy.testing.assert_array_equal(cupy.stack([first, second]), cupy.stack([expected, expected]))


@pytest.mark.gpu
def test_a_modules_kernel_is_what_cupy_launches():
    module = cupy.RawModule(code=TEMPLATES, name_expressions=["twice<float>", "twice<double>"])
    kernel, x = module.get_function("twice<double>"), cupy.ones(1)
    assert cuda_stats(kernel).registers == kernel.num_regs
    tune(call(module)[1, 1](x), "time", 2, entry="twice<double>", search_space=False).kernel[1, 1](x)
    assert x.item() == 2
