"""The diff shows what changed, all of it, and little else."""

import random
import re

import pytest
from numba import cuda, float32, float64

from codediff import Error, call, code_diff, code_for
from codediff.dialects.registry import read
from codediff.diff.comparison import compare
from codediff.model.code import Code
from codediff.support.alignment import common_subsequence
from examples.benchmark_kernels import stencil
from tests.support.cells import edited, kernel, run_cell
from tests.support.diffs import machine, programs

X = float32[::1]
seeded = pytest.mark.parametrize("seed", range(40))
both_languages = pytest.mark.parametrize("language", ["sass", "ptx"])


def diff(left, right, language="sass"):
    return compare(*(read(Code(text, language)) for text in (left, right)))


def sass(lines):
    return "\n".join(line if line.endswith(":") else f"{line};" for line in map(str.strip, lines.split("|")))


def real(counts):
    return counts["added"] + counts["removed"] + counts["changed"]


def test_one_added_instruction_is_a_few_rows():
    types = (float64[:, :, ::1], float64[:, :, ::1], float64[::1])
    squared = edited(stencil, "        out[z", "        s *= s\n        out[z")
    result = code_diff(call(cuda.jit(stencil))(*types), call(cuda.jit(squared))(*types), arch=90)
    assert 1 <= real(result.counts) <= 12
    assert [row.right.source.text.strip() for row in result.rows if row.status == "added"] == ["s *= s"]
    assert ("Instructions", 1) in [(delta.label, delta.right - delta.left) for delta in result.deltas]


@pytest.mark.parametrize("stage", ["ptx", "sass", "llvm"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x[i] = x[i] - y[i]", "x[i] = y[i] - x[i]"),
        ("x[i] = x[i] / y[i]", "x[i] = y[i] / x[i]"),
        ("x[i] = y[i] * float32(3)", "x[i] = y[i] * float32(5)"),
        ("x[1] = y[2]", "x[1] = y[3]"),
        ("if y[i] > 0:\n    x[i] = 1", "if not y[i] > 0:\n    x[i] = 1"),
        ("v = y[0]\ncuda.syncthreads()\nx[0] = v", "cuda.syncthreads()\nv = y[0]\nx[0] = v"),
        ("v = y[0]\nx[0] = 1\nx[1] = v", "x[0] = 1\nv = y[0]\nx[1] = v"),
    ],
)
def test_a_real_change_is_never_a_rename_or_a_move(stage, before, after):
    result = code_diff(*(call(kernel(body, "x, y"))(X, X) for body in (before, after)), stage)
    assert real(result.counts) > 0
    assert not result.identical


@pytest.mark.parametrize("stage", ["ptx", "sass", "llvm"])
def test_recompiling_or_renaming_is_identical(stage):
    source = """
        @cuda.jit
        def {}(x):
            t = cuda.shared.array(8, float32)
            t[cuda.grid(1)] = x[1] / x[2]
            x[0] = t[3]
            print("a", x[0])
    """
    first, second = (call(run_cell(source.format(name))[name])(X) for name in ("add", "größer"))
    result = code_diff(first, second, stage)
    assert result.identical
    assert not any(result.counts.values())
    assert not code_diff(first, second, stage, cleanup=False).identical


