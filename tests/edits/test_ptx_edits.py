"""The search's edits to PTX: each must be right for every launch that its binary is given."""

import contextlib
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from codediff import Error, call, code_for
from codediff.edits.applying import edit_ptx
from codediff.edits.base import Refused, Subject
from codediff.edits.registry import edit_named, is_sensible
from codediff.frontends.numba.gpu.arguments import Spans, parameters, type_of
from codediff.model.launch import KernelCall, Pointer
from codediff.model.recipe import Recipe, Step
from codediff.support.arrays import describe_array, launch_facts
from codediff.toolchain import ptxas
from tests.support.cells import kernel
from tests.support.ptx_text import module_around

MEMORY = np.zeros(256, np.float32)


def edited(body, *names, arrays=(MEMORY[:128], MEMORY[128:])):
    """The kernel with those of these edits that the search would offer."""
    compilation = code_for(call(kernel(body, "x, y"))[1, 32](*arrays), "ptx")._compilation
    subject = Subject(compilation.frontend)
    steps = [edit.step(value) for edit in map(edit_named, names) for value in edit.offers(subject)[:1]]
    return compilation.varied(recipe=Recipe().with_steps(*steps))


def text(compilation, stage="ptx"):
    return compilation.document(stage).code.text


def numbers(launch):
    return [
        describe_array(p.array).address
        if isinstance(p, Pointer)
        else int.from_bytes(p.data, "little", signed=True)
        for p in launch
    ]


@pytest.mark.parametrize(
    ("body", "constant_loads"),
    [
        ("y[i] += x[i]", 1),
        ("y[i] = x[i]\nif y[0] < 0:\n    x[0] = 1", 0),
        ("y[i] = x[i]\ncuda.atomic.add(x, 0, 1)", 0),
        ("(x if y[0] > 0 else y)[i] = x[1]", 0),
    ],
)
def test_only_arrays_that_are_never_written_are_loaded_as_constant(body, constant_loads):
    after = edited(body, "read_only")
    assert text(after).count("ld.global.nc") == constant_loads
    assert after.build().resources.registers
    assert ".nc" not in text(edited(body, "read_only", arrays=(MEMORY[:32], MEMORY[31:63])))


def test_aligned_arrays_are_loaded_as_vectors():
    body, fields = "y[i] = x[4 * i] + x[4 * i + 1] + x[4 * i + 2] + x[4 * i + 3]", ("aligned", "sign_tests")
    assert "LDG.E.128" in text(edited(body, *fields), "sass")
    shifted = edited(body, *fields, arrays=(MEMORY[1:129], MEMORY[132:]))
    assert "LDG.E.128" not in text(shifted, "sass")


def test_a_launch_finds_every_array_among_its_parameters():
    square, records = np.zeros((8, 6)), np.zeros(2, [("a", "f4"), ("b", "f8")])
    values = (1j, square[::-2, 1:4], (np.float32(1), square.T, (MEMORY[:0],)), records[1], 3, MEMORY)
    named = {f"argument{n}": value for n, value in enumerate(values)}
    argtypes = tuple(type_of(*item) for item in named.items())
    launch = parameters(argtypes, named)
    expected = launch_facts(KernelCall(None, launch)).spans
    assert len(expected) == 5
    assert Spans(argtypes)(numbers(launch)) == expected
    assert Spans(argtypes).indices == [n for n, p in enumerate(launch) if isinstance(p, Pointer) or p.layout]


@pytest.mark.parametrize(
    ("body", "goes"),
    [
        ("y[0] = x[i + 1] + x[2 * i]", True),
        ("for j in range(8, x.size):\n    y[0] += x[16 * j + i]", True),
        ("y[0] = x[i - 1]", False),
        ("y[0] = x[i * y.size]", False),
        ("y[0] = x[int64(x[0])]", False),
        ("h = i\nfor _ in range(x.size):\n    h = h * 6364136223846793005 + 1\ny[0] = x[h]", False),
        ("h = i\nwhile y[0] > 0:\n    y[0] -= 1\n    h += 1 << 60\ny[1] = x[h]", False),
    ],
)
def test_a_sign_test_goes_only_where_nothing_can_be_negative(body, goes):
    after = edited(body, "sign_tests")
    assert bool(re.search(r"(?:shr|setp\.\w+)\.s64\s+%\w+, 0,", text(after))) == goes
    assert after.build().resources.registers


def assembles(module):
    return ptxas.assemble(module, Recipe(), ptxas.default(module, False)).resources.registers


def call_of(name, argument, result=""):
    fetch = f"ld.param.b64 {result}, [out];" if result else ""
    return f"{{ .param .b64 in; .param .b64 out; st.param.b64 [in], {argument}; call (out), {name}, (in); {fetch} }}"


