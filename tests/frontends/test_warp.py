"""Warp, against its real code generator and its own NVRTC."""

import types

import numpy as np
import pytest

from codediff import Error, apply, call, capture, code_diff, code_for, cuda_stats, tune
from codediff.toolchain.cubin import Cubin
from tests.support import generated_kernels as kernels
from tests.support.cells import run_cell
from tests.support.other_kernels import N, arrays
from tests.support.stand_in_driver import StandInDriver
from tests.support.stand_in_gpu import StandInGpu, by_code_size

wp = pytest.importorskip("warp")

GENERIC = """
from typing import Any
import warp as wp

@wp.func
def doubled(v: Any):
    return v + v

@wp.kernel(module="unique", enable_backward=False)
def twice(x: wp.array2d(dtype=Any)):
    i, j = wp.tid()
    x[i, j] = doubled(x[i, j])
"""


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wp.config, "kernel_cache_dir", str(tmp_path_factory.mktemp("warp")))
        yield


def test_the_binary_is_the_one_that_warp_builds(tmp_path):
    job = kernels.warp()
    ours = code_for(job, arch="sm_90")._compilation.build()
    wp.compile_aot_module(job.function.module, arch=90, module_dir=tmp_path, use_ptx=False)
    (own,) = tmp_path.glob("*.cubin")
    assert Cubin(own.read_bytes()).code(ours.entry) == Cubin(ours.cubin).code(ours.entry) != b""


def test_instructions_land_on_the_lines_of_the_body():
    lines = code_for(kernels.warp()).lines
    sources = {kind: {x.source.text.strip() for x in lines if kind in x.text} for kind in ("LDG", "STG")}
    assert sources == {
        "LDG": {"product = a * x[i]", "y[i] = product + 3.0 * y[i]"},
        "STG": {"y[i] = product + 3.0 * y[i]"},
    }


def test_a_launch_is_a_target_as_it_is_written():
    job = kernels.warp()
    launch = call(wp.launch)(job.function, dim=N, inputs=job.args[:2], outputs=job.args[2:], block_dim=64)
    assert cuda_stats(launch).occupancy.block == 64
    assert code_diff(launch, job, block_dim=256).identical
    backward = code_for(launch(job.function, N, job.args, adjoint=True))
    assert "backward" in backward.notes
    assert code_diff(backward, job.function, entry_2="backward").identical
    with pytest.raises(Error, match="takes 3 arguments, and is given 1"):
        code_for(job(2.0))


def test_a_generic_kernel_is_typed_by_its_arguments():
    twice = run_cell(GENERIC)["twice"]
    listing = code_for(call(twice)[4, 8](np.zeros((4, 8))))
    assert next(line.source.text for line in listing.lines if "DADD" in line.text).strip() == "return v + v"
    with pytest.raises(Error, match="Write a call"):
        code_for(twice)
    with pytest.raises(Error, match="no backward kernel"):
        code_for(listing, entry="backward")


def test_the_parameters_are_those_that_warp_packs():
    job, (x, y) = kernels.warp(), (wp.array(array, device="cpu") for array in arrays())
    ours = code_for(job(2.0, x, y))._compilation.kernel_call()
    own = wp.launch(job.function, N, [2.0, x, y], device="cpu", record_cmd=True).params
    assert [parameter.data for parameter in ours.parameters] == list(map(bytes, own))
    with pytest.raises(Error, match="dtype"):
        code_for(job(2.0, x, np.zeros(N)))._compilation.kernel_call()


def test_a_tuned_kernel_serves_its_own_block_and_leaves_the_rest_to_warp(monkeypatch):
    StandInGpu(monkeypatch, lambda binary: by_code_size(binary) * (1 if binary.launch.threads == 64 else 2))
    job = kernels.warp()
    tuning = tune(job, "time", 16, arch="sm_90", search_space=False)
    assert tuning.verdict == "faster"
    driver, own = StandInDriver(monkeypatch), []
    gpu = types.SimpleNamespace(is_cuda=True, stream=types.SimpleNamespace(cuda_stream=7))
    monkeypatch.setattr(wp, "get_device", lambda _: gpu)
    monkeypatch.setattr(wp, "launch", lambda *args, **keywords: own.append(keywords["block_dim"]))
    x, y = driver.array(N), driver.array(N)
    tuning.kernel[N](2.0, x, y)
    tuning.kernel[N](2.0, x, y, block_dim=32)
    tuning.kernel[N](2.0, x, driver.array(N, "f8"))
    ((*_, stream, parameters),) = driver.launches
    assert (stream, own) == (7, [32, 256])
    assert int.from_bytes(parameters[3][:8], "little") == y.__cuda_array_interface__["data"][0]


def test_a_program_is_captured():
    job, (x, y) = kernels.warp(), map(wp.array, arrays())
    with capture() as run:
        for _ in range(2):
            wp.launch(job.function, N, [2.0, x, y])
    assert [(kernel.name, kernel.launches) for kernel in run.kernels] == [("saxpy", 2)]
    assert code_diff(run["saxpy"], job).identical
    assert wp.launch.__module__.startswith("warp")


def test_a_redefined_function_ends_the_serving_of_its_kernel(monkeypatch, tmp_path):
    source = "import warp as wp\n@wp.func\ndef value():\n    return {}\n"
    cell = run_cell(
        source.format(1.0) + "@wp.kernel\ndef fill(x: wp.array(dtype=float)):\n    x[0] = value()"
    )
    met, x = [], wp.zeros(1, device="cpu")
    monkeypatch.setattr("codediff.programs.store.results_for", lambda launched, _: met.append(launched.name))
    with apply(tmp_path):
        for value in (1.0, 1.0, 2.0):
            run_cell(source.format(value), cell)
            wp.launch(cell["fill"], 1, [x], device="cpu")
            assert x.numpy()[0] == value
    assert met == ["fill", "fill"]  # the folder is asked again, and compares the new code