def test_other_scheduling_bits_are_not_identical():
    raw = code_for(call(kernel("x[i] += 1"))(X), cleanup=False).text
    other = re.sub(r"(\n\s+/\* 0x00)0f", r"\g<1>1f", raw, count=1)
    result = code_diff(raw, other)
    assert (result.identical, any(result.counts.values())) == (False, False)
    assert "scheduling bits" in str(result)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("S2R R0, SR_TID.X | STS [R0], R0", "S2R R5, SR_TID.X | STS [R5], R5", {"renamed": 2}),
        (
            "MOV R0, 0x1 | MOV R1, 0x2 | STS [R0], R1",
            "MOV R1, 0x2 | MOV R0, 0x1 | STS [R0], R1",
            {"moved": 1},
        ),
        ("FADD R0, R4, -R5 | RET", "FADD R0, R5, -R4 | RET", {"changed": 1}),
        (
            "LDS.64 R2, [RZ] | LDS.64 R4, [0x8] | FADD R0, R3, -R5",
            "LDS.64 R2, [RZ] | LDS.64 R4, [0x8] | FADD R0, R5, -R3",
            {"changed": 1},
        ),
        ("FCHK P0, R1, R2 | @P0 EXIT", "FCHK P0, R1, R2 | @!P0 EXIT", {"changed": 1}),
        ("FMUL R0, R1, R1", "FMUL.FTZ R0, R1, R1", {"changed": 1}),
        (
            "@P0 BRA `(.L_x_1) | STS [R0], R1 | .L_x_1: | EXIT",
            "@P0 BRA `(.L_x_7) | STS [R0], R1 | .L_x_7: | EXIT",
            {},
        ),
    ],
)
def test_rows(left, right, expected):
    assert {status: n for status, n in diff(sass(left), sass(right)).counts.items() if n} == expected


def test_a_branch_to_elsewhere_is_changed():
    body = ["STS [R0], R1", "STS [R0+0x4], R2", "STS [R0+0x8], R3", "EXIT"]
    for position in (2, 3):
        sides = (
            sass(" | ".join(["@P0 BRA `(.L_x_1)", *body[:at], ".L_x_1:", *body[at:]])) for at in (1, position)
        )
        assert real(diff(*sides).counts) > 0


@both_languages
@seeded
def test_each_side_reads_back_as_its_input(seed, language):
    steps, generator = programs.program(seed, 200), random.Random(seed)
    others = [
        step for step in programs.renamed(steps, seed) if step.kind == "label" or generator.random() > 0.1
    ]
    for _ in range(20):
        others.insert(generator.randrange(len(others)), others.pop(generator.randrange(len(others))))
    result = diff(
        programs.text(steps, language),
        programs.text(others if seed % 4 else programs.program(-seed - 1, 150), language),
        language,
    )
    assert [row.left for row in result.rows if row.left is not None] == list(range(len(result.left.lines)))
    assert [row.right for row in result.rows if row.right is not None] == list(range(len(result.right.lines)))


@both_languages
@seeded
def test_a_consistent_renaming_changes_nothing(seed, language):
    steps = programs.program(seed, 300)
    counts = diff(
        programs.text(steps, language), programs.text(programs.renamed(steps, seed), language), language
    ).counts
    assert (real(counts), counts["renamed"] > 0) == (0, True)


@both_languages
@seeded
def test_a_planted_change_is_always_reported(seed, language):
    steps, generator = programs.program(seed, 200), random.Random(seed)
    plants = {
        "add": [lambda s: s._replace(kind="shift"), lambda s: s._replace(a=s.b, b=s.a)],
        "mul": [lambda s: s._replace(n=s.n + 4), lambda s: s._replace(a=s.b)],
        "load": [lambda s: s._replace(n=s.n + 4)],
        "store": [lambda s: s._replace(a=s.b, b=s.a)],
    }
    for kind, changes in plants.items():
        for change in changes:
            at = generator.choice([n for n, step in enumerate(steps) if step.kind == kind])
            planted = programs.renamed([*steps[:at], change(steps[at]), *steps[at + 1 :]], seed)
            assert (
                real(diff(programs.text(steps, language), programs.text(planted, language), language).counts)
                > 0
            )


@seeded
def test_moves_alone_never_change_a_result(seed):
    generator, harmless = random.Random(seed), 0
    for steps in (machine.program(8 * seed + n) for n in range(8)):
        for _ in range(20):
            at, moved = generator.randrange(len(steps)), list(steps)
            moved.insert(max(0, at + generator.randint(-6, 6)), moved.pop(at))
            if not real(diff(machine.sass(steps), machine.sass(moved)).counts):
                harmless += 1
                results = ((machine.run(steps, data), machine.run(moved, data)) for data in range(24))
                assert all(ours == theirs for ours, theirs in results if ours and theirs)
    assert harmless > 20


