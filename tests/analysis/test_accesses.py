"""Predicted sectors and bank conflicts. data/ncu/traffic.json has the counters of an H200: see benchmarks/counters.py."""

import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, float32, int32

from codediff import call, code_diff, cuda_stats
from codediff.analysis.accesses import merged
from examples import transposes
from tests.support.access_patterns import LAUNCHES, errors, everyday
from tests.support.cells import kernel
from tests.support.pages import visible

N = 1 << 14
X = np.zeros(32 * N, np.float32)
GATHER = kernel("y[i] = x[index[i]]", "x, index, y")


def ratios(job, **options):
    return {access.array: access.ratio for access in merged(cuda_stats(job, **options).accesses)}


@pytest.mark.parametrize("name", LAUNCHES)
def test_every_line_is_within_a_tenth_of_the_counters(name):
    counted = json.loads((Path(__file__).parents[1] / "data" / "ncu" / "traffic.json").read_text())[name]
    found = errors(cuda_stats(LAUNCHES[name](), arch="sm_90"), counted)
    assert found
    assert {key: error for key, error in found.items() if error > 0.1} == {}


def test_no_array_is_kept_alive():
    index = np.arange(N, dtype=np.int32)
    alive = weakref.ref(index)
    assert ratios(call(GATHER)[N // 256, 256](X, index, X))["x"] == 1
    del index
    gc.collect()
    assert alive() is None


def test_an_index_is_read_from_its_array_each_time():
    index = np.arange(N, dtype=np.int32)
    job = call(GATHER)[N // 256, 256](X, index, X[:N].copy())
    assert ratios(job) == {"index": 1, "x": 1, "y": 1}
    index *= 32
    assert ratios(job)["x"] == 8


@pytest.mark.gpu
def test_an_index_is_read_from_the_gpu():
    index = cuda.to_device(np.arange(N + 1, dtype=np.int32) * 4)
    found = ratios(call(GATHER)[N // 256, 256](cuda.to_device(X), index[1:], cuda.to_device(X)))
    assert found == pytest.approx({"index": 1.25, "x": 4.25, "y": 1})


def test_what_cannot_be_known_is_none():
    def loads(job):
        return [access.ratio for access in cuda_stats(job).accesses if not access.store]

    types = float32[::1], int32[::1], float32[::1]
    assert loads(call(GATHER)[64, 256](*types)) == [1, None]
    assert loads(call(GATHER)(*types)) == [None, None]
    assert loads(call(GATHER)[64, 256](X, np.zeros(100, np.int32), X)) == [1, None]  # past the array's end
    source = """__global__ void k(float* x, int* index) {
        __shared__ int staged[256];
        staged[threadIdx.x] = index[threadIdx.x] += 5;
        __syncthreads();
        x[staged[threadIdx.x ^ 1]] = 1;
        x[index[threadIdx.x ^ 1]] = 2;
    }"""
    accesses = cuda_stats(call(source)[1, 256](X, np.arange(256, dtype=np.int32))).accesses
    assert [access.source.line for access in accesses if access.ratio is None] == [6]
    assert [access.ratio for access in accesses if access.source.line == 5 and access.store] == [5 / 4]


@pytest.mark.parametrize(
    "filling",
    [
        "staged[t] = t; __syncthreads(); atomicAdd(staged + t, 1);",
        "staged[t] = t; if (clock() & 1) { staged[t] = 9 * t; __syncwarp(); }",
        "if (t < 100) staged[t] = t;",
    ],
    ids=["an atomic", "a branch that is not decided", "never written"],
)
def test_what_shared_memory_may_not_hold_is_not_known(filling):
    source = f"""__global__ void k(float* x) {{
        __shared__ int staged[256]; int t = threadIdx.x;
        {filling}
        __syncthreads();
        x[staged[t ^ 1]] = 1;
    }}"""
    assert [
        access.ratio for access in cuda_stats(call(source)[1, 256](X)).accesses if access.space == "global"
    ] == [None]


def test_strides_and_the_blocks_shape_decide():
    copy = kernel("i, j = cuda.grid(2)\nx[i, j] = 1", "x")
    rows = X[: 256 * 256].reshape(256, 256)
    assert ratios(call(copy)[(8, 32), (32, 8)](rows)) == {"x": 8}
    assert ratios(call(copy)[(16, 16), (16, 16)](rows)) == {"x": 4}
    assert ratios(call(copy)[(256, 1), (1, 256)](rows)) == {"x": 1}
    assert ratios(call(copy)[(8, 32), (32, 8)](rows.T)) == {"x": 1}


def test_a_source_file_needs_only_its_block():
    source = """__global__ void k(float* x) {
        __shared__ float tile[32][32];
        tile[threadIdx.x][threadIdx.y] = x[threadIdx.x];
        __syncthreads();
        x[2 * threadIdx.x] = tile[threadIdx.y][threadIdx.x];
    }"""
    found = [(a.space, a.store, a.bits, a.ratio) for a in cuda_stats(source, block=(32, 32)).accesses]
    assert found == [
        ("global", False, 32, 1),
        ("shared", True, 32, 32),
        ("shared", False, 32, 1),
        ("global", True, 32, 2),
    ]


def test_the_transposes_name_their_array_factor_and_remedy():
    naive, tiled, padded = (
        cuda_stats(transposes.launch(transpose, 1024))
        for transpose in (transposes.naive, transposes.tiled, transposes.padded)
    )
    ((scattered,), (conflict,)) = naive.findings, tiled.findings
    assert (scattered.kind, scattered.source.text.strip()) == ("uncoalesced", "out[x, y + j] = value")
    assert "`out` touches 32 sectors where 4 would do, 8 times" in scattered.message
    assert scattered.fix is None  # it takes its block's size for granted
    assert (conflict.kind, conflict.source.text.strip()) == (
        "bank_conflict",
        "out[x + ty + j, y + tx] = tile[tx, ty + j]",
    )
    assert "`tile` takes 32 passes" in conflict.message
    assert "from 32 to 33 elements" in conflict.message
    assert padded.findings == []
    for text in (str(tiled), visible(tiled.to_html())):
        assert "pass 8" in text
        assert "24 more passes" in text
    assert "32 sectors of 32 bytes" in visible(naive.to_html())
    assert json.loads(json.dumps(tiled.to_dict()))["accesses"][0]["ratio"] == 1


def test_added_bank_conflicts_do_not_look_like_a_gain():
    jobs = transposes.launch(transposes.padded, 1024), transposes.launch(transposes.tiled, 1024)
    table, warps = cuda_stats(*jobs), 32 * 32 * 8
    for deltas in (table.deltas, code_diff(*jobs).deltas):
        assert ("Shared-memory passes", 8 * warps, 132 * warps, "") in deltas
    assert [side.global_sectors for side in table] == [2 * 1024 * 1024 * 4 // 32] * 2
    assert "global loads of 32 bits" in str(table)


def test_the_block_that_a_finding_names_ends_it():
    job = everyday("jacobi")
    worst = cuda_stats(job).findings[0]
    assert worst.fix == {"edits": {"block_shape": (1, 256)}}
    assert "j, i = cuda.grid(2)" in worst.message
    assert cuda_stats(job, **worst.fix).findings == []
