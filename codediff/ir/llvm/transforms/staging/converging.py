"""Stages a kernel's accesses in a version of it that whole blocks run together.

A tile is filled by all the threads of a block, between barriers. So the block votes at each branch that could keep
some of them from a tile, such as a bounds test. If its threads disagree, they all go on in a copy of the original.
"""

import math

from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core import intrinsics
from codediff.ir.llvm.core.builder import Builder, split_edge
from codediff.ir.llvm.core.graph import Block, Function, Node, clone_blocks
from codediff.ir.llvm.transforms.copying import Copier, crossing_values
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.staging.sites import Sites
from codediff.ir.llvm.transforms.staging.tiles import tile_loop, transpose


@verified
def stage(function: Function, sites: Sites, trips: int) -> None:
    """`trips` of each loop share one filling of its tiles."""
    blocks, nodes = clone_blocks(function.blocks)
    original = Copier(Builder(function, function.blocks[0]), crossing_values(blocks.values()))
    for branch in sites.branches():
        above = (block for block in sites.flow.order if sites.flow.dominates(block, branch))
        live = [node for block in above for node in block.nodes if node in nodes and node.type != "void"]
        original.builder.block = _vote(function, branch, math.prod(sites.block))
        for node in live:
            original.builder.store(node, original.variable(nodes[node]))
        original.enter_at_end(blocks[branch])
    original.write_targets()
    values: dict[Node, Node] = {}
    for n, access in enumerate(sites.transposed):
        builder = Builder(function, sites.flow.block_of[access.node], access.node)
        values[access.node] = transpose(builder, access, sites, f"codediff_transposed{n}")
    for n, tiled in enumerate(sites.loops):
        values |= tile_loop(function, tiled, sites.block, trips, f"codediff_tile{n}")
    function.substitute(values)
    mem2reg(function)


def _vote(function: Function, branch: Block, threads: int) -> Block:
    """Has the branch go a way only if all the threads do. Returns the open block for when they disagree."""
    if_true, if_false = [split_edge(function, branch, successor) for successor in list(branch.successors)]
    builder, terminator = Builder(function, branch), branch.terminator
    count = builder.call("i32", intrinsics.BARRIER_COUNT, builder.add("zext", "i32", terminator.args[0]))
    not_all, mixed = function.new_block(), function.new_block()
    terminator.args, terminator.blocks = [builder.icmp("eq", count, threads)], [if_true, not_all]
    builder.block = not_all
    builder.branch(builder.icmp("eq", count, 0), if_false, mixed)
    return mixed
