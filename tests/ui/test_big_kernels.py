"""Source labels, `lines=`, and views of thousands of instructions."""

import itertools
import json
import re
from dataclasses import replace

import pytest
from numba import float32

from codediff import Error, call, code_diff, code_for, cuda_stats
from codediff.diff.comparison import compare
from codediff.model.code import Source
from codediff.render import html
from codediff.render.blocks import SideBySide
from codediff.ui.cli import main as cli
from examples import benchmark_kernels
from tests.support.cells import kernel, run_cell
from tests.support.diffs import programs
from tests.support.files import WITH_CALL
from tests.support.pages import visible

SOURCE = """
@cuda.jit(device=True)
def cube(v):
    return v * v * v

@cuda.jit
def k(x, y):
    i = cuda.grid(1)
    x[i] += y[i]
    x[i] += y[i]
    x[i] += y[i]
    # nothing
    y[i] = cube(x[i])
"""
VECTORS = float32[::1], float32[::1]


@pytest.fixture(scope="module")
def job():
    return call(run_cell(SOURCE)["k"])(*VECTORS)


@pytest.fixture(scope="module")
def gemm():
    from numba import cuda

    return call(cuda.jit(benchmark_kernels.gemm))(*[float32[:, ::1]] * 3)


def stored_size(result):
    return len(json.dumps({"text/html": result._repr_html_(), "text/plain": repr(result)}))


def test_equal_lines_keep_their_own_numbers_and_a_device_function_has_its_name(job):
    listing = code_for(job, source=True)
    diff = code_diff(job, arch_1="sm_75", source=True, context=1000)
    for text in (listing.text, str(listing), visible(listing.to_html()), str(diff), visible(diff.to_html())):
        assert all(f"{number}: x[i] += y[i]" in text for number in (8, 9, 10))
        assert "cube, 3: return v * v * v" in text
        assert "k, " not in text
    assert re.search(r"^cube$", visible(code_for(job, ("ptx", "sass")).to_html()), re.MULTILINE)


def test_a_cuda_device_function_has_its_name():
    source = """__device__ float cube(float v)
{
    return v * v * v;
}
__global__ void __launch_bounds__(128) k(float *x) {
    x[threadIdx.x] = cube(x[threadIdx.x]);
}"""
    text = code_for(source, source=True).text
    assert "// cube, 3: return" in text
    assert "// 6: x[" in text


@pytest.mark.parametrize(
    "lines", [range(8, 10), [8, 9], (9, 8), "8-9", "8, 9", [range(8, 9), 9], {8, 9, 500}]
)
def test_lines_keeps_what_those_lines_became(job, lines):
    whole, part = code_for(job), code_for(job, lines=lines)
    assert list(part.lines) == [line for line in whole.lines if line.source and line.source.line in (8, 9)]
    assert part.text.splitlines() == [line.text for line in part.lines]


def test_lines_follows_a_call_into_its_device_function(job):
    part = code_for(job, ("ptx", "sass"), lines=12)
    assert {line.source.line for line in part.lines} == {3, 12}
    assert {line.source.line for line in code_for(job, lines=3).lines} == {3}
    shown = visible(part.to_html())
    assert "line 12 only" in shown
    assert "FADD" not in shown
    assert "add.f32" not in shown


def test_lines_means_the_kernels_own_cell_first():
    scope = run_cell("@cuda.jit(device=True)\ndef twice(v):\n    return v * v")
    run_cell("@cuda.jit\ndef k(x):\n    i = cuda.threadIdx.x\n    x[i] = twice(x[i])", scope)
    part = code_for(call(scope["k"])(float32[::1]), "ptx", lines=3)
    assert {line.source.text.strip() for line in part.lines} == {"i = cuda.threadIdx.x"}


def test_a_line_that_became_nothing_says_so(job):
    part = code_for(job, lines=11)
    assert part.lines == ()
    assert "No sass comes from line 11" in str(part)


