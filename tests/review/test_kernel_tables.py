"""One table of many kernels, and the command that fails when one of them gets worse."""

import json
import types
from pathlib import Path

import numpy as np
import pytest

from codediff import Error, StatsTable, call, capture, code_for, cuda_stats
from codediff.ui.cli.main import main
from tests.programs.test_capture_compilers import TRITON
from tests.support.cells import kernel, run_cell

MODULE = """
import codediff
from numba import cuda, float32, vectorize
print("importing")

@cuda.jit
def helper(x):
    return 2 * x

@cuda.jit(["void(float32[::1])", "void(int32[::1])"], cache=True)
def double(x):
    x[cuda.grid(1)] += x[0]

@cuda.jit("void(float32[::1])", max_registers=255)
def heavy(x):
    a = cuda.local.array(48, float32)
    for n in range(48):
        a[n] = x[cuda.grid(1) + 4096 * n]
    cuda.syncthreads()
    for n in range(48):
        x[cuda.grid(1) + 4096 * n] = a[47 - n] * a[n * 7 % 48]

@cuda.jit("void(float32[::1])")
def broken(x):
    x[0] = missing

@cuda.jit
def undeclared(x):
    x[0] = helper(x[1])

@cuda.jit
def recorded(x):
    x[cuda.grid(1)] = 1

@vectorize(["float32(float32)"], target="cuda")
def negate(a):
    return -a

example = codediff.call(recorded)[1024, 64](float32[::1])
"""
TWO = """
extern "C" __global__ void first(float* x) { x[threadIdx.x] += 1; }
extern "C" __global__ void second(float* x) { x[threadIdx.x] *= SECOND; }
"""


def test_a_python_file_gives_a_row_for_each_kernel_and_signature(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(MODULE.replace("max_registers=255", "max_registers=24"))
    table = cuda_stats(path)
    assert isinstance(table, StatsTable) and table.labels[0] == "heavy" and table[0].spill_stores
    assert sorted(table.labels[1:]) == ["double (float32[::1])", "double (int32[::1])", "negate", "recorded"]
    assert table["recorded"].occupancy.block == 64 and "FADD" in str(code_for(table["double (float32[::1])"]))
    assert set(table.skipped) == {"broken", "undeclared"}
    assert "missing" in table.skipped["broken"] and "Declare a signature" in str(table)
    with pytest.raises(Error, match="broken has no statistics"):
        table["broken"]
    path.write_text("import nowhere")
    with pytest.raises(Error, match="line 1: ModuleNotFoundError"):
        cuda_stats(path)


def test_a_capture_and_a_module_give_tables():
    module = types.ModuleType("library")
    module.k = kernel("x[i] = 1")
    with capture() as run:
        module.k[2, 96](module.k.py_func.__globals__["cuda"].device_array(192))
    table = cuda_stats(run)
    assert table["k"].occupancy.block == 96 and ("k" in table.times) == run.computed
    assert cuda_stats(module)["k"].registers == table[0].registers
    with pytest.raises(Error, match="Did you mean 'arch'"):
        cuda_stats(run, arc="sm_80")


def test_each_config_of_an_autotuned_kernel_is_a_row():
    pytest.importorskip("triton")
    cell, x = run_cell(TRITON), np.zeros(4096, np.float32)
    table = cuda_stats(call(cell["tuned"])[(4,)](x, x, 4096), config="all")
    assert [side.occupancy.block for side in table] == [64, 256]
    assert "BLOCK=128, num_warps=2" in str(table) and "BLOCK=1024" in table.labels[1]
    with pytest.raises(Error, match="autotune"):
        cuda_stats(call(cell["double"])[(4,)](x, x, 4096, BLOCK=1024), config="all")


def test_against_fails_only_for_what_got_worse(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heavy = (
        MODULE[: MODULE.index("@cuda.jit\n")]
        + MODULE[MODULE.index('@cuda.jit("void') : MODULE.index('@cuda.jit("void(float32[::1])")')]
    )
    Path("kernels.py").write_text(heavy)
    assert main(["stats", "kernels.py", "--json"]) == 0
    Path("base.json").write_text(capsys.readouterr().out, encoding="utf-16")  # as PowerShell's `>` does
    Path("kernels.py").write_text("# a moved line\n" + heavy)
    assert main(["stats", "kernels.py", "--against", "base.json"]) == 0
    Path("kernels.py").write_text(heavy.replace("255", "24"))
    assert main(["stats", "kernels.py", "--against", "base.json", "--json"]) == 1
    out, err = capsys.readouterr()
    assert "heavy: more spills, from 0 to" in err and "a new finding, spill" in err
    Path("capped.json").write_text(out[out.index("{") :])
    Path("kernels.py").write_text(heavy)
    assert main(["stats", "kernels.py", "--against", "capped.json"]) == 1
    assert "heavy: lower occupancy" in capsys.readouterr().out
    Path("kernels.py").write_text(heavy.replace("cuda.syncthreads()", "missing()"))
    assert main(["stats", "kernels.py", "--against", "base.json"]) == 1
    assert "heavy: it does not compile" in capsys.readouterr().out
    for content in ("", "[]", '{"sides": [1]}'):
        Path("bad.json").write_text(content)
        assert main(["stats", "kernels.py", "--against", "bad.json"]) == 2


def test_a_source_file_of_several_kernels(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("two.cu").write_text(TWO.replace("SECOND", "3.1f"))
    assert main(["stats", "two.cu", "--json"]) == 0
    base = capsys.readouterr().out
    assert sorted(side["kernel"] for side in json.loads(base)["sides"]) == ["first", "second"]
    Path("base.json").write_text(base)
    Path("two.cu").write_text(TWO.replace("SECOND", "3.1"))
    assert main(["stats", "two.cu", "--against", "base.json"]) == 1
    assert "second: a new finding, fp64" in capsys.readouterr().out
    assert main(["stats", "two.cu", "--against", "base.json", "--entry", "first"]) == 0
    assert main(["stats", "two.cu", "--against", "base.json", "--arch", "sm_80"]) == 2
    assert cuda_stats(TWO.replace('extern "C" ', "").replace("SECOND", "3"))["second"].registers
