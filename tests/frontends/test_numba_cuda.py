"""Targets, options, source lines, and what an inspection leaves behind."""

import gc
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numba import cuda, float32, float64
from pygments.token import Error as ErrorToken

from codediff import Error, call, code_diff, code_for, cuda_stats
from codediff.dialects.registry import dialect
from codediff.toolchain import ptxas, tools
from codediff.toolchain.device import gpu_arch
from examples.benchmark_kernels import gemm, lbm
from tests.support.cells import kernel, run_cell

X = float32[::1]
LBM = call(cuda.jit(lbm))[1, 256](float64[:, ::1], float64[:, ::1], float64)


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def line_of(listing, opcode):
    return next(line for line in listing.lines if line.instruction and line.instruction.opcode == opcode)


def test_lbm_with_and_without_a_cap():
    free, capped = cuda_stats(LBM, arch="sm_90", max_registers_2=64)
    assert (free.registers, free.spill_stores, free.spill_loads) == (94, 0, 0)
    assert (capped.registers, capped.spill_stores, capped.spill_loads) == (64, 140, 168)
    assert (free.occupancy.ratio, free.occupancy.limit, free.occupancy.next_registers) == (
        0.25,
        "registers",
        80,
    )
    assert sum(line.instructions for line in capped.lines) == capped.instructions
    assert sum(line.local_accesses for line in capped.lines) == capped.mix["local"]
    assert 56 < max(capped.pressure) <= 64
    assert capped.lines[-1].source is None  # the division's slow path


def test_gemm_fits_one_block():
    stats = cuda_stats(call(gemm)[1, 256](*[float32[:, ::1]] * 3), arch=90)
    assert (stats.registers, stats.occupancy.ratio, stats.shared, stats.barriers) == (168, 0.125, 8192, 2)


def test_the_decorators_options_apply():
    body = "x[i] = x[i] / x[i + 1]"
    plain, fast = kernel(body), kernel(body, decorator="@cuda.jit(fastmath=True)")
    assert not code_diff(call(plain)(X), call(fast)(X)).identical
    assert code_diff(call(plain)(X), call(fast)(X), fastmath_1=True).identical


def test_both_sides_go_through_one_ptxas(acf):
    diff = code_diff(LBM, acf_2=acf.hex())
    assert (
        (diff.left.route, diff.left.tool)
        == (diff.right.route, diff.right.tool)
        == ("ptxas", str(ptxas.for_acf(acf)))
    )
    assert not diff.identical
    assert all(part in diff.to_html() for part in ("sm_", "route ptxas", diff.left.tool, "ACF"))


@pytest.mark.parametrize("arch", ["sm_75", 80, (8, 9), "sm_100", "12.0"])
def test_each_architecture_gets_its_own_code(arch):
    diff = code_diff(LBM, arch_1="sm_90", arch_2=arch)
    assert diff.left.arch == "sm_90a" != diff.right.arch
    assert not diff.identical
    for stage in ("ptx", "sass"):
        tokens = dialect(stage).lexer().get_tokens(code_for(LBM, stage, arch=arch, cleanup=False).text)
        assert [text for token, text in tokens if token is ErrorToken] == []


def test_lines_through_inlining_and_across_cells():
    cells = run_cell("@cuda.jit(device=True)\ndef root(v):\n    return math.exp2(v)")
    run_cell(
        "\n\n\n@cuda.jit(device=True, inline='always')\ndef bump(v):\n    # here\n    return v + float32(7)",
        cells,
    )
    run_cell("@cuda.jit\ndef k(x):\n    x[0] = bump(root(x[1]))", cells)
    for stage, special, add in (("sass", "MUFU", "FADD"), ("ptx", "ex2", "add")):
        listing = code_for(call(cells["k"])(X), stage)
        assert line_of(listing, special).source.text == "    return math.exp2(v)"
        assert line_of(listing, special).callers[0].text == "    x[0] = bump(root(x[1]))"
        assert line_of(listing, add).source[1:] == (4, "    return v + float32(7)")
    assert "// root, 3: return math.exp2(v)" in code_for(call(cells["k"])(X), dbinfo=True).text


