"""How often each instruction is said to run. An edit moves a kernel's work about, but cannot change its amount."""

import numpy as np
import pytest

from codediff import call, code_for
from codediff.analysis.execution import Execution
from codediff.api.options import one_side
from codediff.pipeline import gathering
from examples import everyday_kernels
from tests.support.bisection import BISECTION
from tests.support.cells import kernel

WAVES = """
row, column = cuda.grid(2)
if row < y.shape[0] and column < y.shape[1]:
    total = float32(0)
    for k in range(x.shape[0]):
        total += x[k, column] * math.sin(rates[k] * float32(row))
    y[row, column] = total
"""


def executed(job, opcode, **options):
    """By all the warps of the launch."""
    execution = Execution(gathering.for_prediction(one_side(job, options, "cuda").compilation))
    assert not execution.is_guess
    runs = execution.executed(lambda instruction: instruction.opcode == opcode).total()
    return runs * execution.evidence.launch.warps


@pytest.mark.parametrize("edits", [{}, {"coarsen": 2}, {"coarsen": 8}, {"unroll": 4}])
def test_many_versions_of_one_loop_share_its_trips(edits):
    function, grid, block, (points, centres, labels) = everyday_kernels.CASES["nearest"]()
    job, edits = (
        call(function)[grid, block](points, centres, labels),
        {"exact": True, "short_loops": True, **edits},
    )
    assert executed(job, "FFMA", edits=edits) == pytest.approx(len(points) * centres.size / 32, rel=0.02)


def test_a_staged_loop_does_the_work_of_the_plain_one():
    arrays = np.ones((256, 128), "f4"), np.ones(256, "f4"), np.zeros((128, 128), "f4")
    job = call(kernel(WAVES, "x, rates, y"))[(4, 4), (32, 32)](*arrays)
    plain, staged = (executed(job, "FFMA", edits={"exact": True, "stage": trips}) for trips in (False, 32))
    assert staged == pytest.approx(plain, rel=0.02) and plain > 256 * 128 * 128 / 32


def test_a_loop_with_two_ways_back_is_one_loop():
    x = np.random.default_rng(0).uniform(0.01, 0.99, 4096)
    job = call(kernel(BISECTION, "x, edges"))[16, 256](x, np.linspace(0, 1, 257))
    assert 8 <= executed(job, "LDG") / (len(x) / 32) <= 2 * 8 + 2


def test_ptx_without_source_lines_is_followed_too(tmp_path):
    source = (
        'extern "C" __global__ void k(float* x) { for (int j = 0; j < 1003; j++) x[0] = x[0] * x[j] + 1; }'
    )
    path = tmp_path / "k.ptx"
    path.write_text(code_for(source, "ptx", cleanup=False).text)
    assert ".loc" not in path.read_text()
    assert executed(call(path)[1, 32](np.ones(1024, "f4")), "FFMA") == pytest.approx(1003, rel=0.02)
