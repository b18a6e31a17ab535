"""Predicted times. data/timings.json has those of an H200: see benchmarks/predictions.py."""

import json
from pathlib import Path

import numpy as np
import pytest

from codediff import bench, call, cuda_stats, tune
from codediff.analysis.gpus import Gpu
from codediff.api.options import one_side
from codediff.pipeline import gathering
from codediff.pipeline.prediction import predict
from tests.support.access_patterns import LAUNCHES
from tests.support.cells import kernel

SECONDS = json.loads((Path(__file__).parents[1] / "data" / "timings.json").read_text())
CAUSES = {"matmul": "cache", "tiled_matmul": "shared", "convolve": "issue", "forces": "latency"}
X = np.ones(1 << 22, np.float32)


def predicted(job, **options):
    return predict(one_side(job, {"arch": "sm_90", **options}, "cuda").compilation)


@pytest.mark.parametrize("name", CAUSES)
def test_the_time_is_near_the_measured_one(name, monkeypatch):
    monkeypatch.setattr(gathering, "gpu_for", lambda arch: Gpu("an H200", 132, 1.98e9, 4.8e12, 50e6))
    limit = predicted(LAUNCHES[name]())
    assert (limit.by, limit.is_guess) == (CAUSES[name], False)
    assert 2 / 3 < limit.seconds / SECONDS[name] < 3 / 2


def test_an_edit_is_predicted_under_its_own_launch():
    job = LAUNCHES["jacobi"]()
    before, after = predicted(job), predicted(job, edits={"block_shape": (1, 256)})
    assert before.seconds > 2 * after.seconds
    share, unit = after.reached(2 * after.times["dram"])
    assert (unit, 0.5 < share < 0.6) == ("dram", True)
    assert after.reached(after.times["dram"] / 2) is None  # as with its data left in L2


@pytest.mark.gpu
def test_a_timing_and_a_tuning_say_how_near_the_limit_they_are():
    job = call(kernel("for j in range(i, x.size, cuda.gridsize(1)):\n    x[j] += 1"))[4096, 256](
        np.tile(X, 8)
    )
    for result in (bench(job), tune(job, "time", 2)):
        assert result.reached.unit == "dram" and 0.5 < result.reached.share <= 1
        assert "limit" in str(result)


def test_float64_limits_a_gpu_that_has_little_of_it():
    job = call(kernel("x[i] = math.exp(x[i] * 0.1)"))[16_384, 256](X)
    assert predicted(job, arch="sm_86").by == "fp64" != predicted(job, arch="sm_80").by


def test_a_loop_that_never_runs_counts_for_nothing_and_an_unknown_one_is_a_guess():
    body = "n = {}\nwhile n > 0:\n    x[i] = math.sqrt(x[i] * 0.1)\n    n -= 1"
    never = cuda_stats(call(kernel(body.format("int(x[i]) - 1")))[1024, 256](X))
    assert (never.findings, never.limit.is_guess) == ([], False)
    assert {loop.trips for loop in never.loops} == {0}
    unknown = cuda_stats(call(kernel(body.format("int(cuda.atomic.add(x, i, 1))")))[1024, 256](X))
    assert unknown.limit.is_guess and "perhaps" in str(unknown)
    assert unknown.findings[0].is_guess and "a guess" in unknown.findings[0].message


def test_a_loop_that_steps_through_time_is_counted_and_one_that_converges_is_a_guess():
    def stats(step):
        body = f"t, y = 0.0, x[i]\nwhile t < end:\n    y = y * y - t\n    t += {step}\nx[i] = y"
        return cuda_stats(call(kernel(body, "x, end"))[1024, 256](X, 1000.0))

    even = stats("0.5 + i % 2")
    assert not even.limit.is_guess
    assert sum(loop.trips for loop in even.loops) == pytest.approx(2000, rel=0.05)
    assert stats("(end - t) / 8").limit.is_guess


def test_a_vote_a_shuffle_and_a_barrier_decide_branches():
    source = """__global__ void k(float* x) {
        int t = threadIdx.x;
        if (__syncthreads_count(t < 40) == 40 && __any_sync(~0u, t % 32 == 7) && __shfl_xor_sync(~0u, t, 1) % 32 < 8)
            x[t] = 1;
    }"""
    stats = cuda_stats(call(source)[1, 64](X))
    assert not stats.limit.is_guess and [access.cost for access in stats.accesses] == [1]


def test_without_a_launch_there_is_no_time_and_no_gain():
    stats = cuda_stats(call(kernel("x[i] *= 0.1"))(X))
    assert (stats.limit, [(finding.kind, finding.gain) for finding in stats.findings]) == (
        None,
        [("fp64", None)],
    )