FUNCTIONS = """
.global .u32 counter;
.extern .func (.param .b64 out) elsewhere(.param .b64 in);
.func (.param .b64 out) next(.param .b64 in) {
    .reg .b64 p; ld.param.b64 p, [in]; add.s64 p, p, 4; st.param.b64 [out], p; ret;
}
.func (.param .b64 out) clear(.param .b64 in) { .reg .b64 p; ld.param.b64 p, [in]; st.u32 [p], 0; ret; }
"""
LOAD = "ld.global.u32 %r1, [%rd1]; st.global.u32 [%c], %r1;"


def constant_loads(body):
    """When %a is said to be read, and %c to be written. Nothing is known of %b."""
    module = module_around(f"mov.u64 %rd1, %a; {body} {LOAD}", FUNCTIONS)
    try:
        return edit_named("read_only").apply(module, ((0, 2),)).code.text.count(".nc")
    except Refused:
        return 0


@pytest.mark.parametrize(
    "body",
    [
        "",
        "cvta.to.global.u64 %rd1, %a; mad.lo.s64 %rd1, %b, 4, %rd1; and.b64 %rd1, %rd1, -16;",
        "again: add.s64 %rd1, %rd1, %b; setp.lt.u64 %p1, %rd1, %c; @%p1 bra again;",
        "ld.shared.u64 %rd2, [%b]; add.s64 %rd1, %rd2, %a; add.s64 %rd3, %c, %rd2; red.add.u32 [%rd3], 1;",
        ".local .u32 own; cvta.local.u64 %rd2, own; selp.b64 %rd2, %rd2, %c, %p1; st.u32 [%rd2], 1; bar.sync 0;",
        call_of("next", "%a", "%rd1") + call_of("clear", "%c"),
    ],
)
def test_a_pointer_is_followed(body):
    assert constant_loads(body) == 1


@pytest.mark.parametrize(
    "body",
    [
        "selp.b64 %rd1, %a, %b, %p1;",
        "selp.b64 %rd1, %a, %c, %p1;",
        "@%p1 mov.u64 %rd1, %b;",
        "again: ld.global.u32 %r2, [%rd1]; mov.u64 %rd1, %c; @%p1 bra again;",
        "ld.shared.u64 %rd2, [%b]; sub.s64 %rd2, %rd2, %a; add.s64 %rd1, %a, %rd2;",
        "xor.b64 %rd1, %a, %b;",
        "st.global.f32[%a], %f1;",
        "{ .reg .b64 t; add.s64 t, %a, 4; st.u32 [t], 1; }",
        "st.global.u32 [%b], 1;",
        "selp.b64 %rd2, %c, %b, %p1; st.global.u32 [%rd2], 1;",
        "mov.u64 %rd2, %c; again: st.global.u32 [%rd2], 1; mov.u64 %rd2, %a; @%p1 bra again;",
        "ld.shared.u64 %rd2, [%b]; st.u32 [%rd2], 1;",
        "ld.shared.u64 %rd2, [%b]; sub.s64 %rd2, %rd2, %c; add.s64 %rd2, %rd2, %c; st.u32 [%rd2], 1;",
        "mov.b64 {%r2, %r3}, %a; mov.b64 %rd2, {%r2, %r3}; st.u32 [%rd2], 1;",
        "st.global.u64 [%c], %a;",
        "mov.u64 %rd2, a; ld.param.u64 %rd2, [%rd2]; sub.s64 %rd2, %rd2, %b; add.s64 %rd2, %rd2, %c; st.u32 [%rd2], 1;",
        "atom.global.exch.b32 %r2, [%a], 1;",
        "cp.async.bulk.global.shared::cta.bulk_group [%a], [%r2], 16;",
        "sust.b.1d.b32.trap [%b, {%r2}], {%r3};",
        "st.global.u32 [counter], 1;",
        call_of("clear", "%a"),
        call_of("next", "%a", "%rd2") + "st.u32 [%rd2], 1;",
        call_of("elsewhere", "%c"),
        "membar.gl;",
        "fence.acq_rel.sys;",
        "ld.volatile.global.u32 %r2, [%c];",
        "atom.acquire.gpu.add.u32 %r2, [%c], 1;",
    ],
)
def test_a_load_that_may_see_a_write_is_left_alone(body):
    assert constant_loads(body) == 0


VALUES = {
    "read_only": ((0, 2),),
    "sign_tests": True,
    "shapes": ((1, -5),),
    "aligned": (0, 2),
    "fixed_block": (32, 2, 1),
    "prefetch": 128,
    "block_shape": ((32, 2, 1), (8, 8, 1), (1, 0, 2)),
}


