"""The LLVM IR's parser, printer, builder, patterns and verifier."""

import numpy as np
import pytest

from codediff import call
from codediff.frontends.registry import frontend_for
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import MalformedError, verified, verify
from codediff.ir.llvm.core import printing, types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import const
from codediff.ir.llvm.core.parsing import parse
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.core.syntax import Unreadable
from codediff.ir.llvm.transforms.canonicalisation import canonicalise
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.model.job import Job
from tests.support.llvm_text import function, same

PARAMS = "i32* %p, i32 %n"
DIAMOND = """
    entry:
      %c = icmp slt i32 %n, 0
      br i1 %c, label %negative, label %join
    negative:
      %m = sub i32 0, %n
      br label %join
    join:
      %size = phi i32 [%n, %entry], [%m, %negative]
      store i32 %size, i32* %p
      ret void"""


def drop_an_incoming_value(made):
    made.blocks[2].remove_predecessor(made.blocks[1])


def bypass_the_phi(made):
    made.substitute({made.blocks[2].nodes[0]: made.blocks[1].nodes[0]})


def widen_one_operand(made):
    made.blocks[1].nodes[0].args[0] = const("i64", 0)


def drop_a_terminator(made):
    made.blocks[1].nodes.pop()


def use_before_definition(made):
    made.blocks[0].nodes.insert(0, made.blocks[0].nodes[0].derive("zext", "i32", made.blocks[0].nodes[0]))


@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        (drop_an_incoming_value, "one value for each predecessor"),
        (bypass_the_phi, "does not dominate"),
        (widen_one_operand, "wrong types"),
        (drop_a_terminator, "terminator"),
        (use_before_definition, "does not dominate"),
    ],
)
def test_the_verifier_stops_a_broken_pass(broken, fault):
    verify(made := function(PARAMS, DIAMOND))
    with pytest.raises(MalformedError, match=f"After {broken.__name__}, .*{fault}"):
        verified(broken)(made)


def test_values_and_functions_print_readably():
    made = function(PARAMS, DIAMOND)
    assert repr(made.blocks[0].nodes[0]) == "<icmp slt i32 %n, 0>"
    assert "  %v2 = phi i32 [%n, %b0], [%v1, %b1]\n" in repr(made)


def test_analyses_leave_their_input_alone():
    made = function(PARAMS, DIAMOND + "\n    dead:\n      ret void")
    made.blocks[1:3] = made.blocks[2:0:-1]
    before = repr(made)
    assert ControlFlow(made).ipdom[made.blocks[0]] is made.blocks[1]
    assert Ranges(made).of(made.blocks[1].nodes[0])[1] == 2**31 - 1
    assert repr(made) == before


def test_the_builder_makes_branches_loops_and_their_phis():
    made = function(PARAMS, "ret void")
    (pointer, count), builder = made.params, Builder(made, made.blocks[0])
    builder.store(const("i32", 0), total := builder.variable("i32"))
    with builder.when(builder.icmp("ne", count, 7)), builder.loop(const("i32", 0), count) as counter:
        builder.store(builder.binary("add", builder.load(total), counter), total)
    builder.store(builder.load(total), pointer)
    mem2reg(made)
    simplify(made)
    assert [len(block.phis) for block in made.blocks if block.phis] == [2, 1]
    assert len(ControlFlow(made).loops) == 1


def test_a_pattern_binds_names_either_way_round():
    made = function("i32 %a, i32 %b", "%s = add i32 %b, %a\n%d = sub i32 %s, %a\nret void")
    (a, b), difference = made.params, made.blocks[0].nodes[1]
    assert match(difference, ("sub", ("add", "x", "y"), "x")) == {"x": a, "y": b}
    assert match(difference, ("sub", "x", ("add", "x", "y"))) is None


def test_structs_are_laid_out_as_nvvm_does():
    layout = types.Layout({'%"pair"': "{i8, double}"})
    assert layout.members('{i1, [2 x %"pair"], i16*}') == [(0, "i1"), (8, '[2 x %"pair"]'), (40, "i16*")]
    assert layout.size("<{i8, i32}>") == 5


def test_a_switch_becomes_branches():
    made = function(
        PARAMS,
        """
        entry:
          switch i32 %n, label %other [
            i32 1, label %join
            i32 2, label %join
          ]
        other:
          br label %join
        join:
          %v = phi i32 [5, %entry], [5, %entry], [6, %other]
          store i32 %v, i32* %p
          ret void""",
    )
    verify(made)
    assert sorted(arg.value for node in made.nodes() if node.op == "phi" for arg in node.args) == [5, 5, 6]


@pytest.mark.parametrize(
    "line", ["%v = load volatile i32, i32* %p", "store i32 %gone, i32* %p", "what is this"]
)
def test_what_is_not_understood_is_an_error(line):
    with pytest.raises(Unreadable):
        same(PARAMS, f"{line}\nret void")


def _kernel(cuda):
    def kernel(table, counts):
        tile = cuda.shared.array(32, np.float32)
        i = cuda.grid(1)
        tile[cuda.threadIdx.x] = table[i, 0]
        cuda.syncthreads()
        for j in range(table.shape[1]):
            cuda.atomic.add(table, (0, j), tile[j])
        cuda.atomic.max(counts, 0, i)

    return call(cuda.jit(kernel))[1, 32](np.zeros((32, 4), np.float32), np.zeros(4, np.int32))


def _typed_parts(made):
    shared = {arg.held for node in made.nodes() for arg in node.args if arg.op == "global"}
    return shared, [node.operation for node in made.nodes() if node.op == "atomic"]


def test_what_is_printed_reads_back():
    from numba import cuda

    job = Job(_kernel(cuda), arch="sm_90")
    made = frontend_for(job)(job).draft().function
    assert _typed_parts(made) == ({"[32 x float]"}, ["fadd", "max"])
    assert repr(parse(repr(made)).functions["kernel"]) == repr(made)
    for_nvvm = function(
        printing.parameters(made), printing.body(made), "\n".join(printing.declarations(made).values())
    )
    verify(for_nvvm)
    assert _typed_parts(for_nvvm) == _typed_parts(made)


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])  # with typed pointers, and with opaque ones
def test_the_text_of_numba_cuda_mlir_is_read(arch):
    cuda = pytest.importorskip("numba_cuda_mlir.cuda")
    job = Job(_kernel(cuda), arch=arch)
    (made,) = parse(frontend_for(job)(job)._compiled().text("llvm")).functions.values()
    canonicalise(made)
    assert _typed_parts(made) == ({"[32 x float]"}, ["fadd", "max"])
    assert {node.name for node in made.nodes() if node.op == "special"} == {"tid.x", "ntid.x", "ctaid.x"}
    assert not any(node.op in ("other", "alloca") for node in made.nodes())
