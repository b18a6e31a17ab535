"""Loops: where they come from, how far they are unrolled, and what they weigh."""

import numpy as np
import pytest

from codediff import call, code_diff, code_for, cuda_stats
from codediff.analysis.schedule import schedule_of
from tests.support.access_patterns import everyday
from tests.support.cells import kernel

X = np.zeros(1 << 16, np.float32)
SOURCE = """__global__ void k(float* x, int n, int m) {
  float s = 0;
  for (int p = 0; p < n; p++) {
    #pragma unroll 1
    for (int q = 1; q <= m; q += 3)
      s += sinf(x[p + q]) / x[q];
  }
  x[threadIdx.x] = s * 2;
}"""


def described(stats):
    return [(loop.source.text.strip(), loop.depth, loop.unrolled, loop.trips) for loop in stats.loops]


def test_an_unrolled_loop_and_its_remainder():
    stats = cuda_stats(everyday("matmul"))
    line = "for k in range(a.shape[1]):"
    assert described(stats) == [(line, 1, 4, 192), (line, 1, 1, 0)]
    assert [loop.is_remainder for loop in stats.loops] == [False, True]
    assert 120 < stats.loops[0].instructions < 180
    busiest = max(stats.lines, key=lambda line: line.executed)
    assert busiest.source.text.strip() == "total += a[i, k] * b[k, j]"
    assert sum(line.executed for line in stats.lines) == pytest.approx(
        192 * stats.loops[0].instructions, rel=0.01
    )


def test_a_loop_that_is_wholly_unrolled_is_none():
    assert described(cuda_stats(everyday("tiled_matmul"))) == [
        ("for start in range(0, a.shape[1], TILE):", 1, 1, 64)
    ]


def test_numbas_range_unrolled_with_no_remainder():
    (loop,) = cuda_stats(
        call(kernel("for _ in range(256):\n    x[i] = x[i] * x[i] + x[i]"))[64, 256](X)
    ).loops
    assert loop.unrolled * loop.trips == 256


def test_trips_come_from_the_arguments_and_slow_paths_stay_out():
    stats = cuda_stats(call(SOURCE)[1, 32](X, 1000, 3001))
    outer, inner = stats.loops
    assert [(loop.source.line, loop.depth, loop.trips) for loop in stats.loops] == [
        (3, 1, 1000),
        (5, 2, 1001),
    ]
    assert inner.instructions < 50 < next(line.instructions for line in stats.lines if line.source.line == 6)
    assert outer.instructions > inner.instructions
    assert stats.lines[-1].source is None and stats.lines[-1].executed == 0
    assert len(stats.accesses) == 3


def test_without_arguments_depth_weighs():
    stats = cuda_stats(SOURCE)
    assert [loop.trips for loop in stats.loops] == [None, None]
    runs = {line.source.line: line.executed for line in stats.lines if line.source}
    assert runs[6] > 1000 * runs[8]


def test_a_diff_says_whether_the_inner_loop_changed():
    assert "did not change" in str(code_diff(SOURCE, SOURCE.replace("s * 2", "s * 3")))
    assert "The inner loop, of line 5, went from" in str(code_diff(SOURCE, SOURCE.replace("sinf", "")))


def test_a_loads_scoreboard_is_awaited_by_its_first_use():
    instructions = [line.instruction for line in code_for(SOURCE).lines if line.instruction]
    position, load = next((n, i) for n, i in enumerate(instructions) if i.opcode == "LDG")
    use = next(i for i in instructions[position + 1 :] if load.operands[0] in "".join(i.operands[1:]))
    assert schedule_of(load).writes in schedule_of(use).waits
    assert "scoreboard" in schedule_of(use).explanation
    assert all(schedule_of(i).stall <= 15 for i in instructions)
