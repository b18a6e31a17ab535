"""What codediff says and does where part of CUDA is missing, or is of another release."""

import importlib.metadata
import json
import shutil
import sys
import types

import pytest

from codediff import tune
from codediff.toolchain import extras, tools
from codediff.tuning import compileiq

SPILLING = """__global__ void __launch_bounds__(1024, 2) k(double* x) {
    double v[24], s = 0;
    _Pragma("unroll") for (int j = 0; j < 24; j++) s += v[j] = x[threadIdx.x + 1024 * j];
    _Pragma("unroll") for (int j = 0; j < 24; j++) x[threadIdx.x + 1024 * j] = v[j] * s;
}"""


@pytest.mark.parametrize(
    ("packages", "driver", "command"),
    [
        ([], 0, '".[cu13]"'),
        ([], 12, '".[cu12]"'),
        (["torch", "nvidia_cublas_cu12"], 13, '".[cu12]" torch'),
        (["torch", "triton"], 13, '".[toolkit13]" torch'),  # Numba would hold NumPy back
        (["numba_cuda_mlir", "numba-cuda"], 13, '".[cu13]"'),
        (["cupy-cuda12x"], 0, '".[cu12]"'),
        (["nvidia-cutlass-dsl-libs-cu12"], 13, '".[cu13]"'),  # CuTe DSL keeps those to itself
    ],
)
def test_the_extra_that_is_named_suits_the_machine(packages, driver, command, monkeypatch):
    monkeypatch.setattr(
        importlib.metadata, "distributions", lambda: [types.SimpleNamespace(name=n) for n in packages]
    )
    monkeypatch.setattr(extras, "_driver_major", lambda: driver)
    monkeypatch.setattr(sys, "platform", "linux")
    assert extras.install_cuda().endswith(f"pip install {command}")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "pip install" not in extras.install_cuda()


def test_a_mirror_tells_which_ptxas_its_space_fits(search_spaces, tmp_path, monkeypatch):
    mirror = shutil.copytree(search_spaces, tmp_path / "mirror", copy_function=shutil.copyfile)
    manifest = json.loads((mirror / "manifest.json").read_text())
    newer = [{**entry, "compiler_version": "13.10"} for entry in manifest["entries"]]
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(mirror))

    (mirror / "manifest.json").write_text(json.dumps({**manifest, "entries": newer}))
    assert "fits ptxas 13.10, and this is" in str(tune(SPILLING, budget=2).notes)

    (mirror / "manifest.json").write_text(json.dumps({**manifest, "entries": newer + manifest["entries"]}))
    assert compileiq.releases("both") == ((13, 10), tools.find("ptxas").version[:2])
    assert any(trial.controls.acf for trial in tune(SPILLING, budget=8).trials)
