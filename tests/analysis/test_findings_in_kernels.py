"""The everyday kernels get the findings that explain them; their C++ forms and well-written kernels do not."""

import numpy as np
import pytest

from codediff import call, code_diff, cuda_stats
from examples import everyday_kernels
from tests.support.access_patterns import everyday
from tests.support.cells import kernel

OVERHEADS = {"loop_overhead", "index_overhead"}
EXPECTED = {  # the weightiest, and the rest
    "matmul": ("uncoalesced", {*OVERHEADS, "fp64"}),
    "jacobi": ("uncoalesced", set()),
    "convolve": ("loop_overhead", {*OVERHEADS, "no_reuse"}),
    "forces": ("fp64", {"small_grid"}),
    "nearest": ("loop_overhead", {*OVERHEADS, "uncoalesced"}),
    "sparse_product": ("uncoalesced", set()),
    "option_price": ("fp64", set()),
}
X = np.zeros(1 << 20, np.float32)
REDUCTION = """
s, t = cuda.shared.array(256, float32), cuda.threadIdx.x
s[t] = x[i]
half = cuda.blockDim.x // 2
while half > 0:
    cuda.syncthreads()
    if t < half:
        s[t] += s[t + half]
    half //= 2
if t == 0:
    cuda.atomic.add(y, 0, s[0])
"""


@pytest.mark.parametrize("name", EXPECTED)
def test_an_everyday_kernel(name):
    first, rest = EXPECTED[name]
    kinds = [finding.kind for finding in cuda_stats(everyday(name), arch="sm_90").findings]
    assert (kinds[0], set(kinds)) == (first, {first, *rest})
    assert kinds.count("fp64") <= 1


@pytest.mark.parametrize("name", everyday_kernels.CASES)
def test_its_cpp_form_has_no_overhead_and_no_fp64(name):
    _, grid, block, arguments = everyday_kernels.CASES[name]()
    sizes = (*arguments[0].shape, *everyday_kernels.TWIN_EXTRAS.get(name, ()))
    stats = cuda_stats(call(everyday_kernels.TWINS)[grid, block](*arguments, *sizes), entry=name)
    assert {finding.kind for finding in stats.findings} <= {"uncoalesced", "small_grid", "no_reuse"}
    assert all(access.ratio for access in stats.accesses)


@pytest.mark.parametrize(
    "body",
    [
        "if i < x.size:\n    y[i] += float32(3) * x[i]",
        "for j in range(i, x.size, cuda.gridsize(1)):\n    y[j] += x[j]",
        REDUCTION,
    ],
    ids=["saxpy", "grid-stride", "reduction"],
)
def test_a_well_written_kernel_gets_nothing(body):
    assert cuda_stats(call(kernel(body, "x, y"))[4096, 256](X, X.copy())).findings == []


def test_complex_numbers_and_a_histogram_get_nothing():
    assert cuda_stats(call(kernel("x[i] *= x[i]"))[4096, 256](X.astype(np.complex64))).findings == []
    body = """
    bins, t = cuda.shared.array(256, int32), cuda.threadIdx.x
    bins[t] = 0
    cuda.syncthreads()
    cuda.atomic.add(bins, x[i], 1)
    cuda.syncthreads()
    cuda.atomic.add(y, t, bins[t])
    """
    data = np.random.default_rng(0).integers(0, 256, X.size, np.uint8)
    assert cuda_stats(call(kernel(body, "x, y"))[4096, 256](data, np.zeros(256, np.int32))).findings == []


def test_the_tiled_matmul_gets_nothing():
    assert cuda_stats(everyday("tiled_matmul")).findings == []


def test_the_overheads_figures_are_those_of_its_fix():
    job = everyday("convolve")
    before = cuda_stats(job)
    loop, index, _ = before.findings
    assert loop.source.text.strip() == "for q in range(size):"
    assert index.source.text.strip().startswith("total +=")
    after = cuda_stats(job, **loop.fix)
    runs = [sum(line.executed for line in stats.lines) for stats in (before, after)]
    assert f"{1 - runs[1] / runs[0]:.0%} fewer instructions, in {after.registers} registers" in loop.message
    assert after.findings == []
    assert not code_diff(job, **loop.fix).identical
