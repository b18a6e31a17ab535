"""What LLVM leaves open stays as the kernel's own build has it: overflow, wide shifts, and what is fused."""

import re
from dataclasses import replace

import numpy as np
import pytest

from codediff import call, code_for
from codediff.edits.rounding.ptxas_rounding import refuse_other_rounding
from codediff.model.errors import Refused
from codediff.model.guards import Within
from codediff.support import budget
from tests.support.cells import run_cell
from tests.support.fuzzing.edge_cases import MAX, MIN
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.fuzzing.variants import THREADS, Case, differences

X = np.zeros(64, np.float32)
WIDE = [MAX, MIN, MAX - 1, 2**62 + 5, -(2**62) - 9, 2**32 - 1, 3037000500, -1]


def source(body, parameters="x, y, n", options=""):
    lines = "\n".join(f"    {line}" for line in ("i = cuda.grid(1)", *body.splitlines()))
    imports = "from numba import uint64\nfrom numba.cuda.types import bfloat16"
    return f"{imports}\n@cuda.jit({options})\ndef k({parameters}):\n{lines}\n"


def job(body, *arguments, options=""):
    return call(run_cell(source(body, options=options))["k"])[1, THREADS](*(arguments or (X, X.copy(), 3)))


def integers(body, dtype=np.int64):
    """It is edited for small numbers, and then run on those that overflow."""

    def arguments(pool, values, n):
        return pool.of(np.array(values).astype(dtype)), pool.ints(THREADS), n

    return Case(source(body), arguments, [(range(THREADS), 4), (WIDE, 4), (WIDE, 9), (WIDE, 100)])


INTEGERS = {
    "a product that is shifted": integers("y[i] = (x[i] * 2654435761) >> 20", np.uint32),
    "a square's remainder": integers("y[i] = x[i] * x[i] % (n + 7) + (x[i] * x[i]) // 1000003"),
    "a difference's sign": integers(
        "y[i] = (x[i] - x[i - 1] > 0) + 2 * (x[i] + 1 > x[i]) + 4 * (x[i] + 5 < 9)"
    ),
    "a sum that wraps": integers(
        "s = i\nfor j in range(n):\n  s += x[j % 8]\ny[i] = s // 7 if s > 0 else s >> 3"
    ),
    "a generator in memory": integers(
        "for _ in range(n):\n  x[i] = x[i] * 6364136223846793005 + 1\n  y[i] += (x[i] >> 33) % 10"
    ),
    "a rotation by 0": integers(
        "for r in range(n):\n  y[i] += int64((x[i] << uint64(r * 8)) | (x[i] >> uint64(64 - r * 8)))",
        np.uint64,
    ),
    "bits past the width": integers(
        "for r in range(n):\n  y[i] += ((x[i] >> (r + 61)) & 1) + (1 << (16 * n))"
    ),
}


def reals(body, dtype, options=""):
    def arguments(pool, n):
        return pool.reals(THREADS, 40, dtype=dtype), pool.reals(THREADS, dtype=dtype), n

    return Case(
        source(body, options=options), arguments, [(3,), (1,), (40,)], needs_gpu=True, may_be_refused=True
    )


REALS = {
    "float16": reals("for j in range(n):\n  y[i] += x[i, j] * x[i, 0] - x[i, 1] * x[i, 2]", "f2"),
    "a float16 product that a loop carries": reals(
        "s, u = y[i], x[i, 0]\nfor j in range(n):\n  s = s + u\n  u = x[i, j] * y[i]\ny[i] = s", "f2"
    ),
    "bfloat16": reals(
        "s, t = bfloat16(y[i]), bfloat16(x[i, 0])\nfor j in range(n):\n  s = s * t - bfloat16(x[i, j])\n"
        "y[i] = float32(s)",
        "f4",
    ),
    "quotients of exponentials": reals(
        "for j in range(n):\n  y[i] += x[i, j] / math.exp(x[i, 0])\n  y[i] *= x[i, 1] / math.exp(x[i, j])",
        "f4",
        "fastmath=True",
    ),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_come_out_as_in_the_own_build(name):
    found, compared = differences(INTEGERS[name], Interpreter(), each_alone=False)
    assert found == []
    assert compared


@pytest.mark.gpu
@pytest.mark.parametrize("name", INTEGERS | REALS)
def test_results_come_out_as_in_the_own_build_on_a_gpu(name):
    found, compared = differences((INTEGERS | REALS)[name], Gpu())
    assert found == []
    assert compared


def test_half_of_a_sum_has_room_for_one_more():
    bisection = (
        "low, high = 0, x.size - 1\nwhile True:\n  middle = 1 + (low + high) // 2\n  if x[middle] < n:\n"
        "    low = middle\n  elif x[middle - 1] > n:\n    high = middle - 1\n  else:\n    break\ny[i] = x[middle]"
    )
    assert "ld.global.nc" in code_for(job(bisection), "ptx", edits="no_alias").text


def test_a_hash_keeps_its_meaning_and_its_index_its_gain_under_inexact_edits_too():
    target = job("for j in range(n):\n  y[i] += 0.5 * x[j] * ((uint32(x[j]) * 2654435761) >> 20)")
    text = code_for(target, "ptx", edits=["loops", "signs", "int32", "float32"]).text
    assert "shr.u64" in text and "shr.s64" not in text and "selp" not in text


def test_limits_settle_what_the_compiler_took_for_granted():
    target = job("for j in range(n):\n  if (j + n) * 6 // 3 < x.size: y[i] += x[j]")
    guards = code_for(target, "ptx", edits="loops")._compilation.module.guards
    assert Within(14, 0, 2**29) in guards


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "for _ in range(n): i += 0x61C8864680B583EB; y[cuda.grid(1)] += i < 0",
            "signed arithmetic at line 6",
        ),
        ("y[i] = int64(x[i]) * 6 // 3", "signed arithmetic at line 6 may overflow"),
        (
            "for r in range(4): y[i] += int64(x[i]) >> (64 - r * 8)",
            "shift at line 6 may be by the whole width",
        ),
        *(
            (body, "shift at line . may be by the whole width")
            for body in (
                "y[i] = int64(x[i]) >> (64 - (i + -i))",
                "y[i] = int64(x[i]) << (n | 64)",
                "y[i] = int64(x[i]) >> (n + 70 - n)",
                "if n == 64:\n  y[i] = int64(x[i]) >> n",
                "counts = cuda.local.array(2, int64)\ncounts[1] = 64\ny[i] = int64(x[i]) << counts[1]",
            )
        ),
    ],
)
def test_what_cannot_be_pinned_is_left_to_the_edits_to_ptx(body, reason):
    with pytest.raises(Refused, match=reason):
        code_for(job(body), "ptx", edits="signs")
    steps = code_for(job(body), "ptx", edits="exact")._compilation.job.recipe.edits
    assert "sign_tests" in {step.name for step in steps} and "signs" not in {step.name for step in steps}


