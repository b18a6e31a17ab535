"""Which threads are merged, how each divergent branch is dealt with, and whether all that is legal."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from codediff.ir.llvm.analyses import memory, synchronisation
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.memory import is_barrier
from codediff.ir.llvm.analyses.synchronisation import MOST_SHARED, at_line
from codediff.ir.llvm.analyses.uniformity import BLOCK_INDICES, THREAD_INDICES, Coordinates, Uniformity
from codediff.ir.llvm.core.graph import Block, Function, Node
from codediff.ir.llvm.transforms.copying import Copy

BLOCKS, NEIGHBOURS, STRIDED = LAYOUTS = ("blocks", "neighbours", "strided")
_SMALL_REGION = 32  # instructions


class Axis(NamedTuple):
    """Copy k of thread t in block b is, by the layout, one of these threads of the asked launch:

    - blocks: thread t of block `b * factor + k`;
    - neighbours: thread `t * factor + k` of block b;
    - strided: thread `t + k * size / factor` of block b.
    """

    name: str
    factor: int
    layout: str
    size: int  # of the asked block

    @property
    def register(self) -> str:
        return f"{'ctaid' if self.layout == BLOCKS else 'tid'}.{self.name}"


class Plan:
    def __init__(self, function: Function, axes: Sequence[Axis], block: tuple[int, int, int]) -> None:
        self.function, self.axes, self._block = function, axes, block
        self.flow, self.registers = ControlFlow(function), frozenset(axis.register for axis in axes)
        self.shared = synchronisation.shared_arrays(function)
        self._collectives = list(filter(memory.is_collective, function.nodes()))
        self.is_cooperative = bool(self.shared or self._collectives)  # a block's threads work together
        self.uniformity = Uniformity(function, self.registers, self.can_restart)
        self.copies_along = functools.cache(self._copies_along)

    def _copies_along(self, registers: Coordinates) -> list[Copy]:
        return list(
            itertools.product(*(range(a.factor if a.register in registers else 1) for a in self.axes))
        )

    def copies(self, node: Node) -> list[Copy]:
        """The copies for which the value must be worked out. Each of the others shares one of theirs."""
        return self.copies_along(self.uniformity.varies(node))

    def projected(self, copy: Copy, node: Node) -> Copy:
        """The copy whose value of the node this one shares."""
        varies = self.uniformity.varies(node)
        return tuple(n if axis.register in varies else 0 for n, axis in zip(copy, self.axes, strict=True))

    def live_in(self, branch: Block) -> list[Node]:
        """The values from before a divergent branch that a copy may need on its way to the join, or there."""
        blocks, join, live_out = self.uniformity.divergent[branch]
        users = (
            branch.terminator,
            *(node for block in blocks for node in block.nodes),
            *(join.phis if join else ()),
        )
        needed, home = (
            dict.fromkeys((*(arg for user in users for arg in user.args), *live_out)),
            self.flow.block_of,
        )
        return [n for n in needed if n in self.shared or (n in home and self.flow.dominates(home[n], branch))]

    def can_restart(self, branch: Block) -> bool:
        """Whether copies that disagree here may start afresh, one by one: nothing is done yet, and they never meet."""
        join = self.flow.ipdom[branch]
        if branch in self._after_work or (join and join.nodes[0].op != "ret"):
            return False
        if not self.is_cooperative:
            return True
        by_thread = self._by_thread  # a block's threads must all restart, or none
        return self.registers <= BLOCK_INDICES and not (
            by_thread.varies(branch.terminator) or by_thread.control(branch)
        )

    def is_small(self, branch: Block) -> bool:
        """Whether each copy had best run the branch's region by itself, with no test of whether they agree."""
        blocks = self.uniformity.divergent[branch].blocks
        has_loop = any(loop.header in blocks for loop in self.flow.loops)
        return not has_loop and _size(blocks) <= _SMALL_REGION

    @functools.cached_property
    def size(self) -> int:
        """About how many instructions the result has."""
        size = sum(len(self.copies(node)) for node in self.function.nodes()) + _size(self.function.blocks)
        return size + sum(_size(region.blocks) for region in self.uniformity.divergent.values())

    def objection(self) -> str | None:
        """Why these threads cannot be merged, in words that follow "it"; None if they can."""
        merges_blocks, merges_threads = self.registers & BLOCK_INDICES, self.registers & THREAD_INDICES
        if merges_blocks and merges_threads and any(map(is_barrier, self._collectives)):
            return "has a barrier, so either its blocks or its threads can be merged, but not both"
        return (
            (self._against_blocks() if merges_blocks else None)
            or (self._against_threads() if merges_threads else None)
            or self._divergent_collective()
        )

    def _against_blocks(self) -> str | None:
        sizes = [synchronisation.shared_bytes(array) for array in self.shared]
        literals = (arg for node in self.function.nodes() for arg in node.args if arg.op == "literal")
        if not all(sizes) or any("addrspace(3)" in each.type + each.name for each in literals):
            return "has shared memory whose size is not known when it is compiled, which merged blocks would each need"
        aligned = (math.ceil(size / 16) * 16 for size in sizes)
        needed = sum(size * len(self.copies(array)) for size, array in zip(aligned, self.shared, strict=True))
        if needed > MOST_SHARED:
            return f"would need {needed:,} bytes of shared memory for so many blocks, and may have {MOST_SHARED:,}"
        return synchronisation.partial_collective(self.function)

    def _against_threads(self) -> str | None:
        for axis in self.axes:
            if axis.layout != BLOCKS and axis.size % axis.factor:
                return f"has blocks of {axis.size} threads along {axis.name}, which {axis.factor} does not divide"
        if operation := synchronisation.warp_operation(self.function):
            return f"has a warp operation{at_line(operation)}, and merging threads would make other warps"
        if vote := next((node for node in self._collectives if node.type != "void"), None):
            return f"has a barrier{at_line(vote)} that counts or combines over the block's threads"
        if load := synchronisation.unsynchronised_read(self.function, self._block):
            return f"may read{at_line(load)} what another thread put in shared memory, with no barrier in between"
        return None

    def _divergent_collective(self) -> str | None:
        """Copies may run such a region in turn only if they are whole blocks, all of whose threads go one way."""
        for node in self._collectives:
            for branch, region in self.uniformity.divergent.items():
                if self.flow.block_of[node] in region.blocks and (
                    self._by_thread.varies(branch.terminator)
                    or self.uniformity.within(branch) & THREAD_INDICES
                ):
                    what = "a barrier" if is_barrier(node) else "a warp operation"
                    return f"has {what}{at_line(node)} that the merged threads may not all reach together"
        return None

    @functools.cached_property
    def _by_thread(self) -> Uniformity:
        return Uniformity(self.function, THREAD_INDICES)

    @functools.cached_property
    def _after_work(self) -> set[Block]:
        """The blocks at whose end a thread may have had an effect, or have been in a loop."""
        busy = (b for b in self.flow.order if any(n.has_effect and not is_barrier(n) for n in b.nodes[:-1]))
        return set(self.flow.reached_from((*busy, *(loop.header for loop in self.flow.loops))))


def _size(blocks: Sequence[Block]) -> int:
    return sum(len(block.nodes) for block in blocks)
