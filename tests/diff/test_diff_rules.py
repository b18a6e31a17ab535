"""What the diff knows of calls, loops, memory order and spelling; and what it does with what it does not know."""

import pytest

from codediff import Error, code_diff
from tests.diff.test_diff import diff, ptx, real, sass

WRAP = {"sass": sass, "ptx": ptx}
SASS_LOOP = "{} | {} | FADD R1, R1, R0 | BODY | @P0 BRA `(.L_x_0) | STS [R9], R1"
PTX_LOOP = "{} | {} | add.f32 %f1, %f1, %f0 | BODY | @%p0 bra top | st.shared.f32 [%r9], %f1"
NESTED = "MOV R0, RZ | .L_x_0: | {} | {} | STS [R1], R1 | IADD3 R0, R0, 0x1, RZ | @P0 BRA `(.L_x_1) | @P1 BRA `(.L_x_0)"
CALLER = (
    "S2R {a}, SR_TID.X | S2R {b}, SR_TID.Y | MOV R20, 0x40 | CALL.REL.NOINC `(f) | STS [{a}], {result} | EXIT"
)
CALLEE = "f: | FADD {made}, {x}, -{y} | FMUL {other}, {x}, {y} | RET.REL.NODEC R20 `(k)"


def swapped(language, template, first, second):
    sides = (WRAP[language](template.format(*pair)) for pair in ((first, second), (second, first)))
    return diff(*sides, language).counts


def with_call(**changes):
    names = {
        "a": "R4",
        "b": "R5",
        "x": "R4",
        "y": "R5",
        "made": "R6",
        "other": "R7",
        "result": "R6",
    } | changes
    return sass(f"k: | {CALLER} | {CALLEE}".format(**names))


@pytest.mark.parametrize(
    ("language", "template", "first", "second"),
    [
        ("sass", SASS_LOOP.replace("BODY", "STG.E [R6.64], R1"), "LDG.E R0, [R2.64]", ".L_x_0:"),
        ("sass", SASS_LOOP.replace("BODY", "BAR.SYNC 0x0"), "LDS R0, [R2]", ".L_x_0:"),
        ("sass", SASS_LOOP.replace("BODY", "NOP"), "LDG.E.STRONG.SYS R0, [R2.64]", ".L_x_0:"),
        ("ptx", PTX_LOOP.replace("BODY", "st.global.f32 [%rd2], %f1"), "ld.global.f32 %f0, [%rd1]", "top:"),
        ("ptx", PTX_LOOP.replace(" | BODY", ""), "ld.volatile.global.f32 %f0, [%rd1]", "top:"),
        ("ptx", "{} | {}", "ld.acquire.gpu.global.u32 %r1, [%rd1]", "ld.global.u32 %r2, [%rd1+8]"),
        ("ptx", "{} | {}", "st.global.u32 [%rd1], %r1", "st.release.gpu.global.u32 [%rd1+8], %r2"),
        ("ptx", "{} | {}", "griddepcontrol.wait", "ld.global.nc.u32 %r2, [%rd1]"),
        ("sass", "{} | {}", "ACQBULK", "LDG.E.CONSTANT R0, [R2.64]"),
        ("sass", "{} | {}", "CCTL.IVALL", "LDG.E R0, [R2.64]"),
        ("sass", "{} | {} | STS [RZ], R0", "SHFL.DOWN PT, R0, R1, 0x1, 0x1f", "@P0 EXIT"),
        ("sass", "{} | {} | STS [RZ], R0 | .L_x_0: | EXIT", "VOTE.ANY R0, PT, P1", "@P0 BRA `(.L_x_0)"),
        ("ptx", "{} | {} | st.shared.u32 [%r9], %r1 | end: | ret", "activemask.b32 %r1", "@%p0 bra end"),
        ("sass", "{} | {} | STS [RZ], R0", "LDG.E R0, [R2.64]", "@P0 EXIT"),
        ("sass", "{} | {} | NOP | .L_x_0: | LDL R0, [R1]", "STL [R1], R2", "@P0 BRA `(.L_x_0)"),
        ("sass", "{} | {} | .L_x_0: | STS [RZ], R0", "MOV R0, 0x1", "@P0 BRA `(.L_x_0)"),
        ("sass", "{} | {}", "NOVELTY R0, R1", "FADD R8, R9, R9"),
        ("ptx", "{} | {}", "novelty.b32 %r1, %r2", "add.s32 %r3, %r4, 1"),
        ("sass", "{} | {}", "CS2R R0, SR_CLOCKLO", "FADD R8, R9, R9"),
        ("sass", "HGMMA.64x8x16.F32 R24, gdesc[UR4], R24, gsb0 | {} | {}", "WARPGROUP.DEPBAR.LE gsb0, 0x0", "FADD R0, R25, R25"),
        # A value of the outer loop's last trip, against one of the inner loop's.
        ("sass", NESTED, "FMUL R1, R0, R0", ".L_x_1:"),
    ],
)  # fmt: skip
def test_a_move_that_matters(language, template, first, second):
    assert real(swapped(language, template, first, second)) > 0


