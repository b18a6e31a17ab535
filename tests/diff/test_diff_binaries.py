"""All that a binary does counts, and nothing else: its data, its relocations and its attributes."""

import numpy as np
import pytest

from codediff import call, code_diff, code_for
from codediff.support import process
from codediff.toolchain import tools
from codediff.toolchain.cubin import Cubin
from tests.support.cells import run_cell

PRINTS = (
    'extern "C" __global__ void k(int* y) { if (y[1]) printf("yes"); y[2] = 1; if (y[0]) printf("no"); }\n'
)
KERNEL = 'extern "C" __global__ void ATTRIBUTE k(int* y) { BODY; }\n'


def kernel(body, before="", attribute=""):
    return f"{before}\n{KERNEL}".replace("BODY", body).replace("ATTRIBUTE", attribute)


def either(template, first, second):
    return template.replace("?", first), template.replace("?", second)


DIFFERENT = {
    "strings swapped": (PRINTS, PRINTS.replace("yes", "?").replace("no", "yes").replace("?", "no")),
    "a pointer's initialiser": either(kernel("*y = *p", "__device__ int a = 1, b = 1; __device__ int* p = &?;"), "a", "b"),
    "data behind data": either(kernel("*y = *p", "__device__ int a = ?; __device__ int* p = &a;"), "1", "2"),
    "an indexed table": either(kernel("*y = t[y[1]]", "__constant__ int t[4] = {1, 2, 3, ?};"), "4", "5"),
    "a namespace": either(kernel("?::v = 1", "namespace ? { __device__ int v; }"), "one", "two"),
    "a template's argument": either(kernel("*y = f<?>(1)", "template <int> __device__ int f(int);"), "1", "2"),
    "a cluster": either(kernel("*y = 1", attribute="__cluster_dims__(?, 1, 1)"), "2", "4"),
    "shared size": either(kernel("__shared__ int s[?]; s[*y] = 1; *y = s[y[1]]"), "64", "128"),
}  # fmt: skip


def built(source):
    return code_for(source, "ptx", options="-rdc=true" if "template" in source else None)._compilation.build()


@pytest.mark.parametrize("case", DIFFERENT)
def test_a_difference_outside_the_instructions(case):
    options = {"options": "-rdc=true"} if "template" in case else {}
    for stage in ("ptx", "sass"):
        result = code_diff(*DIFFERENT[case], stage, arch=90, **options)
        assert not result.identical
        assert result.counts.changed + result.counts.added or result.notes
    if case != "a namespace":  # the binaries are equal but for that name
        assert len({Cubin(built(source).cubin).identity("k") for source in DIFFERENT[case]}) == 2


def test_a_note_names_the_attribute():
    notes = code_diff(*DIFFERENT["a cluster"], arch=90).notes
    assert notes == (
        "They differ in the cluster's dimensions: 2 × 1 × 1 on the left, and 4 × 1 × 1 on the right.",
    )


def test_data_that_nothing_reads_does_not_count():
    unread = "__device__ int idle = ?; __constant__ int t[2] = {1, 2}, other[2] = {3, ?};"
    assert code_diff(*either(kernel('*y = t[y[1]]; printf("A")', unread), "4", "5")).identical


def test_what_a_library_leaves_behind_does_not_count():
    pytest.importorskip("triton")
    source = """
        import triton, triton.language as tl
        @triton.jit
        def k(x):
            tl.store(x, tl.{}(tl.load(x)))
    """
    sides = (call(run_cell(source.format(name))["k"])[(1,)](np.zeros(1, "f4")) for name in ("exp", "exp2"))
    assert code_diff(*sides).notes == ()


def test_identity_ignores_names_and_a_cap_that_is_not_reached():
    renamed = built(PRINTS.replace(" k(", " a_much_longer_name("))
    capped = code_for(PRINTS, "ptx", max_registers=200)._compilation.build()
    assert len({Cubin(build.cubin).identity(build.entry) for build in (built(PRINTS), renamed, capped)}) == 1


def test_nvdisasms_text_tells_what_the_cubin_does(tmp_path):
    for name, source in zip("ab", DIFFERENT["data behind data"], strict=True):
        (tmp_path / f"{name}.cubin").write_bytes(built(source).cubin)
        done = process.run([tools.find("nvdisasm").path, str(tmp_path / f"{name}.cubin")])
        (tmp_path / f"{name}.sass").write_text(done.stdout)
    assert code_diff(tmp_path / "a.cubin", tmp_path / "a.sass").identical
    assert code_diff(tmp_path / "a.sass", tmp_path / "b.sass").counts.changed == 1