def test_the_next_inspection_shows_what_changed():
    cells = run_cell("""
        from numba.extending import register_jitable
        A, B, C, TABLE = float32(3), float32(5), float32(7), np.ones(64, np.float32)
        @cuda.jit(device=True)
        def a(v): return v * A
        @njit
        def b(v): return v + B
        @register_jitable
        def c(v): return v / C
        @cuda.jit
        def k(x): x[0] = c(b(a(x[1]))) * TABLE[cuda.grid(1)]
    """)
    job = call(cells["k"])(X)
    before = code_for(job)
    for change in (
        "A += 1",
        "B += 1",
        "C += 2",
        "TABLE[5] = 9",
        "@cuda.jit(device=True)\ndef a(v): return -v",
    ):
        run_cell(change, cells)
        after = code_for(job)
        assert not code_diff(before, after).identical, change
        assert code_diff(after, job).identical
        before = after


def test_a_linked_file_is_read_afresh_and_nothing_is_left_behind(tmp_path):
    source = tmp_path / "f.cu"
    source.write_text('extern "C" __device__ int f(float* r, float x) { *r = 3 * x; return 0; }')
    cells = run_cell(f"""
        f, links = cuda.declare_device("f", "float32(float32)"), [{str(source)!r}]
        @cuda.jit(device=True)
        def g(v): return v + 1
        @njit
        def h(v): return v * v
        @cuda.jit(link=links)
        def k(x): x.reshape(2, 2)[0, 0] = f(float32(h(g(x[1]))))
    """)
    k, options, attributes = cells["k"], dict(cells["k"].targetoptions), set(vars(cells["h"]))
    before = code_for(call(k)(X), max_registers=32)
    source.write_text(source.read_text().replace("3", "5"))
    assert not code_diff(before, call(k)(X), max_registers_2=32).identical
    assert (k.targetoptions, cells["links"], set(vars(cells["h"]))) == (options, [str(source)], attributes)
    assert not (k.overloads or cells["g"].overloads or cells["h"].overloads)


def test_device_functions_and_plain_functions_are_targets():
    cells = run_cell("@cuda.jit(device=True)\ndef f(a, b):\n    return a * b + a\ndef g(x):\n    x[0] = 1")
    assert cuda_stats(call(cells["f"])(float32, float32)).opcodes["FFMA"] == 1
    assert "FFMA" in code_for(call(cells["f"].py_func)(float32, float32), "sass").text
    assert ".entry g(" in code_for(call(cells["g"])(np.zeros(3)), "cuda_native").text


def test_signatures_need_no_driver_after_loading_the_extension():
    assert python("""
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "codediff")
        print(sorted({"numba", "compileiq", "matplotlib", "ipywidgets"} & sys.modules.keys()))
        shell.run_cell('''
        from numba import cuda
        import numpy as np
        @cuda.jit("float32(float32)", device=True)
        def half(v): return v / 2
        @cuda.jit("void(float32[:], float32)")
        def k(x, a): x[0] = half(a)
        bare = %code_for typed k
        called = %code_for typed k(np.zeros(4, np.float32), 1)
        print("array(float32, 1d, A)" in bare.text, bare.text == called.text)
        stats = %cuda_stats k
        print(stats.opcodes["STG"])
        ''').raise_error()
    """).split("\n")[:3] == ["[]", "True True", "1"]