@pytest.mark.parametrize(
    ("language", "template", "first", "second"),
    [
        ("sass", SASS_LOOP.replace("BODY", "STS [R6], R1"), "LDG.E R0, [R2.64]", ".L_x_0:"),
        ("ptx", PTX_LOOP.replace(" | BODY", ""), "ld.global.f32 %f0, [%rd1]", "top:"),
        ("ptx", "{} | {}", "ld.global.u32 %r1, [%rd1]", "st.global.u32 [%rd1+8], %r2"),
        ("sass", "{} | {}", "SHFL.DOWN PT, R0, R1, 0x1, 0x1f", "STS [R4], R5"),
        ("sass", "{} | {} | STS [RZ], R0", "FADD R0, R1, R1", "@P0 EXIT"),
    ],
)
def test_a_move_that_does_not(language, template, first, second):
    counts = swapped(language, template, first, second)
    assert (real(counts), counts["moved"]) == (0, 1)


@pytest.mark.parametrize(
    "change", [{"a": "R5", "b": "R4"}, {"made": "R7", "other": "R6"}, {"result": "R7"}, {"y": "R9"}]
)
def test_what_a_call_passes_counts(change):
    assert real(diff(with_call(), with_call(**change)).counts) > 0


def test_a_caller_and_its_callee_may_agree_on_other_registers():
    counts = diff(with_call(), with_call(a="R9", x="R9", made="R3", result="R3")).counts
    assert (real(counts), counts["renamed"]) == (0, 4)


@pytest.mark.parametrize(
    "template", ["MOV {}, 0x1 | CALL.ABS.NOINC `(elsewhere) | EXIT", "MOV {}, 0x1 | RET.ABS.NODEC R20 0x0"]
)
def test_the_calling_convention_counts(template):
    assert real(diff(sass(template.format("R4")), sass(template.format("R3"))).counts) > 0


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("IMAD.IADD R0, R1, 0x1, R2", "IADD3 R0, R1, R2, RZ"),
        ("IMAD.IADD R0, R1, 0x1, -R2", "IADD3 R0, PT, PT, -R2, R1, RZ"),
        ("VIADD R0, R1, 0xffffffff", "IADD3 R0, R1, -0x1, RZ"),
        ("IMAD.X R0, R1, 0x1, R2, P0", "IADD3.X R0, R1, R2, RZ, P0, !PT"),
        ("IMAD.MOV.U32 R0, RZ, RZ, R1", "MOV R0, R1"),
        ("IMAD.U32 R0, RZ, RZ, UR4", "MOV R0, UR4"),
        ("HFMA2.MMA R0, -RZ, RZ, 1.875, 0", "MOV R0, 0x3f800000"),
        ("IMAD.SHL.U32 R0, R1, 0x8, RZ", "SHF.L.U32 R0, R1, 0x3, RZ"),
    ],
)
def test_another_spelling_is_quiet(left, right):
    result = diff(*(sass(f"{side} | STS [RZ], R0") for side in (left, right)))
    assert (real(result.counts), result.counts["renamed"], result.identical) == (0, 1, False)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("IMAD.IADD R0, R1, 0x1, -R2", "IADD3 R0, -R1, R2, RZ"),
        ("IMAD.MOV R0, RZ, RZ, -R1", "MOV R0, R1"),
        ("IMAD.SHL.U32 R0, R1, 0x8, RZ", "SHF.L.U32 R0, R1, 0x8, RZ"),
        ("IMAD.SHL.U32 R0, R1, 0x8, RZ", "SHF.L.U32.HI R0, R1, 0x3, RZ"),
        ("IMAD.WIDE R0, R1, 0x1, R2", "IADD3 R0, R1, R2, RZ"),
    ],
)
def test_what_only_looks_like_another_spelling_is_changed(left, right):
    assert real(diff(*(sass(f"{side} | STS [RZ], R0") for side in (left, right))).counts) > 0


