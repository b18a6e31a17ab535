"""Checks for the Colab-like environment that .ci/check-other-machines builds."""

import importlib.metadata

import pytest
from IPython.core.interactiveshell import InteractiveShell

from codediff import load
from codediff.ui.cli import demo_kernels

CELL = """
import numpy as np
from numba import cuda

@cuda.jit
def scale(a, x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= a

x = np.zeros(1024, np.float32)
"""
old_gpus = pytest.mark.parametrize("arch", ["sm_70", "sm_75"])


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "codediff")
    shell.run_cell(CELL).raise_error()
    yield shell
    InteractiveShell.clear_instance()


def test_the_environment_is_like_colabs():
    for package, release in (("ipython", "7.34."), ("ipywidgets", "7.7."), ("cuda-bindings", "12.")):
        assert importlib.metadata.version(package).startswith(release)


@old_gpus
def test_the_magics(shell, arch):
    listing = shell.run_line_magic("code_for", f'sass arch="{arch}" scale(2.0, x)')
    assert listing.arch == arch
    assert listing.tool.startswith("nvJitLink 12.")
    assert "*= a" in next(line.source.text for line in listing.lines if "DMUL" in line.text)
    diff = shell.run_line_magic("code_diff", f'sass arch="{arch}" scale(2.0, x) scale(np.float32(2), x)')
    assert not diff.identical
    assert "DMUL" not in diff.right.text
    stats = shell.run_line_magic("cuda_stats", f'arch="{arch}" scale[4, 256](2.0, x)')
    assert stats.occupancy.ratio == 1
    assert "fp64" in [finding.kind for finding in stats.findings]


@old_gpus
def test_the_search_for_fewer_spills_and_its_panel(shell, arch, tmp_path):
    shell.user_ns["job"] = demo_kernels.SPILLING
    tuning = shell.run_line_magic("cuda_tune", f'arch="{arch}" budget=24 start=False job')
    tuning.panel.buttons["Start"].click()
    assert len(tuning.wait().trials) == tuning.panel.progress.value > 1
    assert tuning.best.stats.spill_stores < tuning.baseline.stats.spill_stores
    assert not any(trial.status == "invalid" or "shared_spills" in trial.edits for trial in tuning.trials)
    assert tuning.best.stats.tool.startswith("ptxas 12.")
    assert len(load(tuning.save(tmp_path / "t.tuning")).trials) == len(tuning.trials)
