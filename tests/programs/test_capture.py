"""Capturing a program's Numba launches and copies. These run with a GPU and without one."""

import gc
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from numba import cuda

import codediff
from codediff import Error, call, capture, code_diff, code_for, cuda_stats
from codediff.programs.account import ledger
from codediff.toolchain.device import gpu_arch
from tests.support.cells import kernel, run_cell

pytestmark = pytest.mark.filterwarnings("ignore:Host array used")
HAS_GPU = gpu_arch() is not None

PROGRAM = """
    @cuda.jit
    def scale(x, factor):
        i = cuda.grid(1)
        if i < x.size:
            x[i] *= factor

    def solve(data, steps):
        x = cuda.to_device(data)
        for _ in range(steps):
            scale[4, 256](x, 2.0)
        return x.copy_to_host()
"""
UFUNCS = """
    from numba import guvectorize, vectorize

    @vectorize(["float32(float32, float32)", "float64(float64, float64)"], target="cuda")
    def add(a, b):
        return a + b

    @guvectorize(["void(float32[:], float32, float32[:])"], "(n),()->()", target="cuda")
    def row_sum(row, start, out):
        out[0] = start
        for value in row:
            out[0] += value

    @cuda.reduce
    def largest(a, b):
        return max(a, b)
"""


@pytest.fixture(scope="module")
def program():
    return run_cell(PROGRAM)