@pytest.mark.parametrize(
    "lines", [0, -5, True, 1.5, "x", "9-8", [], range(0), [8, None], 500, range(99, 10**12)]
)
def test_bad_lines_are_refused(job, lines):
    with pytest.raises(Error, match=r"lines is|comes from lines 3 to 12"):
        code_for(job, lines=lines)


def test_lines_is_refused_where_it_cannot_apply(job, tmp_path, capsys):
    with pytest.raises(Error, match="narrows the code"):
        cuda_stats(job, lines=8)
    (tmp_path / "k.ptx").write_text(WITH_CALL)
    assert cli.main(["show", str(tmp_path / "k.ptx"), "--lines", "3-5"]) == 2
    assert "has no source lines" in capsys.readouterr().err


def test_lines_narrows_a_diff():
    sides = [call(kernel(f"x[i] *= float32({a})\ny[i] += float32(1)", "x, y"))(*VECTORS) for a in (3, 5)]
    changed, unchanged = (code_diff(*sides, lines=number) for number in (4, 5))
    assert changed.counts.changed == 1
    assert {row.right.source.line for row in changed.rows} == {4}
    assert unchanged.identical
    assert "the same sass for line 5" in str(unchanged)


def test_column_heads_say_which_option_differs(job):
    heads = re.findall(r"<th .*?</th>", code_diff(job, fastmath_2=True).to_html())
    left, right = (next(head for head in heads if f"{name}:" in head) for name in ("Left", "Right"))
    assert "fastmath=True" in right
    assert "fastmath" not in left


def test_gemm_is_whole_in_linked_columns_and_in_a_diff(gemm):
    linked, diff = code_for(gemm, ("ptx", "sass")), code_diff(gemm, max_registers_2=64)
    for result in (linked, diff):
        shown = visible(result.to_html())
        assert "Left out" not in shown
        assert shown.count("FFMA") >= sum("FFMA" in line.text for line in linked.lines) >= 64
        assert "loop of line" in shown
        assert stored_size(result) < 1_000_000
    assert re.search(r"64 ■+ +63: acc\[i, j\] \+=", visible(code_for(gemm).to_html()))


def test_stall_counts_stand_beside_the_code_and_not_in_its_text(job):
    listing = code_for(job, stalls=True)
    assert listing.text == code_for(job).text
    for result in (
        listing,
        code_diff(job, arch_1="sm_80", stalls=True),
        code_for(job, linked=True, stalls=True),
    ):
        assert "next instruction starts no sooner" in result.to_html()
        assert re.search(r"W\d [Y-] +\d+ +LDG", str(result))
    assert "no stall counts" in str(code_for(job, "ptx", stalls=True))


def test_five_thousand_instructions_are_whole_and_more_are_announced_first():
    left, right, huge = (
        programs.text(programs.program(seed, size), "sass")
        for seed, size in ((0, 5000), (1, 5000), (2, 20_000))
    )
    for result in (code_for(left), code_diff(left, right)):
        assert "Left out" not in result.to_html()
        assert stored_size(result) < 1_000_000
    assert stored_size(listing := code_for(huge)) < 1_000_000
    assert re.match(r"Left out.*of [\d,]+ rows.*lines=.*save", visible(listing.to_html()))


def test_a_diff_is_whole_even_if_every_row_has_another_source_line():
    def scattered(seed):
        document = code_for(programs.text(programs.program(seed, 4000), "sass"))._document
        sources = (Source("k.py", 1 + index % 900, f"a = b + {index % 900}") for index in itertools.count())
        return replace(document, lines=tuple(line._replace(source=next(sources)) for line in document.lines))

    comparison = compare(scattered(0), scattered(1))
    page = html.fragment([SideBySide(comparison)])
    assert "diff least" in page
    assert "Left out" not in page
    assert len(re.findall(r"</tt> \d+(?:\|\d+)?</div>", page)) == len(comparison.rows)
