"""The ranges of integers, against runs of random programs."""

import random

import numpy as np
import pytest

from codediff.ir.ptx import arithmetic
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.operands import Integer
from codediff.ir.ptx.ranges import ranges_of
from tests.support.ptx_text import module_around

WIDE = [f"%rd{n}" for n in range(4)]
NARROW = [f"%r{n}" for n in range(2)]
# The widths of the result and of each operand; `s` is a shift's amount.
FORMS = {
    **dict.fromkeys(("mov.u64", "neg.s64"), "ww"),
    **{f"{name}.{kind}64": "www" for name in ("min", "max", "div", "rem") for kind in "su"},
    **dict.fromkeys(("add.s64", "sub.s64", "mul.lo.s64", "and.b64", "or.b64"), "www"),
    **dict.fromkeys(("shl.b64", "shr.s64", "shr.u64"), "wws"),
    **dict.fromkeys(("cvt.s64.s32", "cvt.u64.u32", "cvt.s64.s16"), "wn"),
    **dict.fromkeys(("mul.wide.s32", "mul.wide.u32"), "wnn"),
    **dict.fromkeys(("add.s32", "sub.s32", "mul.lo.s32", "min.u32", "and.b32"), "nnn"),
    **{
        "mad.lo.s64": "wwww",
        "mad.wide.u32": "wnnw",
        "cvt.u32.u64": "nw",
        "shr.u32": "nns",
        "cvt.s64.s8": "ww",
    },
}


def least_of_rd2(body):
    kernel = parse(module_around(f"{body}\nshr.s64 %rd9, %rd2, 63;").text).function("k")
    return ranges_of(kernel).operand(kernel.instructions[-2], 1, "s64").low


@pytest.mark.parametrize(
    "write",
    [
        "ld.global.v2.u64 {%rd3, %rd1}, [%a];",
        "@%p1 neg.s64 %rd1, %rd1;",
        "again: sub.s64 %rd1, %rd1, 1; @%p1 bra again;",
        "{ .reg .pred p; @p mov.b64 %rd1, {%r1, %r2}; }",
        "call (%rd1), %a, shape; shape: .callprototype (.reg .b64 _) _ ();",
        ".loc 1 2 3\n mov.u64 %rd1, 0xffffffffffffffff;",
        "shfl.sync.up.b32 %r1|%p1, %r2, 1, 0, -1; cvt.s64.s32 %rd1, %r1;",
        "mov.u64 %rd3, 2147483648; cvt.s64.s32 %rd1, %rd3;",
        "mov.u64 %rd1, %a; { .reg .b64 %rd1; mov.u64 %rd1, 5; }",
        "ld.global.s32 %rd1, [%a];",
    ],
)
def test_no_kind_of_write_is_overlooked(write):
    start, end = "mov.u32 %r1, %tid.x; mov.u64 %rd1, 1; st.u64 [%rd1], %rd1;", "add.s64 %rd2, %rd1, 0;"
    assert least_of_rd2(start + end) == 1
    assert least_of_rd2(start + write + end) < 0


@pytest.mark.parametrize(
    ("body", "least"),
    [
        ("setp.lt.s64 %p1, %a, 1; @%p1 ret; add.s64 %rd2, %a, -1;", 0),
        ("setp.lt.u64 %p1, %a, 9; @!%p1 ret; mov.u64 %rd2, %a;", 0),
        ("setp.lt.s64 %p1, %a, 3; or.pred %p2, %p1, %p3; @%p2 ret; mov.u64 %rd2, %a;", 3),
        ("setp.lt.s64 %p1, %a, 3; and.pred %p2, %p1, %p3; @%p2 ret; mov.u64 %rd2, %a;", None),
        ("setp.lt.s64 %p1, %a, 0; @%p1 bra on; st.u8 [%b], 0; on: mov.u64 %rd2, %a;", None),
        ("setp.lt.s64 %p1, %a, 0; mov.u64 %a, %b; @%p1 ret; mov.u64 %rd2, %a;", None),
        ("mov.u64 %rd1, 0; on: add.s64 %rd1, %rd1, 8; @%p1 bra on; shl.b64 %rd2, %rd1, 4;", 128),
        ("mov.u64 %rd2, 0; on: add.s64 %rd2, %rd2, 0x100000; @%p1 bra on;", None),
        ("mov.u32 %r1, 0; on: add.s32 %r1, %r1, 1; @%p1 bra on; cvt.s64.s32 %rd2, %r1;", None),
        (
            "mov.u32 %r1, 0; on: add.s32 %r1, %r1, 1; setp.lt.s32 %p1, %r1, %r2; @%p1 bra on; cvt.s64.s32 %rd2, %r1;",
            1,
        ),
    ],
)
def test_tests_and_counters_bound_a_value_where_they_must_hold(body, least):
    found = least_of_rd2(body)
    assert found < 0 if least is None else found == least