def python(source, *options):
    done = subprocess.run([sys.executable, *options, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_launches_are_grouped_by_kernel_and_signature(program):
    data = np.ones(1000, np.float32)
    with capture() as run:
        result = program["solve"](data, 5)
        program["solve"](data.astype(np.float64), 2)
        program["scale"].forall(1000)(cuda.to_device(data), 2.0)
    single, double = run.kernels
    assert (single.name, single.launches, single.signature) == ("scale", 6, "float32[::1], float64")
    assert (double.launches, run[1].signature) == (2, "float64[::1], float64")
    assert single.source.text.strip() == "scale[4, 256](x, 2.0)"
    assert (single.time is not None) == HAS_GPU == run.computed
    assert result[0] == (32 if HAS_GPU else 1)
    assert ("nothing was computed" in str(run)) != HAS_GPU
    assert code_diff(single, call(program["scale"])[4, 256](data, 2.0)).identical
    assert cuda_stats(double).occupancy.block == 256
    assert run.to_dict()["kernels"][0]["launches"] == 6
    with pytest.raises(Error, match="Did you mean 'scale'"):
        run["scales"]
    with pytest.raises(Error, match="It has: scale"):
        code_for(run)


def test_copies_are_listed_with_the_hidden_ones(program):
    data = np.ones(1000, np.float32)
    with capture() as run:
        program["solve"](data, 1)
        pinned = cuda.pinned_array(10, np.float32)
        cuda.to_device(pinned, cuda.stream())
        program["scale"][4, 256](data, 2.0)
        program["scale"][4, 256](cuda.In(data), 2.0)
    assert [(t.direction[0], t.bytes, t.pinned, t.hidden) for t in run.transfers] == [
        ("h", 4000, False, False),
        ("d", 4000, False, False),
        ("h", 40, True, False),
        ("h", 4000, False, True),
        ("d", 4000, False, True),
        ("h", 4000, False, True),
    ]
    assert run.transfers[1].source.text.strip() == "return x.copy_to_host()"
    assert all((t.time is not None) == HAS_GPU for t in run.transfers)
    assert "repeated_copy" not in str(run.findings)


def test_a_copy_in_a_loop_is_a_finding(program):
    data = np.ones(1000, np.float32)
    with capture() as run:
        for _ in range(20):
            program["scale"][4, 256](data, 1.0)
    (finding,) = [finding for finding in run.findings if finding.kind == "repeated_copy"]
    assert "cuda.to_device" in finding.message and "[4, 256](data, 1.0)" in finding.source.text


def test_memory_does_not_grow_with_launches(program, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_EVENTS", 100)
    monkeypatch.setattr(ledger, "_SAMPLED_WORK", 8)

    def peak(launches):
        gc.collect()  # it empties the free lists, whose objects would go uncounted
        tracemalloc.start()
        with capture() as run:
            x = cuda.to_device(np.ones(8, np.float32))
            for _ in range(launches):
                program["scale"][1, 32](x, 1.0)
                x.copy_to_host()
        gc.collect()
        sys._clear_type_cache()  # it holds the names that extension modules look up
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert run[0].launches == launches and sum(t.bytes for t in run.transfers) == 32 * (launches + 1)
        return size

    peak(1)
    assert peak(5000) < 1.1 * peak(1100) + 50_000


def test_the_typical_launch_is_kept_and_not_the_warm_up(program):
    with capture() as run:
        program["scale"][1, 32](cuda.device_array(32, np.float32), 1.0)
        for _ in range(3):
            program["scale"][512, 128](cuda.device_array(65536, np.float32), 1.0)
    assert cuda_stats(run["scale"]).occupancy.block == 128


def test_launches_on_other_threads_and_in_nested_captures_are_counted(program):
    data = np.ones(8, np.float32)
    with capture() as outer:
        threads = [threading.Thread(target=program["solve"], args=(data, 200)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with capture() as inner:
            program["solve"](data, 3)
        program["solve"](data, 1)
    assert (outer[0].launches, inner[0].launches) == (804, 3)


def test_ufuncs_and_reductions_are_captured_and_are_plain_targets():
    x, rows = np.ones(3000, np.float32), np.ones((50, 7), np.float32)
    with capture() as run:
        cell = run_cell(UFUNCS)
        cell["add"](x, 2)
        cell["row_sum"](rows, np.float32(1))
        cell["largest"](x)
    assert [k.name for k in run] == ["add", "row_sum", "gpu_reduce_block_strided"]
    assert "BAR" in str(code_for(run[2], "sass"))
    for name, args in (("add", (x, 2)), ("row_sum", (rows, np.float32(1)))):
        plain = call(cell[name])(*args)
        assert code_diff(run[name], plain).identical and "FADD" in str(code_for(plain, "sass"))
        assert cuda_stats(plain).occupancy.block == cuda_stats(run[name]).occupancy.block == 1024
    assert "DADD" in str(code_for(call(cell["add"])(cell["float64"][::1], cell["float64"]), "sass"))
    with pytest.raises(Error, match="does not take these arguments"):
        code_for(call(cell["add"])(x.astype(np.int8), x))


def test_forall_takes_the_block_that_numba_would():
    k, x = kernel("x[i] = 1", decorator="@cuda.jit(launch_bounds=192)"), np.ones(1000)
    assert cuda_stats(call(k).forall(1000)(x)).occupancy.block == 192
    assert cuda_stats(call(k.forall(1000, 64))(x)).occupancy.block == 64


def test_a_device_array_keeps_the_type_that_numba_gave_it():
    k = kernel("x[0] = 1")
    with capture() as run:
        k[1, 1](cuda.devicearray.DeviceNDArray((1,), (0,), np.float32))
    assert run[0].signature == "float32[:]" and "float32, 1d, A" in str(code_for(run[0], "typed"))


def test_a_kernel_keeps_the_constants_that_it_was_compiled_with():
    source = """
        import types
        settings = types.ModuleType("settings")
        for FACTOR, settings.offset in ((3, 5), (7, 11)):
            @cuda.jit("float32(float32)", device=True)
            def scaled(value):
                return value - FACTOR

            @cuda.jit
            def k(x):
                x[0] = scaled(x[0]) + settings.offset

            k[1, 1](cuda.device_array(1, np.float32))
        FACTOR = 13
    """
    with capture() as run:
        run_cell(source)
    first, second = (str(code_for(captured, "sass")) for captured in run)
    assert ", -3;" in first and ", 5;" in first and ", -7;" in second and ", 11;" in second


def test_kernels_with_a_grid_sync_or_exceptions_reach_their_launch():
    synced = kernel("cuda.cg.this_grid().sync()")
    checked = kernel("x[0] = 1 // x[1]", decorator="@cuda.jit(debug=True, opt=False)")
    with capture() as run:
        for k in (synced, checked):
            k[1, 1](np.ones(2))
    assert [k.launches for k in run] == [1, 1]


def test_a_host_function_says_how_to_capture_it(program):
    outer = run_cell("def outer(data):\n    return solve(data, 2)", dict(program))["outer"]
    for stage in ("sass", None):
        with pytest.raises(Error, match=r"(?s)outer is a host function.*%%cuda_capture") as caught:
            code_for(call(outer)(np.ones(3)), stage)
        assert "Typing" not in str(caught.value)
    assert "RETURN_VALUE" in str(code_for(outer, "bytecode"))


def test_the_magic(program, capsys):
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "codediff")
    shell.user_ns.update(solve=program["solve"], np=np, cuda=cuda)
    shown = shell.run_cell_magic(
        "cuda_capture", "run max_bytes=10**6", "y = cuda.to_device([1])\nsolve(np.ones(4), 2)"
    )
    assert shown is shell.user_ns["run"] and "y" in shell.user_ns
    assert shown.transfers[0].source[1:] == (2, "y = cuda.to_device([1])")
    assert "DMUL" in str(shell.run_line_magic("code_for", 'sass run["scale"]'))
    with pytest.raises(ZeroDivisionError):
        shell.run_cell_magic("cuda_capture", "partial", "solve(np.ones(4), 1)\n1 / 0")
    assert shell.user_ns["partial"][0].launches == 1
    assert shell.run_cell_magic("cuda_capture", "run limit=1", "1") is None
    assert "Unknown option 'limit'" in capsys.readouterr().err


def test_no_compiler_is_imported_and_all_is_put_back(tmp_path):
    (tmp_path / "library.py").write_text(
        "from numba import cuda\n"
        "assert cuda.is_available() and cuda.get_current_device().WARP_SIZE == 32\n"
        "@cuda.jit('void(float32[::1])', cache=True)\n"
        "def fill(x):\n    x[cuda.grid(1)] = 1\n"
    )
    python(f"""if True:
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import codediff, numpy as np
        try:
            with codediff.capture() as run:
                assert not {{"numba", "triton", "torch", "cupy"}} & set(sys.modules)
                import library
                from numba import cuda
                stream, start = cuda.stream(), cuda.event()
                with cuda.gpus[0], cuda.pinned(host := np.arange(4, dtype="f4")), stream.auto_synchronize():
                    start.record(stream)
                    x = cuda.to_device(host, stream)
                    assert x[2:].copy_to_host().tolist() == [2, 3]
                    library.fill[1, 4, stream](x)
                    library.fill[1, 4](cuda.managed_array(4, "f4"))
                    library.fill[1, 4](cuda.mapped_array(4, "f4"))
                raise KeyError
        except KeyError:
            pass
        assert run["fill"].launches == 3 and run.transfers[0].pinned
        assert cuda.is_available() == {HAS_GPU}
        assert not [finder for finder in sys.meta_path if "codediff" in type(finder).__module__]
        assert cuda.dispatcher._Kernel.launch.__module__.startswith("numba")
        assert "codediff" not in repr(list(filter(callable, vars(cuda.cudadrv.driver.driver).values())))
    """)
    assert bool(list(tmp_path.rglob("*.nbi"))) == HAS_GPU


@pytest.mark.parametrize("max_bytes", [-1, "1 GB", 1.5])
def test_a_bad_limit_is_refused(max_bytes):
    with pytest.raises(Error, match="max_bytes"):
        codediff.capture(max_bytes=max_bytes)
