"""The PTX parser, and the control flow, values, digest and module state that are built on it."""

import random

import numpy as np
import pytest

from codediff import Error, call, code_for
from codediff.ir import ptx
from codediff.ir.ptx.digest import code_digest
from codediff.ir.ptx.flow import graph_of
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.operands import Address, Float, Group, Integer, Register, Special, Symbol
from codediff.ir.ptx.state import module_state
from codediff.ir.ptx.values import values_of
from tests.support.cells import run_cell
from tests.support.ptx_text import module_around

VARIED = r"""
#include <cuda_fp16.h>
__device__ float scale[4]; __device__ int calls; __device__ int unused; __constant__ float table[2] = {1, 2};
__device__ __noinline__ float scaled(float x) { return x * scale[1]; }
__device__ __noinline__ float shifted(float x) { calls++; return x + table[1]; }
__device__ float (*steps[2])(float) = {scaled, shifted};
struct Pair { float* p; int n; };
extern "C" __global__ void k(float* x, half* h, Pair pair, cudaTextureObject_t texture) {
    extern __shared__ float tile[];
    int i = threadIdx.x;
    tile[i] = tex2D<float>(texture, 1.f, x[0]) + __shfl_down_sync(~0, x[i], 1);
    if (__syncthreads_or(i)) h[i] = hexp(h[i]) / h[0];
    pair.p[pair.n] = steps[pair.n & 1](tile[i ^ 1]) + sin((double)x[1]);
    printf("{%d; // }", atomicAdd(&pair.p[0], 1) > 0);
}
"""


@pytest.fixture(scope="module")
def varied():
    return code_for(VARIED, "ptx")._compilation.module.text


def kernel_around(*arguments):
    return parse(module_around(*arguments).text).function("k")


def last_of(body):
    return kernel_around(body).instructions[-2]


def assert_is_read_whole(text):
    """Every byte lies in a statement, in a function's header or braces, or is a blank or a comment."""
    module, pieces = parse(text), []
    bodies = {function.end: function for function in module.definitions.values()}
    for item in module.items:
        if function := bodies.get(item.end):
            inside = ((each.start, each.end) for each in function.statements)
            pieces += ((item.start, function.body + 1), *inside, (item.end - 1, item.end))
        else:
            pieces.append((item.start, item.end))
    edges = [0, *(edge for piece in pieces for edge in piece), len(text)]
    assert edges == sorted(edges)
    assert not any(module.code[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True))
    assert len(module.code) == len(text)
    assert [module.unknown(entry) for entry in module.definitions] == [None] * len(module.definitions)


def test_a_compilers_output_is_read_whole(varied):
    assert_is_read_whole(varied)
    assert_is_read_whole(varied.replace("\n", "\r\n"))


def test_other_compilers_output_is_read_whole(samples):
    for path in samples.glob("*.ptx"):
        assert_is_read_whole(path.read_text())


def test_a_debug_build_is_read_whole():
    job = call(run_cell("@cuda.jit(debug=True, opt=False)\ndef k(x):\n    x[0] = 1 / x[1]")["k"])(np.zeros(2))
    text = code_for(job, "ptx")._compilation.module.text
    assert ".section" in text
    assert_is_read_whole(text)


