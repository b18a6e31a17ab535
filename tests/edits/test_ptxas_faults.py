"""No edit hands ptxas the code that it is known to miscompile, and code that only looks like it is edited."""

import numpy as np
import pytest

from codediff import Error, call, code_for
from codediff.edits.applying import edit_ptx
from codediff.edits.base import PtxEdit, Refused, Subject
from codediff.edits.registry import edit_named, edits
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.model.recipe import Recipe
from tests.support.cells import kernel
from tests.support.ptx_text import module_around

NEGATION = "neg.s64 %rd1, %c;"
HALVES = "cvt.u32.u64 %r1, %b; cvt.u32.u64 %r2, %c;"
SELECT = "selp.b64 %rd1, %b, %c, %p1;"


def loop(bound=NEGATION, step="add.s64 %b, %b, -1;", test="setp.gt.s64 %p1, %b, %rd1;"):
    return f"{bound} L: ld.global.u32 %r9, [%a]; st.global.u32 [%b], %r9; {step} {test} @%p1 bra L;"


@pytest.mark.parametrize(
    "body",
    [
        loop(),
        loop("sub.s64 %rd1, 0, %c;"),
        loop("mov.b64 %rd2, 0; sub.s64 %rd1, %rd2, %c;"),
        loop("mul.lo.s64 %rd1, %c, -1;"),
        loop("neg.s64 %rd2, %c; mov.b64 %rd1, %rd2;"),
        loop("neg.s64 %rd2, %c; and.b64 %rd3, %a, 0; add.s64 %rd1, %rd3, %rd2;"),
        loop(step="sub.s64 %b, %b, 2;"),
        loop(step="add.s64 %rd2, %b, -2; mov.b64 %b, %rd2;"),
        loop(step="", test="setp.gt.s64 %p1, %b, %rd1; add.s64 %b, %b, -1;"),
        loop(test="setp.lt.s64 %p1, %rd1, %b;"),
        loop(test="setp.ne.s64 %p1, %b, %rd1;"),
        loop(f"{HALVES} neg.s32 %r3, %r2;", "add.s32 %r1, %r1, -1;", "setp.ge.s32 %p1, %r1, %r3;"),
    ],
)
def test_a_loop_down_to_a_negation_is_refused(body):
    with pytest.raises(Refused, match="counts down"):
        refuse_miscompiled(module_around(body).text, "k")


@pytest.mark.parametrize(
    "body",
    [
        f"{HALVES} setp.gt.s32 %p1, %r1, %r2; {SELECT}",
        f"{HALVES} setp.le.u32 %p1, %r2, %r1; {SELECT}",
        f"ld.param.u32 %r1, [b]; ld.param.u32 %r2, [c]; setp.lt.s32 %p1, %r1, %r2; {SELECT}",
    ],
)
def test_a_wide_select_by_its_own_low_halves_is_refused(body):
    with pytest.raises(Refused, match="min or max"):
        refuse_miscompiled(module_around(body).text, "k")


@pytest.mark.parametrize(
    "body",
    [
        loop(step="add.s64 %b, %b, 1;", test="setp.ne.s64 %p1, %b, %rd1;"),
        loop("sub.s64 %rd1, 1, %c;"),
        loop("mov.b64 %rd1, %c; neg.s64 %b, %b;"),
        f"setp.gt.s64 %p1, %b, %c; {SELECT}",
        f"{HALVES} setp.gt.s32 %p1, %r1, 7; {SELECT}",
        f"{HALVES} setp.gt.s32 %p1, %r1, %r2; cvt.s64.s32 %b, %r1; cvt.s64.s32 %c, %r2; {SELECT}",
    ],
)
def test_similar_code_is_edited(body):
    module = module_around(f"ld.global.u32 %r8, [%a]; {body}")
    assert "L2::128B" in edit_ptx(module, Recipe((edit_named("prefetch").step(128),))).text


def test_only_an_edit_that_changes_instructions_is_refused():
    module = module_around(loop())
    with pytest.raises(Refused, match="counts down"):
        edit_ptx(module, Recipe((edit_named("prefetch").step(128),)))
    assert ".maxnreg 32" in edit_ptx(module, Recipe((edit_named("max_registers").step(32),))).text


def test_an_edit_before_nvvm_is_refused_and_a_group_avoids_the_fault():
    body = "for i in range(-3 * n, -4 * n, -2):\n    x[0] += x[i]"
    target = call(kernel(body, "x, n"))[1, 1](np.zeros(64), np.int32(5))
    with pytest.raises(Error, match="counts down"):
        code_for(target, "sass", edits="loops")
    module = code_for(target, "ptx", edits="exact")._compilation.module
    refuse_miscompiled(module.text, module.entry)


@pytest.mark.parametrize(("stop", "is_offered"), [("n", True), ("-n", False)])
def test_no_edit_offers_what_it_would_refuse(stop, is_offered):
    body = f"w = i\nwhile w > {stop}:\n    x[i] += x[w]\n    w -= 1"
    compilation = code_for(call(kernel(body, "x, n"))[4, 256](np.zeros(2048), 5), "ptx")._compilation
    subject = Subject(compilation.frontend)
    offered = [
        edit.step(value)
        for edit in edits().values()
        if isinstance(edit, PtxEdit)
        for value in edit.offers(subject)
    ]
    for step in offered:
        assert edit_ptx(compilation.module, Recipe((step,))) != compilation.module
    assert ("block_shape" in {step.name for step in offered}) == is_offered