def random_program(generator):
    """Constants sit near the limits, so that a few steps overflow."""

    def operand(width):
        if width == "s":
            return generator.choice((0, 1, 3, 31, 32, 62, 63, 70, NARROW[0]))
        large = 2 ** generator.choice(
            (31, 32, 52, 62, 63) if width == "w" else (15, 31)
        ) - generator.randrange(9)
        return generator.choice((*(WIDE if width == "w" else NARROW) * 3, 0, 1, 1, 3, 1000, -1, -8, large))

    lines = [f"mov.b64 {name}, {generator.choice((0, 5, 2**63 - 20, '%a', '%b'))};" for name in WIDE]
    lines += [f"mov.b32 {name}, {generator.choice((0, 7, -2, 2**31 - 9))};" for name in NARROW]
    lines += ("setp.lt.s64 %p1, %a, %b;", "setp.lt.s64 %p2, %a, 0;")
    for number in range(8):
        guard = generator.choice(("@%p1", "@!%p1", "@%p2", "@!%p2"))
        if generator.random() < 0.4:
            width, test = generator.choice("wwn"), generator.choice(("lt", "le", "gt", "ge", "eq", "ne"))
            kind = generator.choice("ssu") + ("64" if width == "w" else "32")
            joined = generator.choice(
                ("mov.pred %p2, %p1", "not.pred %p2, %p1", "and.pred %p2, %p1, %p2", "or.pred %p2, %p2, %p1")
            )
            text = f"setp.{test}.{kind} %p1, {operand(width)}, {operand(width)}; {joined}; {guard} bra L{generator.randrange(9)};"
        else:
            name = generator.choice([*FORMS, *["add.s64"] * 8, *["add.s32"] * 3])
            result = generator.choice(WIDE if FORMS[name][0] == "w" else NARROW)
            sources = [str(operand(width)) for width in FORMS[name][1:]]
            sources[0] = result if name.startswith("add") and generator.random() < 0.6 else sources[0]
            text = f"{guard if generator.random() < 0.1 else ''} {name} {result}, {', '.join(sources)};"
        lines.append(f"L{number}: {text}")
    return "\n".join((*lines, "L8:", *(f"mov.b64 %c, {name};" for name in WIDE)))


def run(kernel, a, b):
    """Each instruction that runs, with its operands' bits."""
    code = [each for each in kernel.statements if each.kind in ("instruction", "label")][3:]
    labels = {each.symbols[0]: at for at, each in enumerate(code) if each.kind == "label"}
    registers, at = {"%a": a % 2**64, "%b": b % 2**64}, 0
    for _ in range(150):
        each, at = code[at], at + 1
        if each.kind == "label" or (
            each.predicate and registers[each.predicate.name] == each.predicate.negated
        ):
            continue
        if each.opcode == "bra":
            at = labels[each.symbols[0]]
            continue
        sources = [
            o.value % 2**64 if isinstance(o, Integer) else registers[o.name] for o in each.operands[1:]
        ]
        if each.opcode == "ret" or (each.opcode in ("div", "rem") and sources[1] == 0):
            return
        yield each, sources
        registers[each.writes[0]] = int(
            arithmetic.compute(each, [np.array([n], np.uint64) for n in sources])[0]
        )


def test_no_run_leaves_a_range():
    generator, bounded = random.Random(0), 0
    for _ in range(600):
        body = random_program(generator)
        kernel = parse(module_around(body).text).function("k")
        ranges = ranges_of(kernel)
        for a, b in ((3, 9), (-4, 2**63 - 2), (0, -(2**63))):
            for each, sources in run(kernel, a, b):
                for position, bits in enumerate(sources, 1):
                    if (width := getattr(each.operands[position], "bits", 0)) > 1:
                        found = ranges.operand(each, position, f"s{width}")
                        value = (bits + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)
                        assert found.low <= value <= found.high + 150 * found.rate, (body, each.text, a, b)
                        bounded += 0 <= found.low < found.most
    assert bounded > 3000
