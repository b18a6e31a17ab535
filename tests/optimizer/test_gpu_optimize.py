"""On a GPU: a decorated kernel computes what the plain one does, and gets a faster binary once it is hot."""

import inspect
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numba import cuda

import codediff
from codediff.optimizer import background, watching
from examples import everyday_kernels

pytestmark = pytest.mark.gpu
N = 2048
GRID, BLOCK = (N // 16, N // 16), (16, 16)


@pytest.fixture(autouse=True)
def soon_hot(monkeypatch, tmp_path):
    monkeypatch.setattr(watching, "HOT_SECONDS", 0.002)
    monkeypatch.setenv("CODEDIFF_CACHE_DIR", str(tmp_path))


def smoothing():
    @cuda.jit("float32(float32, float32)", device=True)
    def mix(a, b):
        return a * 0.75 + b * 0.25

    def smooth(old, new, weight):
        i, j = cuda.grid(2)
        if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
            new[i, j] = mix(
                old[i, j], weight * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])
            )

    return smooth


def result_of(kernel, rows=N, columns=N, launches=1):
    old = cuda.to_device(np.random.default_rng(0).random((rows, columns), np.float32))
    new = cuda.to_device(np.zeros((rows, columns), np.float32))
    for _ in range(launches):
        kernel[(-(-rows // 16), -(-columns // 16)), BLOCK](old, new, 0.3)
        cuda.synchronize()
    return new.copy_to_host()


def record_of(name, report=None):
    return [kernel for kernel in (report or codediff.optimized(wait=True)).kernels if kernel.name == name][-1]


def named(function, name):
    function.__name__ = name
    return function


@pytest.mark.parametrize("signature", [(), ("void(f4[:, :], f4[:, :], f4)",)])
def test_a_hot_kernel_gets_a_winner_that_later_kernels_use_from_their_first_launch(signature):
    name = f"smooth_{len(signature)}"
    expected = result_of(cuda.jit(*signature)(smoothing()))
    kernel = codediff.optimize(cuda.jit(*signature)(named(smoothing(), name)))
    result_of(kernel, launches=200)
    before = record_of(name)
    assert before.speedup and before.speedup > 1.5, before
    np.testing.assert_array_equal(result_of(kernel, launches=20), expected)
    assert record_of(name).served == before.served + 20
    assert record_of(name).quick > 100
    again = codediff.optimize(cuda.jit(*signature)(named(smoothing(), f"{name}_again")))
    np.testing.assert_array_equal(result_of(again), expected)
    assert record_of(f"{name}_again").served == 1
    result_of(again, 40, 40)  # far smaller than what was timed
    assert record_of(f"{name}_again").served == 1


def test_given_edits_serve_other_sizes_less_those_that_are_refused():
    edits = {
        "exact": True,
        "block_shape": {"block": (32, 8), "axes": "yx"},
        "split_loop": 8,
        "no_such_edit": 1,
    }
    kernel = codediff.optimize(edits=edits)(cuda.jit(named(smoothing(), "given")))
    result_of(kernel, launches=200)
    before = record_of("given")
    assert "blocks of 32×8" in before.outcomes[0]
    for shape in ((100, 3001), (777, 35)):
        np.testing.assert_array_equal(result_of(kernel, *shape), result_of(cuda.jit(smoothing()), *shape))
    assert record_of("given").served == before.served + 2


def test_a_tunings_line_gains_in_an_installed_package_on_other_sizes(tmp_path):
    old = np.random.default_rng(0).random((N, N), np.float32)
    job = codediff.call(cuda.jit(everyday_kernels.jacobi))[GRID, BLOCK](old, old * 0)
    line = codediff.tune(job, "time", 12, search_space=False).decorator
    site = tmp_path / "site-packages"
    (site / "relax").mkdir(parents=True)
    source = inspect.getsource(everyday_kernels.jacobi)
    header = f"import codediff\nfrom numba import cuda\n{line}\n@cuda.jit\n"
    (site / "relax" / "__init__.py").write_text(header + source)
    program = """
        import numpy as np, codediff, relax
        from numba import cuda

        def result(kernel, rows, columns, launches):
            old = cuda.to_device(np.random.default_rng(0).random((rows, columns), np.float32))
            new = cuda.to_device(np.zeros((rows, columns), np.float32))
            for _ in range(launches):
                kernel[(-(-rows // 16), -(-columns // 16)), (16, 16)](old, new)
                cuda.synchronize()
            return new.copy_to_host()

        result(relax.jacobi, 5001, 3003, 2000)
        before = codediff.optimized(wait=True)["jacobi"]
        assert before.speedup > 1.5, before
        for shape in ((5001, 3003), (333, 7777)):
            assert np.array_equal(result(relax.jacobi, *shape, 1), result(cuda.jit(relax.jacobi.py_func), *shape, 1))
        assert codediff.optimized()["jacobi"].served == before.served + 2
    """
    path = os.pathsep.join([str(site), *map(os.path.abspath, sys.path)])
    environment = {**os.environ, "PYTHONPATH": path}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_kernel_of_numba_cuda_mlir_gets_quick_launches_and_a_winner():
    mlir = pytest.importorskip("numba_cuda_mlir.cuda")

    def relax_mlir(old, new, weight):
        i, j = mlir.grid(2)
        if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
            new[i, j] = weight * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])

    def result(kernel, launches):
        old = mlir.to_device(np.random.default_rng(0).random((N, N), np.float32))
        new = mlir.to_device(np.zeros((N, N), np.float32))
        for _ in range(launches):
            kernel[GRID, BLOCK](old, new, 0.3)
            mlir.synchronize()
        return new.copy_to_host()

    expected, kernel = result(mlir.jit(relax_mlir), 1), codediff.optimize(mlir.jit(relax_mlir))
    np.testing.assert_array_equal(result(kernel, 200), expected)
    before = record_of("relax_mlir")
    assert before.speedup and before.speedup > 1.5 and before.quick > 100, before
    np.testing.assert_array_equal(result(kernel, 20), expected)
    assert record_of("relax_mlir").served == before.served + 20


def test_apply_optimizes_forall_and_host_arrays():
    @cuda.jit
    def row_sums(table, sums):
        i = cuda.grid(1)
        if i < sums.size:
            total = np.float32(0)
            for j in range(table.shape[1]):
                for k in range(table.shape[1]):
                    total += table[i, j] * table[i, k]
            sums[i] = total

    table, (sums, expected) = np.random.rand(1 << 19, 8).astype("f4"), np.zeros((2, 1 << 19), "f4")
    row_sums.forall(sums.size)(table, expected)
    with codediff.apply(optimize=True) as applied:
        for _ in range(30):
            row_sums.forall(sums.size)(table, sums)
        codediff.optimized(wait=True)
        sums[:] = 0
        row_sums.forall(sums.size)(table, sums)
    np.testing.assert_array_equal(sums, expected)
    assert applied["row_sums"].served, applied


def test_the_own_kernel_runs_without_room_for_a_check(monkeypatch):
    monkeypatch.setattr(background, "_SHARE_OF_FREE", 1e-6)
    kernel = codediff.optimize(cuda.jit(named(smoothing(), "cramped")))
    np.testing.assert_array_equal(result_of(kernel, launches=200), result_of(cuda.jit(smoothing())))
    assert (record_of("cramped").served, record_of("cramped").outcomes) == (
        0,
        ["There is too little free memory to check another binary on copies of its arguments."],
    )


def test_a_capture_sees_a_decorated_kernel():
    kernel = codediff.optimize(cuda.jit(named(smoothing(), "captured")))
    result_of(kernel, 64, 64, launches=30)
    with codediff.capture() as run:
        result_of(kernel, 64, 64, launches=5)
    assert run["captured"].launches == 5


def test_a_graph_is_recorded_undisturbed_and_nothing_outlives_the_program():
    program = """
        import sys, cupy, psutil, codediff
        from numba import cuda
        from codediff.optimizer import watching
        watching.HOT_SECONDS = 1e-4

        @codediff.optimize
        @cuda.jit
        def add(x):
            x[cuda.grid(1)] += 1

        stream = cupy.cuda.Stream(non_blocking=True)
        own, x = cuda.external_stream(stream.ptr), cuda.as_cuda_array(cupy.zeros(1 << 22))
        cuda.synchronize()
        x.stream = own
        for _ in range(3):
            add[1 << 14, 256, own](x)
        own.synchronize()
        stream.begin_capture()
        for _ in range(100):
            add[1 << 14, 256, own](x)
        stream.end_capture().launch(stream)
        for _ in range(100):
            add[1 << 14, 256, own](x)
            own.synchronize()
        assert (x.copy_to_host() == 203).all()
        assert not {"IPython", "matplotlib"} & sys.modules.keys()
        print(*(child.pid for child in psutil.Process().children()))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (child,) = done.stdout.split()
    assert not os.path.exists(f"/proc/{child}")  # noqa: PTH110