@pytest.mark.parametrize(
    ("text", "reads", "writes", "effects"),
    [
        ("st.global.f32[%rd1], %f1;", "%rd1 %f1", "", "stores"),
        ("@!%p1 ld.global.v2.u32 {%r1,_},\n[%rd1 + -8] /* ; */;", "%p1 %rd1", "%r1", "loads"),
        ("ld.acquire.gpu.u32 %r1, [%rd1];", "%rd1", "%r1", "loads orders"),
        ("red.add.u32 [%rd1], %r1;", "%rd1 %r1", "", "loads stores"),
        ("shfl.sync.up.b32 %r1|%p1, %r2, 1, 0, -1;", "%r2", "%r1 %p1", "collective"),
        ("bar.sync %r1;", "%r1", "", "collective"),
        ("bar.red.popc.u32 %r1, 0, !%p1;", "%p1", "%r1", "collective"),
        ("addc.cc.u32 %r1, %r2, 1;", "%r2 CC.CF", "%r1 CC.CF", ""),
        (
            "call (%r1), %rd1, (%r2), shape; shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);",
            "%rd1 %r2",
            "%r1",
            "calls",
        ),
        ("call %rd1, shape; shape: .callprototype _ ();", "%rd1", "", "calls"),
        (".loc 1 2 3 mov.b64 {%r1, %r2}, %rd1;", "%rd1", "%r1 %r2", ""),
    ],
)
def test_what_an_instruction_reads_writes_and_does(text, reads, writes, effects):
    found = last_of(text)
    assert found.is_known
    assert (found.reads, found.writes) == (tuple(reads.split()), tuple(writes.split()))
    assert found.effects == set(effects.split())


def test_operands_have_types():
    assert last_of("lop3.b32 %r1, 010, -0x10, %tid.x, 0b11U;").operands == (
        Register("%r1", 32),
        *(Integer(8), Integer(-16), Special("%tid.x"), Integer(3)),
    )
    assert last_of("st.v2.f32 [a+4], {0f3F800000, 1.0};").operands == (
        Address(Symbol("a"), 4),
        Group((Float(0x3F800000, 32), Float(0x3FF << 52, 64)), "{"),
    )


@pytest.mark.parametrize(
    "text",
    [
        "frobnicate.b32 %r1, %r2;",
        "st.remote.u32 [%rd1], %r1;",
        "mov.u32 %r1, %r99;",
        "mov.u32 %r1, %newid;",
        "add.u32 %r1, %r1, 1 << 3;",
        "@nothing ret;",
        "mov.u64 %rd1;",
        "ld.global %r1, [%a];",
        ".novel 3;",
        "{ .reg .b32 inner; } mov.u32 inner, 1;",
    ],
)
def test_what_is_not_known_is_kept_and_marked(text):
    kernel = kernel_around(text)
    assert text.endswith(kernel.unknown)
    assert kernel.instructions[-1].text == "ret;"


def test_each_scope_has_its_own_registers_and_labels():
    asm = "{ .reg .pred p; .reg .b32 %r1; again: mov.u32 %r1, %r2; setp.eq.u32 p, %r1, 0; @p bra again; }"
    kernel = kernel_around(f"mov.u32 %r1, 1; {asm} {asm} add.u32 %r3, %r1, 1;")
    values, first, *_, last, _ = values_of(kernel), *kernel.instructions[3:]
    assert values.read_by[last]["%r1"].statement is first
    assert [loop.latches for loop in values.graph.loops] == [[loop.header] for loop in values.graph.loops]
    assert len(values.graph.loops) == 2


@pytest.mark.parametrize("text", [".entry k() { ret;", ".entry k() { ret; } }", ".entry k("])
def test_a_file_that_is_cut_short_is_an_error(text):
    with pytest.raises(Error, match="braces"):
        ptx.entries(text)


def reached(block, without=None):
    found = [block] if block is not without else []
    for each in found:
        found += (other for other in each.successors if other not in found and other is not without)
    return found


def test_dominators_loops_and_values_agree_with_their_definitions():
    generator, loops = random.Random(0), 0
    for _ in range(200):
        choices = (
            "mov.u32 %r1, 1;",
            "@%p1 mov.u32 %r1, 2;",
            "mov.u32 %r2, %r1;",
            "@%p1 ret;",
            "bra L#;",
            *["@%p1 bra L#;"] * 3,
        )
        lines = (
            f"L{n}: {generator.choice(choices).replace('#', str(generator.randrange(12)))}" for n in range(12)
        )
        kernel = kernel_around("\n".join(lines))
        graph, values = graph_of(kernel), values_of(kernel)
        for block in graph.order:
            cut_off = set(graph.order) - set(reached(graph.blocks[0], without=block))
            assert {other for other in graph.order if block.dominates(other)} == cut_off
        for loop in graph.loops:
            inside = (b for b in graph.order if set(loop.latches) & set(reached(b, without=loop.header)))
            assert loop.blocks == {loop.header, *inside}
            loops += loop.depth > 1
        for reader in (each for each in values.read_by if "%r1" in each.reads):
            assert writers_by_values(values.read_by[reader]["%r1"]) == writers_by_paths(graph, reader)
    assert loops > 10


