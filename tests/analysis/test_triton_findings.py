"""Findings and figures for Triton, in Triton's terms."""

import numpy as np
import pytest

from codediff import call, code_for, cuda_stats
from tests.support.advice import Program
from tests.support.cells import run_cell

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

H, F = np.zeros(1 << 20, np.float16), np.zeros(1 << 20, np.float32)


@triton.jit
def product(a, b, c, K, N: tl.constexpr, BK: tl.constexpr):
    r, k, acc = tl.arange(0, N), tl.arange(0, BK), tl.zeros((N, N), tl.float32)
    for t in range(0, K, BK):
        left = tl.load(a + r[:, None] * K + t + k)
        acc += tl.dot(left, tl.load(b + (t + k[:, None]) * N + r), input_precision="ieee")
    tl.store(c + r[:, None] * N + r, acc)


@triton.jit
def bump(x, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x + i, i < n)
    tl.store(x + i, value + 1, i < n)


@triton.jit
def row_sums(x, y, n: tl.constexpr, B: tl.constexpr):
    at, mask = tl.program_id(0) * n + tl.arange(0, B), tl.arange(0, B) < n
    row = tl.load(x + at, mask, other=0)
    tl.store(y + at, row / tl.sum(row, 0), mask)


@triton.jit
def row_sums_in_pieces(x, y, n: tl.constexpr, B: tl.constexpr):
    row, total = tl.program_id(0) * n + tl.arange(0, B), 0.0
    for start in range(0, n, B):
        total += tl.sum(tl.load(x + row + start, start + tl.arange(0, B) < n, other=0), 0)
    for start in range(0, n, B):
        mask = start + tl.arange(0, B) < n
        tl.store(y + row + start, tl.load(x + row + start, mask) / total, mask)


def job(data=H, k=1024, n=64, bk=32, **options):
    return call(product)[(4096,)](data, data, F, k, N=n, BK=bk, **options)


def found(stats):
    return [(finding.kind, finding.source.text.strip()[:12]) for finding in stats.findings]


def test_dynamic_shared_memory_and_tensor_shapes():
    table = cuda_stats(job(num_stages=2), job(num_stages=4), arch="sm_80")
    assert [(side.shared, side.shared_dynamic) for side in table] == [(0, 8192), (0, 24_576)]
    assert "Dynamic shared memory" in [delta.label for delta in table.deltas]
    assert list(table[0].tensor_shapes) == ["HMMA 16x8x16 F16 to F32"]
    assert table[0].load_widths["global"].keys() == {"128"}  # without the `@!PT LDS` of a pipeline
    assert "32" not in table[1].widths["shared"]
    assert table[0].findings == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((F, 1000), "`n` = 1000 is no multiple of 16"), ((F[1:], 1024), "the address of `x`")],
)
def test_narrow_accesses_name_their_cause(arguments, cause):
    stats = cuda_stats(call(bump)[(1024,)](*arguments))
    assert found(stats) == [("narrow_access", "value = tl.l"), ("narrow_access", "tl.store(x +")]
    assert cause in stats.findings[0].message


def test_a_stride_narrows_only_its_own_load():
    assert found(cuda_stats(job(k=1000), arch="sm_80")) == [("narrow_access", "left = tl.lo")]
    assert cuda_stats(call(bump)[(1024,)](F, 1 << 20)).findings == []


def test_a_dot_without_tensor_cores():
    (finding,) = cuda_stats(job(F, n=32, bk=16)).findings
    assert (finding.kind, "tl.dot" in finding.source.text) == ("no_tensor_cores", True)
    assert 'input_precision="tf32"' in finding.message
    assert cuda_stats(job(H, n=32, bk=16)).tensor_shapes  # in float16, as it also says


def test_a_spill_is_advised_on_in_tritons_terms():
    spill = next(f for f in cuda_stats(job(n=128, num_warps=1), arch="sm_80").findings if f.kind == "spill")
    assert "num_warps=2" in spill.message
    assert "launch bounds" not in spill.message


def test_a_constexpr_does_not_silence_narrow_accesses_but_padding_ends_them():
    def narrow(n):
        return cuda_stats(call(row_sums)[(256,)](F, F.copy(), n, 4096)).findings

    assert "to 4016" in narrow(4001)[0].by_hand
    assert narrow(4016) == []


def test_a_tile_that_covers_a_row_is_not_simply_made_smaller():
    stats = cuda_stats(call(row_sums)[(8,)](F, F.copy(), 1 << 17, 1 << 17, num_warps=16))
    spill = next(finding for finding in stats.findings if finding.kind == "spill")
    assert "Nothing steps by `B`" in spill.by_hand and "smaller tiles" not in spill.message
    assert "`for start in range(0, length, B):`" in spill.by_hand
    assert not cuda_stats(
        call(row_sums_in_pieces)[(8,)](F, F.copy(), 1 << 17, 4096, num_warps=16)
    ).spill_stores


def test_a_sum_needs_no_fence_and_a_ticket_keeps_it():
    source = """@triton.jit
def k(x, out):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.atomic_add(out + i, tl.load(x + i))
"""

    def stats(text):
        return cuda_stats(
            call(run_cell(text, {"triton": triton, "tl": tl, "__name__": "cell"})["k"])[(4096,)](F, F.copy())
        )

    (fence,) = stats(source).findings
    relaxed = stats(Program(source, "", dict).following(fence.by_hand).source)
    assert (fence.kind, relaxed.findings, relaxed.opcodes.get("MEMBAR")) == ("atomic_fence", [], None)
    assert (
        stats(
            source.replace(
                "tl.atomic_add(out + i, tl.load(x + i))", "tl.store(x + i, tl.atomic_add(out + i, 1))"
            )
        ).findings
        == []
    )


def test_amd_has_widths_and_a_limit_on_lds():
    stats = cuda_stats(job(n=128, bk=128, num_warps=8, num_stages=3), arch="gfx942")
    assert [finding.kind for finding in stats.findings] == ["launch"]
    assert "65,536" in stats.findings[0].message
    assert "128" in stats.load_widths["global"]


def test_a_cached_compile_of_another_file_gets_this_files_lines():
    source = "@triton.jit\ndef twice(x):\n    tl.store(x, tl.load(x) * 2)\n"
    for _ in range(2):
        kernel = run_cell(source, {"triton": triton, "tl": tl, "__name__": "cell"})["twice"]
        listing = code_for(call(kernel)[(1,)](F), "sass")
        assert {line.source.file for line in listing.lines if line.source} == {kernel.fn.__code__.co_filename}