@pytest.mark.parametrize("name", VALUES)
def test_an_edit_assembles_and_an_unknown_statement_blocks_it(name):
    body = f"""
        mov.u32 %r2, %ntid.x; cvt.u64.u32 %rd2, %r2; shr.s64 %rd2, %rd2, 63; setp.eq.s64 %p1, %b, %rd2;
        {{ .reg .pred p; mov.pred p, %p1; mov.u64 %rd1, %a; @!p ld.param.u64 %rd1, [a]; @p ld.param.u64 %b, [b]; }}
        {LOAD} {call_of("next", "%b")}
    """
    module, edit = module_around(body, FUNCTIONS), edit_named(name)
    edited = edit.apply(module, VALUES[name]).code
    assert edited.text != module.text
    assert edited.text.count("@") >= module.text.count("@")
    assert assembles(edited)
    for unknown in (
        module_around(f"{body} novel;", FUNCTIONS),
        module_around(body, FUNCTIONS.replace("add.", "novel.")),
    ):
        with pytest.raises(Refused, match="novel"):
            edit.apply(unknown, VALUES[name])


@pytest.mark.parametrize(
    ("name", "value", "directives"),
    [
        ("shapes", ((3, 1),), ""),
        ("aligned", (-1,), ""),
        ("read_only", ((0, 7),), ""),
        ("prefetch", 100, ""),
        ("fixed_block", (2048, 1, 1), ""),
        ("fixed_block", (32, 1, 1), ".reqntid 64"),
        ("fixed_block", (32, 1, 1), ".maxntid 64"),
        ("launch_bounds", (64, None), ".reqntid 64"),
    ],
)
def test_a_value_that_does_not_fit_the_kernel_is_refused(name, value, directives):
    with pytest.raises(Refused):
        edit_named(name).apply(module_around("", "", directives), value)


def test_an_edit_that_would_change_nothing_is_not_offered():
    names = ("read_only", "sign_tests", "prefetch", "shapes")
    assert not edited("y[uint32(0)] = 1", *names).job.recipe


def test_prefetching_is_not_offered_where_ptxas_refuses_it():
    job = call(kernel("x[i] += 1"))[1, 32](MEMORY)
    subjects = (Subject(code_for(job, "ptx", arch=arch)._compilation.frontend) for arch in ("sm_75", "sm_80"))
    assert [edit_named("prefetch").offers(subject) for subject in subjects] == [(), (256,)]


def test_damaged_ptx_gives_an_error_or_an_edit_and_nothing_else():
    body = f"""
        mov.u32 %r2, %tid.x; mad.lo.s32 %r2, %r2, 4, %r2; cvt.u64.u32 %rd2, %r2; mov.u64 %rd1, %a; {call_of("next", "%b", "%b")}
        again: shr.s64 %rd3, %rd2, 63; add.s64 %rd2, %rd2, 1; setp.lt.s64 %p1, %rd2, %b; @%p1 bra again; {LOAD}
    """
    module, generator, edited_modules = module_around(body, FUNCTIONS), random.Random(0), 0
    tokens = re.findall(r"\.?[%\w]+|\W", module.text)
    for _ in range(200):
        damaged, at = list(tokens), generator.randrange(len(tokens))
        damaged[at : at + generator.randrange(5)] = generator.sample(tokens, generator.randrange(2))
        for name, value in VALUES.items():
            with contextlib.suppress(Error):
                edit_named(name).apply(replace(module, text="".join(damaged)), value)
                edited_modules += 1
    assert 50 < edited_modules < 1200


@pytest.mark.parametrize(
    ("name", "value", "is_allowed"),
    [
        ("fixed_block", (10, 10, 1), False),
        ("fixed_block", (16, 6, 1), True),
        ("launch_bounds", (100, None), False),
        ("block_shape", ((32, 1, 1), (1, 1, 1), (0, 1, 2)), False),
        ("block_shape", ((7, 1, 1), (64, 1, 1), (0, 1, 2)), True),
    ],
)
def test_spills_go_to_shared_memory_only_in_blocks_of_whole_warps(name, value, is_allowed):
    """Otherwise ptxas reserves less than its code uses, and the kernel faults."""
    recipe = Recipe().with_steps(Step("shared_spills"), Step(name, value))
    assert is_sensible(recipe) == is_allowed
    with contextlib.nullcontext() if is_allowed else pytest.raises(Refused, match="part of a warp"):
        assert "enable_smem_spilling" in edit_ptx(module_around(""), recipe).text