def test_a_lone_copy_is_quiet_unless_it_delays_a_value():
    plain = "S2R R0, SR_TID.X | STS [RZ], R0"
    result = code_diff(
        *(f".target sm_90\n{sass(side)}" for side in ("S2R R0, SR_TID.X | MOV R5, R0 | STS [RZ], R5", plain)),
        language="sass",
    )
    assert (real(result.counts), result.identical) == (0, False)
    loop = "MOV R0, RZ | {} | .L_x_0: | STS [RZ], {} | {} | IADD3 R0, R0, 0x1, RZ | @P0 BRA `(.L_x_0)"
    delayed, prompt = (
        loop.format("MOV R1, R0", "R1", "MOV R1, R0"),
        loop.replace("{} | ", "", 1).format("R0", ""),
    )
    assert real(diff(sass(delayed), sass(prompt.replace("|  |", "|"))).counts) > 0


def test_the_oldest_of_many_writes_counts():
    writes = [f"@P{n % 2} MOV R0, {n + 5:#x} | ISETP.LT.AND P{n % 2}, PT, R9, {n:#x}, PT" for n in range(60)]
    sides = (
        sass(" | ".join([f"MOV {a}, 0x1", f"MOV {b}, 0x2", *writes, "STS [RZ], R0"]))
        for a, b in (("R0", "R1"), ("R1", "R0"))
    )
    assert real(diff(*sides).counts) > 0


def test_a_phi_of_a_later_value_counts():
    body = "define i32 @k() {{\nstart:\n  br label %top\ntop:\n  %i = phi i32 [ 0, %start ], [ {}, %top ]\n"
    body += "  %a = add i32 %i, 1\n  %b = add i32 %i, 2\n  br label %top\n}}\n"
    assert real(diff(body.format("%a"), body.format("%b"), "llvm").counts) > 0


@pytest.mark.parametrize(
    "line",
    [
        "/*0010*/ FMUL R4, R4, R4",
        "/*0010*/ fmul R4, R4, R4 ;",
        "/*0010*/ FMUL R4, , R4 ;",
        "/*0010*/ STG.E [R2+0x10, R0 ;",
        "/*0010*/ FMUL R4, R4, R4 ; EXIT ;",
        "/*0010*/ FMUL R4, R4, § ;",
        "12 @P0 FMUL R4, R4, R4 ;",
    ],
)
def test_a_line_that_cannot_be_read_is_named(line):
    with pytest.raises(Error, match="Line 3 looks like an instruction") as caught:
        code_diff(*[f".target sm_90\n/*0000*/ NOP ;\n{line}\n/*0020*/ EXIT ;\n"] * 2)
    assert line in caught.value.cause


def test_ptx_without_a_semicolon_is_named():
    with pytest.raises(Error, match=r"Line 4 .*: mov\.u32 %r1, 1"):
        diff(*[ptx("mov.u32 %r1, 1 | mov.u32 %r2, 2 | ret").replace("1;", "1")] * 2, "ptx")
