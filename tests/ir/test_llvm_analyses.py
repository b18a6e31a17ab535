"""The loop tree, post-dominators, uniformity, addresses and what threads need of each other."""

import pytest

from codediff.ir.affine import Affine
from codediff.ir.cfg import Cfg
from codediff.ir.llvm.analyses import addresses, synchronisation
from codediff.ir.llvm.analyses.uniformity import Uniformity
from tests.support.llvm_text import function

SHARED = '@"s" = internal addrspace(3) global [1024 x i32] undef'


def test_the_loop_tree_and_post_dominators():
    edges = {0: [1], 1: [2, 5], 2: [3], 3: [3, 4], 4: [1, 6], 5: [6, 7], 6: [], 7: [7]}
    graph = Cfg(0, edges.__getitem__)
    assert {(loop.header, loop.depth, loop.blocks) for loop in graph.loops} == {
        (1, 1, frozenset({1, 2, 3, 4})),
        (3, 2, frozenset({3})),
        (7, 1, frozenset({7})),
    }
    assert graph.loop_of[3].parent is graph.loop_of[4]
    assert graph.ipdom == {0: 1, 1: 6, 2: 3, 3: 4, 4: 6, 5: 6, 6: None, 7: None}


def stored(made):
    """The coordinates that each value that is stored to a parameter depends on."""
    uniformity = Uniformity(made)
    stores = (node for node in made.nodes() if node.op == "store" and node.args[1].op == "param")
    return [set(uniformity.varies(store.args[0])) for store in stores]


def test_uniformity_follows_data_branches_and_the_time_at_which_a_loop_is_left():
    made = function(
        "i32* %p, i32 %n",
        """
        entry:
          %x = special tid.x
          %y = special ctaid.y
          %row = mul i32 %y, %n
          store i32 %row, i32* %p
          %first = icmp eq i32 %y, 0
          br label %header
        header:
          %k = phi i32 [0, %entry], [%next, %header]
          %j = phi i32 [0, %entry], [%twice, %header]
          %twice = add i32 %j, 2
          store i32 %j, i32* %p
          %next = add i32 %k, 1
          %more = icmp slt i32 %k, %x
          br i1 %more, label %header, label %exit
        exit:
          store i32 %k, i32* %p
          br i1 %first, label %then, label %join
        then:
          br label %join
        join:
          %chosen = phi i32 [1, %exit], [2, %then]
          store i32 %chosen, i32* %p
          %ticket = atomicrmw add i32* %p, i32 1 monotonic
          store i32 %ticket, i32* %p
          ret void""",
    )
    assert stored(made)[:4] == [{"ctaid.y"}, set(), {"tid.x"}, {"ctaid.y"}]
    assert len(stored(made)[4]) == 6


def test_a_shared_array_varies_with_the_blocks_that_fill_it_otherwise():
    body = """
          %x = special tid.x
          %y = special ctaid.y
          %first = offset [1024 x i32] addrspace(3)* @s, i64 0, scale 1 to i32 addrspace(3)*
          %own = offset i32 addrspace(3)* %first, i32 %x, scale 4 to i32 addrspace(3)*
          store i32 %y, i32 addrspace(3)* %own
          %v = load i32, i32 addrspace(3)* %first
          store i32 %v, i32* %p
          ret void"""
    assert stored(function("i32* %p", body, SHARED)) == [{"ctaid.y"}]


def test_an_address_has_symbolic_strides():
    made = function(
        "float* %a, i64 %n, i64 %k",
        """
          %t = special tid.x
          %i = sext i32 %t to i64
          %below = add i64 %i, 1
          %row = mul i64 %below, %n
          %half = ashr i64 %k, 1
          %at = add i64 %row, %half
          %item = offset float* %a, i64 %at, scale 4 to float*
          ret void""",
    )
    (a, n, k), (base, offset) = made.params, addresses.address_of(made.blocks[0].nodes[-2])
    assert base is a
    assert addresses.stride(offset, "tid.x") == addresses.polynomial(n) * 4
    assert addresses.stride(offset, "tid.y") == Affine()
    assert addresses.stride(offset, k) is None


@pytest.mark.parametrize(
    ("thread", "trip", "shift", "between", "crosses"),
    [
        (1, 0, 0, "", False),
        (1, 0, 1, "", True),  # the neighbour's item
        (1, 0, 1, "call void @llvm.nvvm.barrier0()", False),
        (8, 1, 0, "", False),  # a row for each thread
        (4, 1, 0, "", True),  # rows that overlap
        (1, 32, 0, "", False),  # a column for each thread
        (1, 0, 32, "", False),  # past the block
    ],
)
def test_a_dependence_between_threads_is_found(thread, trip, shift, between, crosses):
    body = f"""
        entry:
          %x = special tid.x
          %first = offset [1024 x i32] addrspace(3)* @s, i64 0, scale 1 to i32 addrspace(3)*
          br label %loop
        loop:
          %k = phi i32 [0, %entry], [%next, %loop]
          %own = offset i32 addrspace(3)* %first, i32 %x, scale {4 * thread} to i32 addrspace(3)*
          %item = offset i32 addrspace(3)* %own, i32 %k, scale {4 * trip} to i32 addrspace(3)*
          store i32 %x, i32 addrspace(3)* %item
          {between}
          %other = offset i32 addrspace(3)* %item, i32 {shift}, scale 4 to i32 addrspace(3)*
          %v = load i32, i32 addrspace(3)* %other
          %next = add i32 %k, 1
          %more = icmp slt i32 %next, 8
          br i1 %more, label %loop, label %exit
        exit:
          ret void"""
    assert bool(synchronisation.unsynchronised_read(function("", body, SHARED), (32, 1, 1))) == crosses


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        ("%v = atomicrmw xchg i32* %p, i32 1 monotonic", "spin lock"),
        ("%v = load i32, i32* %p", "spin lock"),
        ("%v = load i32, i32* %q", None),  # which nobody writes
        ("fence seq_cst\n%v = load i32, i32* %q", "fence"),
        ('%v = call i32 asm "mov.u32 $0, %smid;", "=r"()', "where or when"),
    ],
)
def test_threads_that_wait_for_each_other_are_seen(read, reason):
    body = f"""
        entry:
          br label %loop
        loop:
          {read}
          %taken = icmp ne i32 %v, 0
          br i1 %taken, label %loop, label %exit
        exit:
          store i32 0, i32* %p
          ret void"""
    found = synchronisation.obstacle(function("i32* %p, i32* %q", body))
    assert reason in found if reason else found is None