def writers_by_values(value):
    found = [value]
    for each in found:
        found += (v for v in (each.kept, *(each.merged or {}).values()) if v and v not in found)
    return {each.statement for each in found if each.merged is None}


def writers_by_paths(graph, reader):
    block = graph.block_of[reader]
    places, writers = [(block, block.instructions.index(reader))], set()
    for block, end in places:
        for each in (each for each in reversed(block.instructions[:end]) if "%r1" in each.writes):
            writers.add(each)
            if not each.predicate:
                break
        else:
            writers |= set() if block.predecessors else {None}
            places += (at for b in block.predecessors if (at := (b, len(b.instructions))) not in places)
    return writers


def test_the_digest_follows_the_code_and_its_data_but_not_their_names():
    def digest(table="[1.0, 2.0]", body="x[0] = cuda.const.array_like(TABLE)[int(x[1])]", **options):
        cell = (
            f"TABLE = np.array({table})\n@cuda.jit(**{options})\ndef k(x):\n    {body}\n    print('x', x[0])"
        )
        module = code_for(call(run_cell(cell)["k"])(np.zeros(2)), "ptx")._compilation.module
        return code_digest(module.text, module.entry)

    assert digest() == digest(lineinfo=True)
    assert len({digest(), digest(table="[1.0, 3.0]"), digest(body="x[0] = TABLE[int(x[0])]")}) == 3


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("first", "renamed", True),
        ("done", "$L__BB0_7", True),
        (".version 8.0", ".version 9.1 // new", True),
        ("= 3", "= 4", True),
        ("= 1", "= 4", False),
        ("[first]", "[second]", False),
        ("outside", "another", False),
        (".maxntid 64", ".maxntid 32", False),
        ("@%p1", "@!%p1", False),
    ],
)
def test_what_the_digest_counts(old, new, is_same):
    before = (
        ".global .u32 first = 1; .global .u32 second = 2; .global .u32 third = 3; .extern .func outside();"
    )
    body = "ld.global.u32 %r1, [first]; ld.global.u32 %r2, [second]; @%p1 bra done; call outside; done:"
    text = module_around(body, before, ".maxntid 64").text
    assert (code_digest(text, "k") == code_digest(text.replace(old, new), "k")) == is_same


def test_module_state_is_what_the_kernel_reaches(varied):
    state = module_state(varied, "k")
    own = {v.name: (v.space, v.size) for v in state.variables if v.name[0] not in "_$"}
    assert own == {
        "scale": ("global", 16),
        "calls": ("global", 4),
        "table": ("const", 8),
        "steps": ("global", 16),
    }
    assert (state.written, state.addresses, state.calls_indirectly) == ({"calls"}, {"steps"}, True)


@pytest.mark.parametrize(
    ("body", "is_written"),
    [
        ("mov.u64 %rd1, v; ld.global.u32 %r1, [%rd1+4]; st.global.u32 [%a], %r1;", False),
        ("mov.u64 %rd1, v; selp.b64 %rd2, %rd1, %a, %p1; st.global.u32 [%rd2], 1;", True),
        ("cvta.global.u64 %rd1, v; st.global.u64 [%a], %rd1;", True),
        ("ld.global.u64 %rd1, [pointer]; st.u32 [%rd1], 1;", True),
        ("ld.global.u32 %r1, [v]; frobnicate;", True),
    ],
)
def test_a_variable_is_written_unless_it_surely_is_not(body, is_written):
    text = module_around(body, ".global .u32 v[2]; .global .u64 pointer = generic(v);").text
    assert ("v" in module_state(text, "k").written) == is_written