def test_the_simulator_is_explained():
    script = """
        import codediff
        from numba import cuda
        k = cuda.jit(lambda x: None)
        print(codediff.code_for(codediff.call(k)(1), "bytecode").lines != ())
        try:
            codediff.code_for(codediff.call(k)(1))
        except codediff.Error as error:
            print(error)
    """
    assert python(script, NUMBA_ENABLE_CUDASIM="1").startswith("True\nNUMBA_ENABLE_CUDASIM is set")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "sas"}, "Did you mean 'sass'"),
        ({"max_register": 32}, "Did you mean 'max_registers'"),
        ({"max_registers": "many"}, "whole number"),
        ({"route": "ptax"}, "Did you mean 'ptxas'"),
        ({"arch": "sm_999"}, "Choose an arch="),
        ({"arch": "gfx942"}, "not an NVIDIA architecture"),
        ({"acf": "missing.acf"}, "does not exist"),
        ({"acf": b""}, "is empty"),
        ({"acf": b"garbage" * 20}, "refuses this ACF"),
        ({"acf": b"x", "route": "numba"}, "takes no ACF"),
        ({"acf_2": b"x"}, "one side of two"),
        ({"ptxas": "9.9"}, "was not found"),
        ({"ptxas": "/nowhere/ptxas"}, "not a working ptxas"),
        ({"ptxas_options": "--frobnicate"}, "ptxas --help"),
        ({"ptxas_options": "-o /tmp/x"}, "sets ptxas's input, output"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(Error, match=message) as caught:
        code_for(call(kernel("x[i] = 1"))(X), **options)
    assert caught.value.fix


def test_bad_targets_name_the_cause(monkeypatch):
    with pytest.raises(Error, match=r"(?s)cannot compile k.*x\[i\] = x.nothing"):
        code_for(call(kernel("x[i] = x.nothing"))(X))
    with pytest.raises(Error, match="no compiled signatures"):
        code_for(kernel("x[i] = 1"))
    with pytest.raises(Error, match="do not fit k"):
        code_for(call(kernel("x[i] = 1"))(X, X))
    with pytest.raises(Error, match="no type for the argument x"):
        code_for(call(kernel("x[i] = 1"))(object()))
    with pytest.raises(Error, match="cannot compile an object of type int"):
        code_for(3)
    monkeypatch.setattr(tools, "installed", lambda name: [])
    with pytest.raises(Error, match="pip install nvidia-cuda-nvdisasm"):
        code_for(call(kernel("x[i] = 1"))(X))


def test_a_typing_error_names_the_innermost_line():
    cell = run_cell("""
        @cuda.jit(device=True)
        def inner(x):
            return x.nothing

        @cuda.jit
        def outer(x):
            x[0] = inner(x)
    """)
    with pytest.raises(Error, match=r"Line 3: return x\.nothing\nCorrect that line"):
        code_for(call(cell["outer"])(X))
    with pytest.raises(Error, match=r"Line 4: x\[i\] = missing"):
        code_for(call(kernel("x[i] = missing"))(X))


@pytest.mark.skipif(gpu_arch() is not None, reason="there is a GPU")
def test_times_need_a_gpu():
    from codediff import bench, tune

    job = call(kernel("x[i] = 1"))[1, 32](np.zeros(32))
    for measure in (bench, lambda job: tune(job, "time"), lambda job: cuda_stats(job, route="driver")):
        with pytest.raises(Error, match="needs an NVIDIA GPU"):
            measure(job)


def test_compiles_are_not_kept_for_ever():
    from codediff.frontends.numba.gpu.compiled import NumbaCompile

    cells = run_cell("@cuda.jit(device=True)\ndef f(v): return v * A\n@cuda.jit\ndef k(x): x[0] = f(x[1])")

    def libraries_after(count):
        for cells["A"] in range(count):
            code_for(call(cells["k"])(X), "typed", max_registers=32 + cells["A"])
        gc.collect()
        alive = gc.get_objects()
        assert sum(type(thing) is NumbaCompile for thing in alive) < 40
        return sum(type(thing).__name__ == "CUDACodeLibrary" for thing in alive)

    assert libraries_after(20) + 5 > libraries_after(60)
