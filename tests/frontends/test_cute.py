"""CuTe DSL, against its real compiler."""

from dataclasses import replace

import numpy as np
import pytest

from codediff import Error, call, capture, code_diff, code_for, cuda_stats, tune
from codediff.toolchain.cubin import Cubin
from tests.support import generated_kernels as kernels
from tests.support.cells import run_cell
from tests.support.other_kernels import N, arrays

cutlass = pytest.importorskip("cutlass")
runtime = pytest.importorskip("cutlass.cute.runtime")

TWO_KERNELS = """
import cutlass
from cutlass import cute

class Reverse:
    @cute.kernel
    def flip(self, x: cute.Tensor, size: cutlass.Constexpr):
        t = cute.arch.thread_idx()[0]
        staged = cutlass.memory.SmemAllocator().allocate_tensor(cutlass.Float32, size)
        staged[t] = x[t]
        cute.arch.barrier()
        x[t] = staged[size - 1 - t]

    @cute.kernel
    def clear(self, x: cute.Tensor):
        x[0] = 0.0

    @cute.jit
    def __call__(self, x: cute.Tensor, size: cutlass.Constexpr):
        self.flip(x, size).launch(grid=(1, 1, 1), block=(size, 1, 1))
        self.clear(x).launch(grid=(1, 1, 1), block=(1, 1, 1))
"""


def test_tensors_on_the_host_give_the_code_for_tensors_on_a_gpu():
    job = kernels.cute()
    fake = runtime.make_fake_compact_tensor(cutlass.Float32, (N,), assumed_align=4)
    on_host = [runtime.from_dlpack(array) for array in arrays()]
    assert code_diff(job(2.0, *on_host), job(2.0, fake, fake)).identical
    assert cuda_stats(job).widths["global"] == {"32": 3}
    assert "generic" in str(on_host[0].memspace)
    with pytest.raises(Error, match="cannot be launched"):
        code_for(job(2.0, fake, fake))._compilation.kernel_call()


def test_a_bare_kernel_takes_a_grid_and_a_block():
    names = kernels.cell(kernels.CUTE)
    bare = call(names["saxpy"])[N // 256, 256](2.0, *arrays())
    listing = code_for(bare)
    assert cuda_stats(listing).mix == cuda_stats(call(names["run"])(*bare.args)).mix
    assert listing._compilation.kernel_call().launch.grid == (N // 256, 1, 1)
    with pytest.raises(Error, match=r"saxpy\[grid, block\]"):
        code_for(call(names["saxpy"])(*bare.args))
    with pytest.raises(Error, match="CuTe DSL cannot compile"):
        code_for(bare(2.0))


def test_the_host_code_tells_each_launch():
    x = np.zeros(128, np.float32)
    job = call(run_cell(TWO_KERNELS)["Reverse"]())(x, 128)
    stats = cuda_stats(job)
    assert (stats.kernel, stats.shared_dynamic, stats.occupancy.block) == ("flip", 512, 128)
    assert stats._compilation.kernel_call().pointers[0].array.ctypes.data == x.ctypes.data
    second = code_for(job, entry="clear")
    assert second._compilation.frontend.launch().threads == 1
    with pytest.raises(Error, match="earlier kernel"):
        second._compilation.kernel_call()


def test_a_program_is_captured():
    job = kernels.cute()
    given = (2.0, *(runtime.from_dlpack(array).mark_layout_dynamic() for array in arrays()))
    with capture() as run:
        job.function(*given)
        compiled = cutlass.cute.compile(job.function, *given, options="--gpu-arch sm_90a")
        compiled(*given)
        compiled(*given)
    assert sum(kernel.launches for kernel in run.kernels) == 3
    assert all(code_diff(kernel, job, arch="sm_90").identical for kernel in run.kernels)


def test_spills_that_no_log_tells_are_not_called_none(monkeypatch):
    """CuTe has a ptxas of its own, and a rebuild with another may not give the same code."""
    monkeypatch.setattr(Cubin, "code_digest", lambda cubin: str(id(cubin)))
    job = kernels.cute()
    assert cuda_stats(job).spill_stores == 0
    real = Cubin.resources
    monkeypatch.setattr(Cubin, "resources", lambda *args: replace(real(*args), stack=8))
    assert "does not report the kernel's spills" in str(tune(job, budget=2, search_space=False))
