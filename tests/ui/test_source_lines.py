"""Every instruction is charged to the right line, of the right function, on the right side."""

import linecache
import re
import subprocess
from collections import Counter

import numpy as np
import pytest
from numba import float32, int64

from codediff import call, code_diff, code_for, cuda_stats, load, tune
from codediff.dialects.sass import text as sass_text
from codediff.render import blocks, html
from codediff.render.html.markup import Budget, Detail
from codediff.render.html.rows import Painter
from codediff.render.source_lines import ListingSources
from codediff.toolchain import tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.disassembly import line_table, nvdisasm
from tests.support.cells import kernel, run_cell
from tests.support.pages import visible
from tests.support.stand_in_gpu import StandInGpu

VECTOR = float32[::1]
TWO_CALLS = """
@cuda.jit
def wrap(i, n):
    return (i + n) % n

@cuda.jit
def k(x, y, n):
    i = cuda.grid(1)
    a = wrap(i - 1, n)
    b = wrap(i + 1, n)
    y[i] = x[a] + x[b]
"""
HELPERS = """
__device__ int wrap(int i, int n) { return (i + n) % n; }
__device__ float at(const float* x, int i, int n) { return x[wrap(i, n)]; }
__device__ __noinline__ float far(float v) { return sinf(v) / (v + 2); }
"""
STEPS = ["s += wrap(i + {n}, n);", "s += at(x, i - {n}, n);", "s = far(s);", "s *= sqrtf(s + {n});"]


def many_kernels():
    """One for each pair of steps, so that each step follows itself and each other."""
    bodies = (f"{a.format(n=1)}\n{b.format(n=2)}" for a in STEPS for b in STEPS)
    return HELPERS + "".join(
        f"__global__ void k{number}(float* x, int n) {{\nint i = threadIdx.x; float s = 0;\n{body}\nx[i] = s;\n}}\n"
        for number, body in enumerate(bodies)
    )


def frames_in(text):
    return {
        (f".text.{name}", statement.address): tuple(dict.fromkeys(statement.frames))
        for name, section in sass_text.parse(text).sections.items()
        for statement in section.statements
        if statement.address is not None
    }


