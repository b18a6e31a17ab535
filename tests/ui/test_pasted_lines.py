"""From a capture to a fix: every line that a view offers runs, on the kernel that it was offered for."""

from unittest import mock

import pytest
from IPython.core.interactiveshell import InteractiveShell

import codediff
from codediff.ui.notebook import magics

SET_UP = """
import codediff, numpy as np
from numba import cuda
@cuda.jit
def scale(x, by):
    i = cuda.grid(1)
    x[i] *= by
single, double, x = np.ones(1 << 20, "f4"), np.ones(1 << 20), "unrelated"
with codediff.capture() as run:
    for data in (double, double, single):
        scale[4096, 256](data, 0.1)
"""
WORST = "scale (float32[::1], float64)"


@pytest.fixture(scope="module")
def shell():
    InteractiveShell.clear_instance()
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "codediff")
    shell.run_cell(SET_UP, store_history=True).raise_error()
    yield shell
    InteractiveShell.clear_instance()


def run(shell, cell):
    outcome = shell.run_cell(cell, store_history=True)
    outcome.raise_error()
    return outcome.result


def offered(shell, cell, capsys):
    """The lines of the first fix for float64 that the cell shows."""
    capsys.readouterr()
    run(shell, cell)
    return [line.strip() for line in capsys.readouterr().out.splitlines() if 'edits_2="float32"' in line][:2]


@pytest.mark.parametrize(
    ("cell", "target"),
    [
        ('%cuda_stats arch="sm_80" scale[4096, 256](single, 0.1)  # why?', 'arch="sm_80" scale[4096, 256](single, 0.1)'),
        ("%%cuda_stats sass\nscale[4096, 256](\n  single,  # why?\n  0.1)", "scale[4096, 256](single, 0.1)"),
        ("%cuda_stats scale[4096, 256](double, 0.1) scale[4096, 256](single, 0.1)", "scale[4096, 256](single, 0.1)"),
        ("%cuda_stats run", f'run["{WORST}"]'),
        ("table = %cuda_stats run\ntable[0]", f'run["{WORST}"]'),
        ("table = codediff.cuda_stats(run)\ntable[0]", f'table["{WORST}"]'),
        ("codediff.cuda_stats(codediff.call(scale)[4096, 256](single, 0.1))", None),
        ("for data in (single, double):\n    %cuda_stats scale[4096, 256](data, 0.1)", None),
        ("data = single\n%cuda_stats scale[4096, 256](data, 0.1)\ndata = double", None),
        ("def look(x):\n    %cuda_stats scale[4096, 256](x, 0.1)\nlook(single)", None),
    ],
)  # fmt: skip
def test_an_offered_line_runs_on_its_own_kernel(shell, cell, target, capsys):
    diff, *timing = offered(shell, cell, capsys)
    assert timing or "run" in cell  # with no GPU, a capture has no values to time with
    assert target is None or diff == f'%code_diff sass edits_2="float32" {target}'
    shown = run(shell, diff)
    assert "F2F.F64.F32" in shown.left.text and "DMUL" not in shown.right.text
    run(shell, "".join(timing))
    assert capsys.readouterr().err == ""
    if target is None:  # so that a pasted line survives running the notebook again
        assert offered(shell, cell, capsys)[0] == diff


def test_what_cannot_be_launched_is_not_offered_for_timing(shell, capsys):
    (line,) = offered(shell, "%cuda_stats scale(float32[::1], float64)", capsys)
    assert line.startswith("%code_diff")


@pytest.mark.parametrize(
    "start", ["%%cuda_capture\n", "%%cuda_capture mine\n", "with codediff.capture() as other:\n  "]
)
def test_a_captures_next_step_names_that_capture(shell, start):
    cell = f"{start}scale[4096, 256](single, 0.1)" + "\nother" * start.startswith("with")
    captured = run(shell, cell)
    variable = str(captured).split()[-1]
    assert captured.computed or shell.user_ns[variable] is captured


def test_a_capture_its_table_and_its_tuning_agree_on_names(shell):
    captured = shell.user_ns["run"]
    table, tuned = codediff.cuda_stats(captured), codediff.tune(captured, budget=2, search_space=False)
    assert sorted(table.labels) == sorted(captured.labels) == sorted(tuned.labels)
    assert captured["scale"] == captured[table.labels[0]]
    assert captured.computed or table.labels[0] == WORST
    assert tuned["scale"] is tuned[table.labels[0]]
    for label in table.labels:
        assert label in captured and captured[label].signature in label and label in str(tuned)


def test_the_cell_that_loads_the_extension_shows_every_result(shell):
    shell.extension_manager.loaded.clear()
    shell.ast_transformers.clear()
    shown = []
    with mock.patch.object(magics, "display", shown.append):
        run(shell, "%load_ext codediff\n%code_for ast scale\n%code_for bytecode scale\n%code_for nothing")
    assert [result.stage for result in shown] == ["ast", "bytecode"]
