"""The search's edits to PTX: each must be right for every launch that its binary is given."""

import re

import numpy as np
import pytest

from codediff import call, code_for
from codediff.edits.base import Subject
from codediff.edits.registry import edit_named
from codediff.frontends.numba_cuda.arguments import Spans, parameters, type_of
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
        ("h = i\nwhile y[0] > 0:\n    y[0] -= 1\n    h += 1 << 60\ny[1] = x[h]", False),
    ],
)
def test_a_sign_test_goes_only_where_nothing_can_be_negative(body, goes):
    after = edited(body, "sign_tests")
    assert bool(re.search(r"(?:shr|setp\.\w+)\.s64\s+%\w+, 0,", text(after))) == goes
    assert after.build().resources.registers
