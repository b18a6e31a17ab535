"""What a Numba compile reads besides its arguments: other values for it, and changes to it."""

import io

import numpy as np
import pytest
from numba import cuda
from numba.cuda.core import config

from codediff import Error, call, code_for
from codediff.tuning.compatibility import code_digest
from tests.support.cells import run_cell

X = np.zeros(8, np.int32)
_LINKED = 'extern "C" __device__ int outside(int* result) {{ *result = {}; return 0; }}'


def ptx(kernel):
    return code_for(call(kernel)(X), "ptx").text


def compiled(kernel):
    return code_for(call(kernel)(X), "ptx")._compilation


def linking(linked, lto=True):
    cells = run_cell("outside = cuda.declare_device('outside', 'int32()')")
    return run_cell(
        f"@lambda f: cuda.jit(f, link=[L], lto={lto})\ndef k(x):\n    x[0] = outside()",
        {**cells, "L": linked},
    )["k"]


def test_parameters_reach_device_functions_closures_and_overloads():
    cells = run_cell("""
        from numba.cuda.extending import overload
        A, B, C, D = 1001, 1002, 1003, 1004

        def helper(): ...

        @overload(helper)
        def typed_helper():
            value = D
            return lambda: value

        @cuda.jit(device=True)
        def called():
            return B

        @cuda.jit(device=True, inline="always")
        def pasted():
            return C

        def make(E):
            @cuda.jit
            def k(x):
                x[0], x[1], x[2], x[3], x[4] = A, called(), pasted(), helper(), E
            return k
        k = make(1005)
    """)
    frontend = compiled(cells["k"]).frontend
    text = frontend.with_parameters(dict(zip("ABCDE", range(2001, 2006), strict=True))).module().text
    assert [n for n in (*range(1001, 1006), *range(2001, 2006)) if f", {n};" in text] == [*range(2001, 2006)]
    assert all(f", {n};" in ptx(cells["k"]) for n in range(1001, 1006))
    assert (cells["A"], cells["k"].py_func.__closure__[0].cell_contents) == (1001, 1005)
    assert not cells["k"].overloads and not cells["called"].overloads
    with pytest.raises(Error, match="no global or closure variable TILE"):
        frontend.with_parameters({"A": 1, "TILE": 8})


def test_a_global_that_an_overload_reads():
    cells = run_cell("""
        from numba.cuda.extending import overload
        OUTER, INNER = 1001, 1002

        def helper(): ...

        @overload(helper, inline="always")
        def typed_helper():
            value = OUTER
            return lambda: (value, INNER)

        @cuda.jit
        def k(x):
            x[0], x[1] = helper()
    """)
    assert "1001" in ptx(cells["k"])
    for name, value in (("OUTER", 2001), ("INNER", 2002)):
        cells[name] = value
        assert str(value) in ptx(cells["k"])


@pytest.mark.parametrize("lto", [True, False])
def test_a_header_of_a_linked_file(tmp_path, monkeypatch, lto):
    monkeypatch.setattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", str(tmp_path))
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "first.h").write_text('#include "second.h"')
    (tmp_path / "linked.cu").write_text('#include "deep/first.h"\n' + _LINKED.format("VALUE"))
    kernel, digests = linking(str(tmp_path / "linked.cu"), lto), []
    for value in (0x1234, 0x4321, 0x1234):
        (tmp_path / "deep" / "second.h").write_text(f"#define VALUE {value}")
        digests.append(code_digest(compiled(kernel).module))
    assert digests[0] == digests[2] != digests[1]


def test_a_source_that_is_written_again():
    stream = io.StringIO(_LINKED.format(1001))
    kernel = linking(cuda.CUSource(stream))
    assert "1001" in ptx(kernel)
    stream.seek(0)
    stream.write(_LINKED.format(2001))
    assert "2001" in ptx(kernel)


def test_inspecting_for_a_cpu_compiles_none_of_the_users_functions():
    cells = run_cell("""
        from numba import vectorize
        from numba.extending import register_jitable
        A = B = C = 1001

        @njit
        def callee(n):
            return A if n < 1 else callee(n - 1)

        @register_jitable
        def shared():
            return B

        @vectorize
        def each(n):
            return n + C

        @njit
        def f(n):
            return callee(n) + shared() + each(n)
    """)
    assert "1001" in code_for(call(cells["f"])(0), "llvm").text
    assert not cells["callee"].overloads and not cells["each"].types
    cells.update(A=2000, B=300, C=40)
    assert "1001" not in code_for(call(cells["f"])(0), "llvm").text
    cells["B"] = 500
    assert cells["f"](0) == 2540