def float_instructions(target, edits):
    return sorted(
        re.findall(r"\b([FDH](?:FMA|ADD|MUL)|MUFU\.\w+)", code_for(target, edits=edits, arch="sm_90").text)
    )


@pytest.mark.parametrize(
    ("body", "dtype", "options"),
    [
        ("y[i] = x[0] * x[1]\nx[9] = x[2]\nx[8] = y[i] + x[3] - x[4] * x[5]", "f2", ""),
        ("y[i] = x[0] * x[1] + x[2]\nx[9] = x[3]\nx[8] = y[i] - x[4] * x[4]", "c8", ""),
        ("y[i] = math.exp(x[0])\nx[9] = x[1]\ny[i] = x[2] / y[i]", "f4", "fastmath=True"),
    ],
)
def test_a_stored_value_is_not_fused_once_its_load_goes(body, dtype, options):
    target = job(body, X.astype(dtype), X.astype(dtype), 3, options=options)
    before, after = (float_instructions(target, edits) for edits in (None, ["signs", "no_alias"]))
    fused = [[each for each in listed if "ADD" not in each] for listed in (before, after)]
    assert fused[0] == fused[1]


def test_sums_that_llvm_moves_out_of_a_loop_are_still_found():
    body = """\
p = cuda.local.array(4, float32)
for j in range(4): p[j] = x[j] * x[4] + x[5]
for j in range(n):
  dx, dy = p[2] - p[0], p[3] - p[1]
  y[j] = (dx * dx + dy * dy) / (p[0] * p[3] - p[1] * p[2] + y[j])"""
    text = code_for(job(body), "ptx", edits=["loops", "signs"]).text
    assert "fma.rn" in text and not re.search(r"(add|sub)\.f32", text)


def test_a_sum_that_is_rounded_in_two_ways_refuses_only_the_edits_that_change_it():
    body = "s, u = x[0], x[1]\nfor j in range({}):\n  s += u\n  u = x[j] * x[2]\ny[i] = s"
    assert "ld.global.nc" in code_for(job(body.format(4)), "ptx", edits="no_alias").text
    with pytest.raises(Refused, match="sum at line 8 may be rounded in another way"):
        code_for(job(body.format("n")), "ptx", edits={"loops": True, "unroll": 2})


def test_an_edit_is_refused_if_ptxas_then_unrolls_a_carried_product_otherwise():
    body = "s, u = y[i], x[i, 0]\nfor j in range(n):\n  s = s + u\n  u = x[i, j] * y[i]\ny[i] = s"
    target = job(body, np.zeros((THREADS, 40), "f2"), np.zeros(THREADS, "f2"), 3)
    with pytest.raises(Refused, match="may be rounded in another way"):
        float_instructions(target, "signs")
    assert float_instructions(target, "exact") == float_instructions(target, None)
    own = code_for(target, "bytecode", arch="sm_90")._compilation.module
    with pytest.raises(Refused, match="ptxas fuses"):
        refuse_other_rounding(own, replace(own, text=own.text.replace('.pragma "nounroll";', "")))


def test_an_edit_that_would_take_too_long_is_left_out(monkeypatch):
    target = job("for j in range(n): y[i] += x[j] * x[j - n]")
    assert code_for(target, "llvm")._compilation.frontend.draft()
    monkeypatch.setattr(budget, "STEPS", 50)
    steps = code_for(target, "ptx", edits="exact")._compilation.job.recipe.edits
    assert steps and not {"loops", "signs", "int32"} & {step.name for step in steps}
