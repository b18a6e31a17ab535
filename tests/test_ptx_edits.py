"""The search's edits to PTX: each must be right for every launch that its binary is given."""

import random
import re

import numpy as np
import pytest

from codediff import call, code_for
from codediff.edits.base import Subject
from codediff.edits.registry import edit_named
from codediff.frontends.numba_cuda.arguments import Spans, parameters, type_of
from codediff.ir.signs import never_negative
from codediff.model.launch import KernelCall, Pointer
from codediff.model.recipe import Recipe
from codediff.support.arrays import describe_array, launch_facts
from tests.support.cells import kernel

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
    apart = edited(body, "read_only")
    assert text(apart).count("ld.global.nc") == constant_loads
    assert apart.build().resources.registers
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
        ("h = i\nwhile x[h] > 0:\n    h += 1 << 60", False),
    ],
)
def test_a_sign_test_goes_only_where_nothing_can_be_negative(body, goes):
    after = edited(body, "sign_tests")
    assert bool(re.search(r"(?:shr|setp\.\w+)\.s64\s+%\w+, 0,", text(after))) == goes
    assert after.build().resources.registers


@pytest.mark.parametrize(
    "write",
    [
        "ld.global.v2.u64 {%rd3, %rd1}, [%rd9];",
        "@%p1 neg.s64 %rd1, %rd1;",
        "again: sub.s64 %rd1, %rd1, 1;",
        "{ .reg .pred p; @p mov.b64 %rd1, {%r1, %r2}; }",
        "call (%rd1), f, ();",
        ".loc 1 2 3\n mov.u64 %rd1, 0xffffffffffffffff;",
        "shfl.sync.up.b32 %r1|%p1, %r2, 1, 0, -1; cvt.s64.s32 %rd1, %r1;",
        "mov.u64 %rd3, 2147483648; cvt.s64.s32 %rd1, %rd3;",
    ],
)
def test_no_kind_of_write_is_overlooked(write):
    start = "mov.u32 %r1, %tid.x; mov.u64 %rd1, 0; add.s64 %rd2, %rd1, 1; st.u64 [%rd1], %rd2;\n"
    assert "%rd2" in never_negative(start)
    assert "%rd2" not in never_negative(start + write)


OPERATIONS = {
    "mov.u64": lambda a: a,
    "add.s64": lambda a, b: a + b,
    "sub.s64": lambda a, b: a - b,
    "mul.lo.s64": lambda a, b: a * b,
    "mad.lo.s64": lambda a, b, c: a * b + c,
    "and.b64": lambda a, b: a & b,
    "or.b64": lambda a, b: a | b,
    "shl.b64": lambda a, b: a << b,
    "shr.s64": lambda a, b: a >> b,
    "cvt.s64.s32": lambda a: (a + 2**31) % 2**32 - 2**31,
}


def test_no_order_of_instructions_makes_a_proved_register_negative():
    """Constants sit near the limits, so that a few steps overflow."""
    generator, registers, steps, proved_in_loops = random.Random(0), [f"%rd{n}" for n in range(6)], 64, 0

    def operand(opcode, position):
        if position and opcode.startswith("sh"):
            return generator.choice((1, 3, 31, 50, 57, 62))
        large = 2 ** generator.choice((31, 52, 56, 60, 62, 63)) - generator.randrange(200)
        return generator.choice((*registers, 1, 3, 1000, large % 2**63, -8))

    for _ in range(3000):
        program = [("mov.u64", register, [generator.choice((0, 5, 2**63 - 100))]) for register in registers]
        for opcode in generator.choices([*OPERATIONS, *["add.s64"] * 5], k=5):
            count = OPERATIONS[opcode].__code__.co_argcount
            program.append((opcode, generator.choice(registers), [operand(opcode, n) for n in range(count)]))
        body = "".join(f"{opcode} {d}, {', '.join(map(str, sources))};" for opcode, d, sources in program)
        proved, values = never_negative(body, steps), {}
        proved_in_loops += any(d in proved and d in sources for _, d, sources in program)
        for opcode, d, sources in (*program[:6], *generator.choices(program[6:], k=steps - 6)):
            result = OPERATIONS[opcode](*(values.get(source, source) for source in sources))
            values[d] = (result + 2**63) % 2**64 - 2**63
            assert values[d] >= 0 or d not in proved, body
    assert proved_in_loops > 100
