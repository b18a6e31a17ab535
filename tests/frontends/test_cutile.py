"""cuTile, against its real compiler."""

import numpy as np
import pytest

from codediff import Error, call, capture, code_diff, code_for, cuda_stats, tune
from tests.support import generated_kernels as kernels
from tests.support.other_kernels import N, arrays
from tests.support.stand_in_driver import StandInDriver
from tests.support.stand_in_gpu import StandInGpu, by_code_size

ct = pytest.importorskip("cuda.tile")


def test_the_code_follows_the_layout_of_the_arrays():
    job, (x, y) = kernels.cutile(), arrays()
    assert cuda_stats(job).widths["global"].keys() == {"64"}
    assert cuda_stats(job(2.0, x[1:], y[1:], 256)).widths["global"].keys() == {"32"}
    assert cuda_stats(job).occupancy.block == 128


def test_a_launch_is_a_target_as_it_is_written():
    job = kernels.cutile()
    assert code_diff(job, call(ct.launch)(0, (N // 256,), job.function, job.args)).identical


def test_a_tensor_keeps_a_type_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    x = torch.zeros(N, dtype=torch.bfloat16)
    assert "pointer[bfloat16]" in code_for(kernels.cutile()(2, x, x, 256), "tile").text


def test_what_it_cannot_compile_is_explained():
    job = kernels.cutile()
    for target, options, message in (
        (job, {"arch": "sm_75"}, "sm_80"),
        (job.function, {}, "for its arguments"),
        (job(2.0, np.zeros(4, "f4"), np.zeros(4, "f4"), 3), {}, "cuTile cannot compile"),
    ):
        with pytest.raises(Error, match=message):
            code_for(target, **options)


def test_a_program_is_captured():
    job = kernels.cutile()
    with capture() as run:
        for tile in (256, 256, 512):
            ct.launch(0, (N // tile,), job.function, (*job.args[:3], tile))
    assert sorted(kernel.launches for kernel in run.kernels) == [1, 2]
    assert any(code_diff(kernel, job).identical for kernel in run.kernels)


def test_a_tuned_kernel_leaves_other_alignments_to_cutile(monkeypatch):
    job = kernels.cutile()
    baseline = cuda_stats(job, arch="sm_90")._compilation.build().cubin
    StandInGpu(monkeypatch, lambda binary: by_code_size(binary) * (2 if binary.image == baseline else 1))
    tuning = tune(job, "time", 8, arch="sm_90", search_space=False)
    assert tuning.verdict == "faster"
    driver, own = StandInDriver(monkeypatch), []
    monkeypatch.setattr(ct, "launch", lambda *args: own.append(args))
    for offset in (0, 4):
        x, y = (driver.numba_array(N, address=driver.allocate() + offset) for _ in range(2))
        tuning.kernel[job.config](2.0, x, y, 256)
    assert (len(driver.launches), len(own)) == (1, 1)
