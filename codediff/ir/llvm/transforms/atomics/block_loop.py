"""Has each block do the work of several in turn, so that what it gathers is merged once for them all."""

from contextlib import ExitStack
from typing import NamedTuple

from codediff.ir.llvm.analyses import memory, synchronisation
from codediff.ir.llvm.core.builder import new_entry
from codediff.ir.llvm.core.graph import Block, Function, Node
from codediff.ir.llvm.transforms.launch_registers import AXES, replace_registers, take_grid_as_parameters


class BlockLoop(NamedTuple):
    """Three places that all the threads of a block reach, even those that return early."""

    start: Block
    after_each: Block  # of the asked launch's blocks
    end: Block


def loop_over_blocks(function: Function, axes: str) -> BlockLoop:
    """Along these axes the real grid may be smaller than the asked one, which becomes three parameters."""
    is_cooperative = synchronisation.shared_arrays(function) or any(map(memory.is_barrier, function.nodes()))
    grid = dict(zip(AXES, take_grid_as_parameters(function), strict=True))
    entry, body = function.blocks[0], frozenset(function.nodes())
    returns = [block.terminator for block in function.blocks if block.terminator.op == "ret"]
    builder, indices = new_entry(function), dict[str, Node]()
    with ExitStack() as loops:
        for axis in reversed(axes):
            first, step = builder.special(f"ctaid.{axis}"), builder.special(f"nctaid.{axis}")
            indices[f"ctaid.{axis}"] = loops.enter_context(builder.loop(first, grid[axis], step))
        builder.jump(entry)
        builder.block = after_each = function.new_block()
        if is_cooperative:  # the next block uses the same shared memory
            builder.barrier()
    builder.add("ret", "void")
    for node in returns:
        node.become("br")
        node.blocks = [after_each]
    replace_registers(function, indices, kept=frozenset(function.nodes()) - body)
    return BlockLoop(function.blocks[0], after_each, builder.block)
