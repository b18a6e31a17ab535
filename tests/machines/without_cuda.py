"""Checks for the environments with none of NVIDIA's compilers that .ci/check-other-machines builds."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

from codediff import Error, call, code_diff, code_for, cuda_stats, load
from codediff.toolchain import tools
from codediff.ui.cli.main import main

PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { .reg .b32 %r; mov.b32 %r, 1; ret; }\n"
SASS = "code for sm_80\nFunction : k\n/*0000*/ MOV R1, 0x1 ;\n/*0010*/ EXIT ;\n/*0020*/ NOP ;\n..........\n"


@pytest.fixture(autouse=True)
def no_toolkit(monkeypatch):
    """The machine that runs this may have one in a usual place."""
    monkeypatch.setattr(tools, "installed", lambda name: [])


def test_text_files_and_saved_results_need_no_tool():
    assert code_diff(PTX, PTX.replace("%r, 1", "%r, 2"), "ptx").counts["changed"] == 1
    assert code_diff(SASS, SASS.replace("R1, 0x1", "R1, 0x2")).counts["changed"] == 1
    assert cuda_stats(SASS).instructions == 2
    tuning = load(Path(__file__).parents[1] / "data" / "version_1.tuning")
    assert tuning.trials
    assert tuning.baseline.stats.registers
    assert "Verdict" in str(tuning)


def test_the_magics_show_cpu_code():
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "codediff")
    shell.run_cell("from numba import njit\n@njit\ndef half(x):\n    return x * 0.5").raise_error()
    assert "fmul" in shell.run_line_magic("code_for", "llvm half(1.0)").text
    assert not shell.run_line_magic("code_diff", "native half(1.0) half(1)").identical


def test_whatever_needs_a_compiler_names_the_extra():
    def kernel(x):
        x[0] = 1

    targets = [PTX, "__global__ void k() {}", call(kernel)[1, 1](np.zeros(1))]
    for target in targets[:1] if has_a_toolkits_libraries() else targets:
        with pytest.raises(Error, match=r'pip install "\.\[cu1[23]\]"'):
            code_for(target)


def has_a_toolkits_libraries():
    if importlib.util.find_spec("cuda") is None:
        return False
    from cuda import pathfinder

    try:
        return bool(pathfinder.load_nvidia_dynamic_lib("nvrtc"))
    except pathfinder.DynamicLibNotFoundError:
        return False


def test_the_commands_explain_themselves(capsys):
    for command in ("doctor", "demo"):
        main([command])
        assert ".[cu1" in "".join(capsys.readouterr())
