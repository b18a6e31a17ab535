"""Which of the launch's coordinates each value depends on.

A value that does not depend on tid.y, say, is equal in threads that differ in tid.y alone, so long as those run in
lockstep: they have taken the same branches since they last met, and load from an address at the same time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from codediff.ir.llvm.analyses import memory
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.graph import TERMINATORS, Block, Function, Node
from codediff.support import budget

Coordinates = frozenset[str]  # the names of special registers
THREAD_INDICES = frozenset({"tid.x", "tid.y", "tid.z"})
BLOCK_INDICES = frozenset({"ctaid.x", "ctaid.y", "ctaid.z"})


class Region(NamedTuple):
    """What lies between a divergent branch and the block where its threads meet again."""

    blocks: list[Block]  # with the branch's own block only if a loop leads back to it
    join: Block | None  # the branch's immediate post-dominator
    live_out: list[Node]  # the values of the region that are used after the join, but for its phis' operands


class Uniformity:
    """It follows only the given coordinates, so a branch that depends on none of those counts as uniform.

    So does a branch for which `is_unanimous` holds: the caller sees to it that threads go past it only together.
    """

    def __init__(
        self,
        function: Function,
        coordinates: Iterable[str] = THREAD_INDICES | BLOCK_INDICES,
        is_unanimous: Callable[[Block], bool] = lambda _: False,
    ) -> None:
        self.flow, self.coordinates = ControlFlow(function), frozenset(coordinates)
        self.divergent: dict[Block, Region] = {}  # by the block that ends in the branch
        self._users = function.use_lists()
        self._varies = defaultdict[Node, Coordinates](frozenset)
        self._pending: list[Node] = []
        self._arrays = {node: arrays for node in self.flow.block_of if (arrays := _private_arrays(node))}
        for node in self.flow.block_of:
            self._seed(node)
        while self._pending:
            budget.spend()
            self._spread()
            for block in self.flow.order:
                if block.condition and self._varies[block.condition] and not is_unanimous(block):
                    self._diverge(block)

    def varies(self, node: Node) -> Coordinates:
        """The coordinates that a value or an effect depends on; for a local or shared array, that its contents do."""
        return self._varies.get(node, frozenset())

    def control(self, block: Block) -> Coordinates:
        """The coordinates that decide whether the block runs, and how often."""
        branches = (branch for branch, region in self.divergent.items() if block in region.blocks)
        return frozenset().union(*(self.varies(branch.terminator) for branch in branches))

    def within(self, branch: Block) -> Coordinates:
        """The coordinates that anything depends on, from a divergent branch to the phis where it ends."""
        blocks, join, _ = self.divergent[branch]
        nodes = (
            branch.terminator,
            *(node for block in blocks for node in block.nodes),
            *(join.phis if join else ()),
        )
        return frozenset().union(*map(self.varies, nodes))

    def _seed(self, node: Node) -> None:
        if node.op == "special":
            self._add(node, THREAD_INDICES if node.name == "laneid" else frozenset({node.name}))
        elif node.has_effect and node.op not in ("store", *TERMINATORS) and not memory.is_barrier(node):
            self._add(node, self.coordinates)  # an atomic or a call is each thread's own
        is_escape = node.op in ("ptrtoint", "insertvalue") or (node.op == "store" and node.args[0].is_pointer)
        for pointer in node.args[: 1 if node.op == "store" else None] if is_escape else ():
            for array in filter(_is_private, memory.origins(pointer)):
                self._add_to_array(array, self.coordinates)

    def _spread(self) -> None:
        while self._pending:
            budget.spend()
            node = self._pending.pop()
            for user in self._users.get(node, ()):
                # A barrier's count or vote is the same for its whole block.
                self._add(
                    user,
                    self._varies[node] & BLOCK_INDICES if memory.is_barrier(user) else self._varies[node],
                )
            for array in self._arrays.get(node, ()):
                self._add_to_array(array, self._varies[node])

    def _diverge(self, branch: Block) -> None:
        """Threads that parted here bring different values to the join, and have written different things."""
        if branch not in self.divergent:
            self.divergent[branch] = self._region(branch)
        blocks, join, live_out = self.divergent[branch]
        for node in (*live_out, *(join.phis if join else ())):
            self._add(node, self._varies[branch.terminator])
        written = {array for block in blocks for node in block.nodes for array in self._arrays.get(node, ())}
        within = self.within(branch) if written else frozenset()
        for array in written:
            self._add_to_array(array, within)

    def _region(self, branch: Block) -> Region:
        flow, join = self.flow, self.flow.ipdom[branch]
        blocks, live_out = flow.reached_from(branch.successors, stop=join), list[Node]()
        for block in (block for block in blocks if join and flow.dominates(block, join)):
            later = set(flow.reached_from(filter(None, [join]), stop=block))
            live_out += (node for node in block.nodes if not later.isdisjoint(self._places_of_use(node)))
        return Region(blocks, join, live_out)

    def _places_of_use(self, node: Node) -> Iterable[Block | None]:
        for user in self._users.get(node, ()):
            if user.op == "phi":
                yield from (way for way, arg in zip(user.blocks, user.args, strict=True) if arg is node)
            else:
                yield self.flow.block_of.get(user)

    def _add_to_array(self, array: Node, coordinates: Coordinates) -> None:
        self._add(array, coordinates if array.op == "alloca" else coordinates & BLOCK_INDICES)

    def _add(self, node: Node, coordinates: Coordinates) -> None:
        if new := (coordinates & self.coordinates) - self._varies[node]:
            self._varies[node] |= new
            self._pending.append(node)


def is_shared(array: Node) -> bool:
    return array.op == "global" and types.address_space(array.type) == types.SHARED


def _is_private(origin: Node) -> bool:
    return origin.op == "alloca" or is_shared(origin)


def _private_arrays(node: Node) -> list[Node]:
    """The local and shared arrays that an instruction may write."""
    pointers = node.args[-1:] if node.op == "store" else node.args if node.has_effect else []
    return [
        each
        for pointer in pointers
        if pointer.is_pointer
        for each in memory.origins(pointer)
        if _is_private(each)
    ]
