"""Each kind of advice, followed to the letter, ends its finding and leaves the results as they were."""

import numpy as np
import pytest

from codediff import Error, call, cuda_stats
from tests.support.advice import PROGRAMS, N, program, whole, zeros
from tests.support.cells import kernel, run_cell
from tests.support.pages import visible

X = np.zeros(N, np.float32)
SAME_TIME = (
    "ignored_option",
    "small_grid",
    "spill",
    "local_array",
)  # in these examples, something else is the limit


_known = {}


def advised(name):
    """The example's statistics, its finding, and the program that the finding leads to."""
    example = PROGRAMS[name]
    if (key := (example.source, example.launch)) not in _known:
        _known[key] = cuda_stats(example.job(), arch="sm_90")
    finding = next(finding for finding in _known[key].findings if finding.kind == name.partition(":")[0])
    return _known[key], finding, example.following(finding.by_hand)


def kinds(job, **options):
    return [finding.kind for finding in cuda_stats(job, **{"arch": "sm_90", **options}).findings]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_cost_goes(name):
    before, finding, mended = advised(name)
    after = cuda_stats(mended.job(), arch="sm_90")
    assert finding.kind not in [
        other.kind for other in after.findings if other.source.line >= finding.source.line - 1
    ]
    assert name in SAME_TIME or after.limit.seconds < 0.95 * before.limit.seconds
    assert all(other.by_hand and "0.1f" not in other.by_hand for other in before.findings + after.findings)
    gains = [other.gain for other in before.findings if other.gain]
    assert gains == sorted(gains, reverse=True)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_results_stay(name):
    before, after = PROGRAMS[name].outputs(), advised(name)[2].outputs()
    for array, values in before.items():
        np.testing.assert_allclose(after[array], values, rtol=1e-6 if name == "fp64" else 0)


def test_a_view_shows_the_gain_and_the_code_once():
    stats = advised("uncoalesced: axes")[0]
    for text in (str(stats), visible(stats.to_html())):
        assert text.count("k[(125, 126), (32, 8)](x, y)") == 1
        assert "times as fast" in " ".join(text.split())
        assert "```" not in text


def test_a_hidden_loop_is_not_blamed_on_range():
    assert "range" not in advised("loop_overhead: in")[1].message


def test_the_lanes_at_work_are_told_by_line():
    stats = advised("divergence")[0]
    lanes = {line.source.text.strip(): line.active_lanes for line in stats.lines if line.source}
    assert lanes["part[t] += part[t + gap]"] == pytest.approx(
        255 / 47 / 32
    )  # 255 sums, in 47 passes of a warp
    assert lanes["part[t] = x[cuda.grid(1)]"] == 1


def test_a_block_with_too_many_registers_launches_once_they_are_capped():
    example = PROGRAMS["spill"]._replace(launch="k[256, 1024](x, y)")
    example = example._replace(
        source=example.source.replace("(max_registers=32)", "").replace("48", "96").replace("47", "95")
    )
    refusal = cuda_stats(example.job(), arch="sm_90").findings[0]
    assert refusal.kind == "launch" and "launch" not in kinds(example.following(refusal.by_hand).job())


@pytest.mark.parametrize("name", ["atomic_contention: sum", "atomic_contention: histogram", "no_reuse"])
def test_an_edit_that_shares_out_the_work_is_the_fix(name):
    before, finding, _ = advised(name)
    after = cuda_stats(PROGRAMS[name].job(), arch="sm_90", **finding.fix)
    assert after.limit.seconds < before.limit.seconds / 2
    assert ("rtol" in finding.message) == name.endswith("sum")


def test_a_spill_offers_the_registers_that_it_names():
    spill = advised("spill")[1]
    assert f"with {spill.fix['edits']['max_registers']} registers it does not spill" in spill.message


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("for n in range(1, x.size):\n    x[n] += x[n - 1]", "redundant_work"),
        ("i = cuda.grid(1)\nx[i] = cuda.atomic.add(y, 0, x[i])", "atomic_contention"),
        ("i = cuda.grid(1)\ncuda.atomic.add(y, 0, x[i])\nx[i] = y[0]", "atomic_contention"),
    ],
    ids=["a running sum", "the old value is used", "the sum is read"],
)
def test_no_code_is_given_that_would_change_the_result(body, kind):
    example = program(f"\n{body}", "8192, 256", x=whole(N), y=zeros(1))
    finding = cuda_stats(example.job(), arch="sm_90").findings[0]
    assert (finding.kind, "Replace" in finding.by_hand) == (kind, False)


def test_rare_work_in_every_warp_is_divergence_and_not_idle_lanes():
    body = "v = x[i]\nif v > float32(0.9):\n    for _ in range(100):\n        v = math.sin(v)\nx[i] = v"
    assert kinds(call(kernel(body))[8192, 256](np.random.default_rng(0).random(N, np.float32))) == [
        "divergence"
    ]


def test_advice_on_cpp_is_in_cpp_and_has_its_names():
    source = (
        "__global__ void k(const float* __restrict__ x, float total[]) { atomicAdd(total, x[threadIdx.x]); }"
    )
    by_hand = cuda_stats(call(source)[8192, 256](X, X.copy())).findings[0].by_hand
    assert "`total`" in by_hand and "__shfl_down_sync" in by_hand and "cuda." not in by_hand


def test_a_stencil_is_judged_by_its_array():
    loads = "\n".join(f"s += x[i + {a}, j + {b}]" for a in range(3) for b in range(4))
    stencil = kernel(f"i, j = cuda.grid(2)\ns = float32(0)\n{loads}\ny[j, i] = s", "x, y")
    image = np.zeros((1030, 1030), np.float32)
    finding = cuda_stats(call(stencil)[(32, 128), (32, 8)](image, image.copy())).findings[0]
    assert "load from `x`" in finding.message and "12 lines" in finding.message


def test_a_narrowed_load_is_coalesced():
    assert kinds(call(kernel("x[i] &= 255"))[8192, 256](X.astype(np.int32))) == []


def test_the_path_for_shared_memory_is_no_slow_atomic():
    source = "#include <cuda_fp16.h>\n__global__ void k(__half2* x) { atomicAdd(x + threadIdx.x, x[0]); }"
    assert kinds(source, arch="sm_86") == []


def test_a_stride_counts_whole_float4s():
    source = """__global__ void k(float4* v) {
        __shared__ float4 s[256];
        s[threadIdx.x] = v[threadIdx.x];
        __syncthreads();
        v[threadIdx.x] = s[threadIdx.x * 2 % 256];
    }"""
    (conflict,) = cuda_stats(source, block=256).findings
    assert "2 elements of 16 bytes" in conflict.message and "Pad" not in conflict.message


def test_a_cooperative_grid_must_be_resident():
    together = call(kernel("x[i] = 1\ncuda.cg.this_grid().sync()\nx[i] += x[0]"))
    refused = cuda_stats(together[865, 256](X), arch="sm_80")
    assert "holds 864" in refused.findings[0].message and refused.limit is None
    assert kinds(together[864, 256](X), arch="sm_80") == []


def test_a_global_array_that_overflows_constant_memory():
    cell = run_cell("TABLE = np.zeros(40_000, np.float32)\n@cuda.jit\ndef k(x):\n    x[0] = TABLE[int(x[1])]")
    with pytest.raises(Error, match=r"TABLE \(160,000 bytes\)[^$]*as arguments"):
        cuda_stats(call(cell["k"])(X))
