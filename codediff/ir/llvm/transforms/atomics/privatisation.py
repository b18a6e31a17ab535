"""Gives each block its own copy of a table in shared memory, and merges that into the table when the block ends.

A copy stands for the first so many bytes of its array. An atomic past them goes to the array as before, so a
table of any size, and an index outside it, do what they did.
"""

import math
from collections.abc import Mapping, Sequence

from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import NO_UNROLLING, Function, Node, shared_array
from codediff.ir.llvm.transforms.atomics.block_loop import BlockLoop
from codediff.ir.llvm.transforms.atomics.reductions import Reduction
from codediff.ir.llvm.transforms.atomics.sites import Site
from codediff.ir.llvm.transforms.cleanup import sort_blocks
from codediff.ir.llvm.transforms.warps import thread_rank

_WORD_SUM = Reduction("add", "i32", "")


def tables_of(sites: Sequence[Site]) -> dict[tuple[Node, Reduction], list[Site]]:
    """The sites that share each copy."""
    tables: dict[tuple[Node, Reduction], list[Site]] = {}
    for site in sites:
        tables.setdefault((site.array, site.reduction), []).append(site)
    return tables


@verified
def privatise(function: Function, sites: Sequence[Site], sizes: Mapping[int, int], loop: BlockLoop) -> None:
    """`sizes` has the bytes to copy of each array, by its parameter's position."""
    assert function.block
    start, end, threads = (
        Builder(function, loop.start),
        Builder(function, loop.end),
        math.prod(function.block),
    )
    rank = thread_rank(start, function.block)
    end.barrier()
    for n, ((array, reduction), own) in enumerate(tables_of(sites).items()):
        start.place = end.place = own[0].node.place
        items = -(-sizes[array.position] // reduction.size)
        shared = shared_array(f"codediff_table{n}", f"[{items} x {reduction.type}]", reduction.size)
        table = start.add("addrspacecast", types.pointer_to(shared.held), shared)
        item_pointer = types.pointer_to(reduction.type)
        with start.loop(rank, items, threads, NO_UNROLLING) as at:
            start.store(reduction.identity, start.offset(table, at, reduction.size, item_pointer))
        for site in own:
            _redirect(function, site, table, items * reduction.size)
        with end.loop(rank, items, threads, NO_UNROLLING) as at:
            total = end.load(end.offset(table, at, reduction.size, item_pointer), reduction.type)
            with end.when(reduction.matters(end, total)):
                reduction.apply(end, array, end.binary("mul", at, reduction.size), total)
    start.barrier()
    sort_blocks(function)


def _redirect(function: Function, site: Site, table: Node, size: int) -> None:
    block, reduction = ControlFlow(function).block_of[site.node], site.reduction
    builder = Builder(function, block, site.node)
    offset, term = site.offset(builder), reduction.term(builder, site.node)
    is_aligned = builder.icmp("eq", builder.binary("and", offset, reduction.size - 1), 0)
    is_copied = builder.binary("and", builder.icmp("ult", offset, size), is_aligned)
    rest, inside, outside = builder.split(), function.new_block(), function.new_block()
    builder.branch(is_copied, inside, outside)
    outside.nodes.append(rest.nodes.pop(0))
    Builder(function, outside).jump(rest)
    builder.block = inside
    if (reduction.operation, reduction.type) == ("add", "i64"):
        _add_by_words(builder, table, offset, term)
    else:
        reduction.apply(builder, table, offset, term)
    builder.jump(rest)


def _add_by_words(builder: Builder, table: Node, offset: Node, term: Node) -> None:
    """Shared memory adds only 32 bits at once. For 64, ptxas would write a loop of compare-and-swap."""
    low, high = (builder.resized(word, "i32") for word in (term, builder.binary("lshr", term, 32)))
    old = _WORD_SUM.apply(builder, table, offset, low)
    carry = builder.add("zext", "i32", builder.icmp("ult", builder.binary("add", old, low), old))
    high = builder.binary("add", high, carry)
    with builder.when(_WORD_SUM.matters(builder, high)):
        _WORD_SUM.apply(builder, table, builder.binary("add", offset, 4), high)
