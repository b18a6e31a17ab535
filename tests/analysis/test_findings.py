"""Each finding fires on the right line, and stays quiet where it must."""

import pytest
from numba import complex64, float32, float64, int64, uint32

from codediff import call, cuda_stats
from examples.benchmark_kernels import gemm, lbm
from tests.support.cells import kernel, run_cell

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
        ("wide = float64\ns = wide(0)\nfor j in range(3):\n    s += x[i + j]\nx[i] = s", [X]),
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
    assert cuda_stats(LBM, max_registers=64, **spill.fix).spill_stores == 0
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
        found = cuda_stats(call(kernel("x[i] = 1"))[grid, block](X)).findings
        return [finding.message for finding in found if finding.kind == "launch"]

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
    assert (
        cuda_stats(call(kernel(body.format(11500)))[400, 256](X), arch="sm_90").findings == []
    )  # all run at once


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


def test_a_performance_loss_that_ptxas_reports():
    text = ".version 8.4\n.target sm_90a\n.address_size 64\n.entry k() {\nsetmaxnreg.inc.sync.aligned.u32 232;\nret;\n}"
    (loss,) = cuda_stats(text).findings
    assert (loss.kind, "'setmaxnreg' ignored" in loss.message) == ("ptxas", True)
    assert cuda_stats(text.replace("k()", "k() .maxnreg 128 .reqntid 128")).findings == []


def test_a_passed_address_is_not_blamed_on_an_index():
    source = """__device__ __noinline__ void mix(float* a, float* b) { *a += *b; *b *= *a; }
    __global__ void k(float* p) {
        float a = p[0], b = p[1];
        mix(&a, &b); mix(p + 4, p + 5);
        *p = a + b;
    }"""
    (stack,) = cuda_stats(source).findings
    assert (stack.kind, stack.source.line) == ("local_array", 4)
    assert "address is passed to `mix`" in stack.message
    assert "index" not in stack.message


def test_launches_that_directives_or_numba_refuse():
    def refusals(job):
        return [finding.message for finding in cuda_stats(job).findings if finding.kind == "launch"]

    text = ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() .reqntid 64, 2 .reqnctapercluster 2 {\nret;\n}"
    assert refusals(call(text)[512, (64, 2)]) == []
    assert "exactly 64×2" in refusals(call(text)[512, 128])[0]
    assert "clusters of 2" in refusals(call(text)[511, (64, 2)])[0]
    dynamic = call(kernel("x[i] = cuda.shared.array(0, float32)[i]"))
    assert refusals(dynamic[512, 64, 0, 49_152](X)) == []
    assert "48 KB" in refusals(dynamic[512, 64, 0, 49_153](X))[0]


def test_a_grid_that_leaves_the_gpu_idle():
    def small(grid, block):
        return [
            f for f in cuda_stats(call(fill)[grid, block](X), arch="sm_80").findings if f.kind == "small_grid"
        ]

    fill = kernel("x[i] = 1")
    (single,) = small(1, 1024)
    assert "1 block, and an A100 has 108 multiprocessors" in single.message
    assert single.fix == {"edits": {"block_shape": 32}}
    assert "the last wave has only 4" in small(220, 1024)[0].message
    assert small(216, 1024) == small(108, 1024) == small(21_601, 1024) == []


def test_a_compare_and_swap_loop():
    assert lines("cuda.atomic.max(x, i & 15, y[i])", X, X) == [
        ("slow_atomic", "cuda.atomic.max(x, i & 15, y[i])")
    ]
    # Its loop is only for an address in shared memory.
    assert lines("cuda.atomic.add(x.real, i, y[i])", complex64[::1], X) == []
    source = (
        "__global__ void k(int* x, int n) { for (int j = 0; j < n; j++) x[j + n] = atomicCAS(x + j, 0, 1); }"
    )
    assert cuda_stats(source).findings == []


def test_a_name_for_range_changes_nothing():
    cell = "steps = range\n@cuda.jit\ndef k(x):\n    for j in steps(cuda.grid(1), x.size, cuda.gridsize(1)):\n        x[j] = 1"
    assert findings(call(run_cell(cell)["k"])(X)) == []


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        ("v = x[i] * 0.1  # double check, float64\nw = v * v\nx[i] = w + x[0]", 4, "the literal 0.1"),
        ("v = x[i]\nfor _ in range(x.size):\n    v = v * 0.99\nx[i] = v", 6, "the literal 0.99"),
        ("v = x[i]\nx[i] = scaled(v, gamma) + v", 2, "the argument `gamma`"),
        (
            "n = float32(0)\nfor j in range(8):\n    if x[i + j] > 0:\n        n += 1\nx[i] /= n",
            7,
            "64-bit integer",
        ),
    ],
)
def test_fp64_names_where_it_starts_once(body, line, cause):
    job = call(kernel(body, "x, gamma"))(X, float64)
    run_cell("@cuda.jit(device=True)\ndef scaled(v, g): return v * g", job.function.py_func.__globals__)
    (wide,) = [finding for finding in findings(job) if finding.kind == "fp64"]
    assert (wide.source.line, cause in wide.message) == (line, True)
    assert "fp64" not in cuda_stats(job, **wide.fix).mix


def test_fp64_in_a_scalar_function():
    tenth = run_cell("def tenth(a):\n    return a * 0.1")["tenth"]
    assert [finding.kind for finding in cuda_stats(call(tenth)(float32)).findings] == ["fp64"]


def test_fp64_in_cpp():
    source = """__global__ void literal(float* x) { *x *= 0.1; /* double check */ }
    __global__ void argument(float* x, double gamma) {
        *x *= gamma;
    }
    __global__ void cast(float* x) { *x = (double) *x * 0.1; }
    __global__ void declared(float* x, int n) {
        double sum = 0;
        for (int j = 0; j < n; j++) sum += x[j];
        *x = sum;
    }"""
    found = {
        name: cuda_stats(source, entry=name).findings for name in ("literal", "argument", "cast", "declared")
    }
    assert "the literal 0.1" in found["literal"][0].message
    assert "argument 2" in found["argument"][0].message
    assert found["cast"] == found["declared"] == []


def test_bulk_copies_have_no_width_and_warp_syncs_are_counted():
    sass = "\n".join(
        [
            "k:",
            "UTMALDG.2D [UR8], [UR4];",
            "@!PT LDS RZ, [RZ];",
            "LDG.E.64 R2, [R2.64];",
            "STG.E [R4.64], R2;",
            "WARPSYNC R0;",
            "EXIT;",
        ]
    )
    stats = cuda_stats(sass, language="sass")
    assert (stats.widths, stats.bulk_copies) == ({"global": {"32": 1, "64": 1}}, 1)
    assert (stats.load_widths, stats.store_widths) == ({"global": {"64": 1}}, {"global": {"32": 1}})
    assert (stats.barriers, stats.warp_syncs) == (0, 1)