@pytest.mark.parametrize("stage", ["sass", "ptx"])
def test_two_calls_in_a_row_each_keep_their_instructions(stage):
    job = call(run_cell(TWO_CALLS)["k"])(VECTOR, VECTOR, int64)
    first, second = (code_for(job, stage, lines=line).lines for line in (8, 9))
    assert 0.7 < len(second) / len(first) < 1.3
    assert all(line.callers for line in code_for(job, stage, lines=3).lines)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_places_agree_with_nvdisasms_wherever_it_prints_one(arch, tmp_path):
    cubin = code_for(many_kernels(), "ptx", entry="k0", arch=arch)._compilation.build(lines=True).cubin
    (tmp_path / "k.cubin").write_bytes(cubin)
    command = [tools.find("nvdisasm").path, "-c", "-gi", tmp_path / "k.cubin"]
    printed = frames_in(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    table, ours = line_table.frames_by_address(Cubin(cubin).image), frames_in(nvdisasm.disassemble(cubin))
    assert len({section for section, _ in table}) >= 16
    assert Counter(frames[:1] for frames in ours.values()) == Counter(
        frames[:1] for frames in printed.values()
    )
    assert all(ours[place] == frames for place, frames in table.items() if place in ours)
    assert sum(ours[place] != printed[place] for place in ours) < len(ours) / 10


@pytest.fixture(scope="module")
def reciprocal():
    before = "rho, mx, my = x[i], y[i], z[i]\nux = mx / rho\nuy = my / rho\nz[i] = uy\ny[i] = ux"
    after = before.replace("/ rho", "* inv").replace("\n", "\ninv = float32(1) / rho\n", 1)
    return [call(kernel(body, "x, y, z"))(VECTOR, VECTOR, VECTOR) for body in (before, after)]


def test_an_added_line_is_paired_with_none(reciprocal):
    shown = str(code_diff(*reciprocal))
    assert re.search(r"Right 5: inv = .* 0 → \d\d", shown)
    for name, line in (("ux", 5), ("uy", 6)):
        assert re.search(rf"Right {line + 1} \(was left {line}\): {name} = .* \d\d → \d\b", shown)


def test_each_side_of_a_diff_has_its_own_lines(reciprocal):
    diff = code_diff(*reciprocal, source=True, context=1000)
    page = diff.to_html()
    for text in (str(diff), visible(page)):
        assert all(label in text for label in ("Left 5: ux = mx / rho", "Left 8, right 9: y[i] = ux"))
    tag = re.search(r"<div class=(t\d+)>[^\n]*?</span> Left 6: uy", page.replace("</div>", "\n"))[1]
    runs = re.split(r'(?=<div class="?t\d)', page.partition("class=pane")[2])
    marked = [run for run in runs if re.match(rf"<div [^>]*\b{tag}\b", run)]
    own = [row for row in diff.rows if row.left and row.left.source and row.left.source.line == 6]
    assert sum(len(re.findall(r"</tt></div>", run)) for run in marked) >= len(own) > 10


def test_a_line_in_another_cell_has_its_functions_name():
    scope = run_cell("#\n" * 5 + "@cuda.jit\ndef tenth(v):\n    return v * 0.1")
    run_cell("@cuda.jit\ndef k(x):\n    x[cuda.grid(1)] = tenth(x[cuda.grid(1)])", scope)
    job = call(scope["k"])(VECTOR)
    assert "line 8 of tenth only" in str(code_for(job, lines=8))
    assert re.search(r"tenth, 8 +DMUL", visible(code_for(job, ("ptx", "sass")).to_html()))
    assert re.search(r"\* fp64 +line 8 of tenth", str(cuda_stats(job)))


def sources_of(target, stage):
    return [[(*source, source.function) for source in line.frames] for line in code_for(target, stage).lines]


def test_a_loaded_search_has_the_lines_of_every_trial(tmp_path, monkeypatch):
    StandInGpu(monkeypatch)
    k, x = run_cell(f"password = 'mine'\n{TWO_CALLS}")["k"], np.ones(256, "f4")
    options = {"budget": 3, "confirm": False, "search_space": False, "checkpoint": tmp_path / "k.tuning"}
    tuning = tune(call(k)[4, 64](x, x.copy(), 256), "time", **options)
    edited = next(trial for trial in tuning.trials if trial._record.module)
    expected = [sources_of(trial, stage) for trial in (tuning.baseline, edited) for stage in ("ptx", "sass")]
    del linecache.cache[k.py_func.__code__.co_filename]
    loaded = load(load(tmp_path / "k.tuning").save(tmp_path / "again.tuning"))
    again = loaded.baseline, loaded.trials[edited.number - 1]
    assert [sources_of(trial, stage) for trial in again for stage in ("ptx", "sass")] == expected
    assert all("wrap" in str(sources) for sources in expected)
    assert "password" not in (tmp_path / "k.tuning").read_text()


def test_a_loaded_search_of_cuda_cpp_has_its_lines(tmp_path):
    tuning = tune(many_kernels(), budget=0, search_space=False, entry="k1")
    expected = sources_of(tuning.baseline, "sass")
    assert sources_of(load(tuning.save(tmp_path / "k.tuning")).baseline, "sass") == expected
    assert "wrap" in str(expected)


def test_a_view_without_colours_marks_no_opcode(reciprocal):
    document = code_for(reciprocal[0])._document
    painter = Painter(ListingSources(document), Budget(1e6, Detail.BARE))
    assert not any("<b" in painter.code(document, line) for line in document.lines)


def test_backticks_in_a_note_are_code():
    assert "`" not in visible(html.fragment([blocks.Note("`transfers` also has one.")]))