def ptx(lines):
    return f".version 8.0\n.target sm_90\n.entry k() {{\n{sass(lines)}\n}}"


def assembly(lines):
    return ".type k,@function\nk:\n" + lines.replace(" | ", "\n") + "\n.Lfunc_end0:"


@pytest.mark.parametrize(
    ("language", "template", "first", "second"),
    [
        # The arms of an if and its else.
        ("sass", "@P0 BRA `(.L_x_0) | {} | BRA `(.L_x_1) | .L_x_0: | {} | .L_x_1: | STS [RZ], R0", "MOV R0, 0x1", "MOV R0, 0x2"),
        # A sum that starts again in each turn of the outer loop.
        ("sass", "{} | {} | .L_x_1: | FADD R0, R0, 1 | @P0 BRA `(.L_x_1) | @P1 BRA `(.L_x_0)", "MOV R0, RZ", ".L_x_0:"),
        ("sass", "MOV R0, RZ | {} | {} | STS [RZ], R0", "@P0 MOV R0, 0x1", "@P1 MOV R0, 0x2"),
        ("ptx", "{} | {} | addc.u32 %r3, 0, 0", "add.cc.u32 %r1, %r0, 1", "add.cc.u32 %r2, %r0, 2"),
        ("gcn", "{} | {} | s_cselect_b32 s3, 1, 0", "s_and_b32 s1, s0, 1", "s_lshl_b32 s2, s0, 2"),
        ("gcn", "{} | {} | v_accvgpr_read_b32 v2, a0", "v_accvgpr_write_b32 a0, 1", "v_accvgpr_write_b32 a0, 2"),
        ("gcn", "{} | {} | v_not_b32 v2, v1", "v_dual_mov_b32 v0, 0 :: v_dual_mov_b32 v1, 1", "v_mov_b32 v1, 2"),
        ("native", "{} | {}", "vmovups %zmm0, (%rdi) {%k1}", "vmovups (%rsi), %zmm1"),
    ],
)  # fmt: skip
def test_a_swap_that_matters_is_changed(language, template, first, second):
    wrap = {"sass": sass, "ptx": ptx}.get(language, assembly)
    sides = (wrap(template.format(*pair)) for pair in ((first, second), (second, first)))
    assert real(diff(*sides, language).counts) > 0


def test_writes_under_opposite_guards_may_swap():
    writes = "@P0 MOV R0, 0x1", "@!P0 MOV R0, 0x2"
    counts = diff(*(sass(f"{a} | {b} | STS [RZ], R0") for a, b in (writes, writes[::-1]))).counts
    assert (real(counts), counts["moved"]) == (0, 1)


def test_long_inputs_align_across_a_large_insertion():
    generator = random.Random(0)
    common = [generator.randrange(10**6) for _ in range(30_000)]
    assert len(common_subsequence(common, [*common[:9000], *range(-8000, 0), *common[9000:]])) == 30_000


def test_the_summary_names_the_lines_that_gained_spills():
    from examples.benchmark_kernels import lbm

    shown = str(
        code_diff(call(cuda.jit(lbm))(float64[:, ::1], float64[:, ::1], float64), max_registers_2=64, arch=90)
    )
    assert re.search(r"Spill stores +0 B +140 B", shown)
    assert re.search(r"Instruction mix: local \+", shown)
    assert re.search(r"f\[q\] = src\[q, i\] .* 0 → \d+", shown)


def test_statistics_can_be_diffed_and_one_side_is_not_enough():
    job = call(kernel("x[i] = x[i] / x[0]"))(X)
    assert code_diff(job, type="stats", fastmath_2=True).counts.changed > 0
    with pytest.raises(Error, match="needs two sides"):
        code_diff(job)
