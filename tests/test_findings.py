"""Each finding fires on the right line, and stays quiet where it must."""

import pytest
from numba import float32, float64, int64, uint32

from codediff import call, cuda_stats
from codediff.analysis.occupancy import limits, occupancy
from codediff.toolchain import ptxas, tools
from examples.benchmark_kernels import gemm, lbm
from tests.support.cells import kernel

X, D = float32[::1], float64[::1]
LBM = call(lbm)(float64[:, ::1], float64[:, ::1], float64)
GEMM = call(gemm)(*[float32[:, ::1]] * 3)
LOCAL = (
    "a = cuda.local.array(48, float32)\nfor j in range(48):\n    a[j] = x[j]\na[i & 15] += 1\nx[i] = a[{}]"
)


def findings(job, block=256, **options):
    return cuda_stats(job[4096, block], arch="sm_90", **options).findings


def lines(body, *types):
    job = call(kernel(body, ", ".join("xyz"[: len(types)])))(*types)
    return [
        (f.kind, f.source.text.strip())
        for f in findings(job)
        if f.kind not in ("uncoalesced", "loop_overhead", "index_overhead")
    ]


@pytest.mark.parametrize(
    ("body", "types", "kind", "line"),
    [
        ("v = x[i]\nw = v * 0.1\nx[i] = w", [X], "fp64", "w = v * 0.1"),
        ("s = 0.0\nfor j in range(x.size):\n    s += x[j]\nx[i] = s", [X], "fp64", "s = 0.0"),
        ("x[i] = math.sin(x[i])\nx[0] *= y", [X, float64], "fp64", "x[0] *= y"),
        (LOCAL.format("i & 31"), [X], "local_array", "a[i & 15] += 1"),
        ("j = i + 1\nx[j // y] = 1", [X, int64], "slow_division", "x[j // y] = 1"),
        ("j = i % x.size\nx[j] = 1", [X], "slow_division", "j = i % x.size"),
        ("for j in range(i // y):\n    x[j] = 1", [X, int64], "slow_division", "for j in range(i // y):"),
    ],
)
def test_fires(body, types, kind, line):
    assert lines(body, *types) == [(kind, line)]


@pytest.mark.parametrize(
    ("body", "types"),
    [
        ("x[i] = x[i] * 2.0", [X]),
        ("x[i] = math.sin(x[i]) + math.cos(x[i + 1])", [X]),
        ("x[i] = math.sin(x[i]) * 0.1", [D]),
        ("y[i] += x[i] * 0.1", [X, D]),
        ("x[i] = float64(x[i]) * 0.1", [X]),
        ("print(x[i])", [X]),
        (LOCAL.format("3").replace("i & 15", "3"), [X]),
        ("x[i // 7] = i % 32", [X]),
        ("x[uint32(i) // y] = 1", [X, uint32]),
        ("for j in range(i, x.size, cuda.gridsize(1)):\n    x[j] = 1", [X]),
    ],
)
def test_stays_quiet(body, types):
    assert lines(body, *types) == []


def test_a_spill_names_the_cap_that_causes_it():
    assert findings(LBM) == []
    (spill,) = findings(LBM, max_registers=64)
    assert spill.kind == "spill"
    assert "cap of 64" in spill.message
    assert "with 94 registers" in spill.message
    assert "f[q]" in spill.source.text
    assert "launch bounds" in findings(LBM, launch_bounds=(256, 4))[0].message


def test_a_block_that_cannot_launch():
    assert "launch" not in [finding.kind for finding in findings(GEMM, 256)]
    worst = findings(GEMM, 512)[0]
    assert worst.kind == "launch"
    assert "168 registers" in worst.message
    assert "max_registers=128" in worst.message
    assert worst.source.text.startswith("def gemm")
    assert "launch bounds allow 128" in findings(LBM, 256, launch_bounds=128)[0].message


def test_an_axis_that_is_too_long():
    def messages(grid, block):
        return [finding.message for finding in cuda_stats(call(kernel("x[i] = 1"))[grid, block](X)).findings]

    assert "block's z size of 128" in messages(1, (1, 1, 128))[0]
    assert "grid's y size of 70,000" in messages((1, 70_000), 32)[0]
    assert len(messages(1, 2048)) == 1
    assert messages((70_000, 65_535), (1, 16, 64)) == []


def test_just_over_an_occupancy_step():
    body = "t = cuda.shared.array({}, float32)\nt[i] = x[i]\ncuda.syncthreads()\nx[i] = t[i ^ 1]"
    (over,) = findings(call(kernel(body.format(11500)))(X))
    assert (over.kind, "46,000 bytes" in over.message, "50% to 62%" in over.message) == (
        "occupancy",
        True,
        True,
    )
    assert findings(call(kernel(body.format(11000)))(X)) == []


def test_a_few_registers_over_a_step():
    from numba import uint64

    from examples.benchmark_kernels import mixer

    (over,) = findings(call(mixer)(uint64[:, ::1], uint64[:, ::1]))
    assert over.kind == "occupancy"
    assert "max_registers=80" in over.message
    assert "s[" in over.source.text or "c[" in over.source.text


def test_ignored_caps():
    def ignored(**options):
        return [finding.message for finding in findings(LBM, **options) if finding.kind == "ignored_option"]

    assert "raised your cap of 8" in ignored(max_registers=8)[0]
    assert "launch bounds override it" in ignored(max_registers=32, launch_bounds=256)[0]
    assert ignored(max_registers=128) == []
    assert findings(LBM, max_registers=8)[-1].source.text.startswith("def lbm")


def test_a_ptxas_warning_is_passed_on():
    text = '.version 8.0\n.target sm_90\n.address_size 64\n.entry k() {\n.pragma "enable_smem_spiling";\nret;\n}\n'
    assert "enable_smem_spiling" in cuda_stats(text).findings[0].message


def test_occupancy_is_known_for_all_that_ptxas_accepts():
    assert [arch for arch in ptxas.architectures(tools.find("ptxas")) if limits(arch) is None] == []
    assert occupancy("sm_75", 32, 0, 1024).ratio == 1
    assert occupancy("sm_86", 32, 0, 1024).ratio == pytest.approx(2 / 3)
    assert occupancy("sm_90", 32, 0, 32).limit == "blocks"
    assert occupancy("sm_90", 32, 100_000, 256).limit == "shared memory"
