"""Each compiler's own launch on a GPU, against what is shown, captured and launched in its place."""

import sys

import numpy as np
import pytest

from codediff import bench, capture, code_diff, code_for, tune
from codediff.toolchain.cubin import Cubin
from tests.support import generated_kernels, other_kernels
from tests.support.loaded_code import loaded_cubins
from tests.support.other_kernels import arrays

pytestmark = pytest.mark.gpu

# The kernel, its arguments on the GPU, and its launch as its compiler's users write it.
COMPILERS = {
    "numba_cuda": (other_kernels.numba_cuda, lambda x, y: (np.float32(2), x, y), None),
    "numba_mlir": (other_kernels.mlir, lambda x, y: (np.float32(2), x, y), None),
    "helion": (other_kernels.helion, lambda x, y: (x, y), None),
    "cute": (generated_kernels.cute, lambda x, y: (2.0, x, y), None),
    "cutile": (
        generated_kernels.cutile,
        lambda x, y: (2.0, x, y, 256),
        lambda job: sys.modules["cuda.tile"].launch(0, job.config, job.function, job.args),
    ),
    "warp": (
        generated_kernels.warp,
        lambda x, y: (2.0, x, y),
        lambda job: sys.modules["warp"].launch(job.function, job.config, job.args),
    ),
}


def launch_directly(job):
    return (job.function if job.config is None else job.function[job.config])(*job.args)


class Program:
    def __init__(self, compiler, scale):
        self.torch = pytest.importorskip("torch")
        kernel, self._arguments, launch = COMPILERS[compiler]
        self._job, self._launch = kernel(scale), launch or launch_directly
        self.expected = (1 if compiler == "helion" else 2) * arrays()[0] + scale * arrays()[1]

    def job(self, offset=0):
        """On arrays of its own, which start `offset` elements past an aligned address."""
        padded = (np.concatenate([array[:offset], array]) for array in arrays())
        return self._job(*self._arguments(*(self.torch.from_numpy(a).cuda()[offset:] for a in padded)))

    def result(self, job, launch=None):
        returned = (launch or self._launch)(job)
        self.torch.cuda.synchronize()
        *_, written = (value for value in (*job.args, returned) if self.torch.is_tensor(value))
        return written.cpu().numpy()


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_shown_code_is_what_the_driver_loads(compiler):
    program = Program(compiler, scale=5)
    job = program.job()
    with loaded_cubins() as cubins:
        assert np.allclose(program.result(job), program.expected)
    listing = code_for(job)
    if any("driver_link" in note for note in listing.notes):
        listing = code_for(job, route="driver_link")
    shown = listing._compilation.build()
    assert Cubin(shown.cubin).code_digest() in [Cubin(cubin).code_digest() for cubin in cubins]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_captured_launch_runs_and_is_timed_again(compiler):
    program = Program(compiler, scale=7)
    jobs = [program.job() for _ in range(3)]
    with capture() as run:
        assert all(np.allclose(program.result(job), program.expected) for job in jobs)
    (captured,) = run.kernels
    assert captured.launches == 3 and captured.time
    assert code_diff(captured, program.job()).identical
    assert bench(captured, program.job()).outputs_match


@pytest.mark.parametrize("compiler", ["numba_cuda", "numba_mlir", "cutile", "warp"])
def test_a_tuned_kernel_computes_what_its_compilers_launch_does(compiler):
    program = Program(compiler, scale=9)
    tuning = tune(program.job(), "time", 8, search_space=False)
    assert any(trial.time for trial in tuning.trials)
    for kernel in (tuning.kernel, generated_kernels.own_binary(program.job())):
        for offset in (0, 1):
            found = program.result(program.job(offset), lambda job, own=kernel: own[job.config](*job.args))
            assert np.array_equal(found, program.result(program.job(offset)))
