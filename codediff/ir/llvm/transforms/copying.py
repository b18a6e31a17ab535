"""Writes blocks out again, starting from any of them, and for one thread or for several at once.

Every value that passes between blocks goes through a variable on the stack, and `mem2reg` then makes the phis.
"""

from collections.abc import Iterable, Sequence

from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import LEAVES, Block, Node

Copy = tuple[int, ...]  # which of several threads a value belongs to; () where there is one


def crossing_values(blocks: Iterable[Block]) -> set[Node]:
    """The values that are used outside their block, or by a phi."""
    home = {node: block for block in blocks for node in block.nodes}
    return {arg for node in home for arg in node.args if node.op == "phi" or home.get(arg) is not home[node]}


class Copier:
    """Copies each block that is asked for as a `target`, and all that it leads to."""

    def __init__(self, builder: Builder, crossing: set[Node]) -> None:
        self.builder, self.crossing = builder, crossing
        self.targets: dict[Block, Block] = {}
        self._pending: list[Block] = []
        self._variables: dict[tuple[Node, Copy, bool], Node] = {}
        self._at_hand: dict[tuple[Node, Copy], Node] = {}  # in the block that is being written

    def copies(self, node: Node) -> Sequence[Copy]:
        """The copies for which the value is worked out."""
        return [()]

    def projected(self, copy: Copy, node: Node) -> Copy:
        """The one of those whose value this copy shares."""
        return ()

    def variable(self, node: Node, copy: Copy = (), is_incoming: bool = False) -> Node:
        """Where a value is kept. A phi has a second variable, for the value that it is about to take."""
        if (key := (node, copy, is_incoming)) not in self._variables:
            self._variables[key] = self.builder.variable(node.type)
        return self._variables[key]

    def value(self, node: Node, copy: Copy = ()) -> Node:
        copy = self.projected(copy, node)
        if node.op in LEAVES and (node, copy, False) not in self._variables:
            return node
        if (node, copy) not in self._at_hand:
            self._at_hand[node, copy] = self.builder.load(self.variable(node, copy))
        return self._at_hand[node, copy]

    def target(self, block: Block) -> Block:
        """The block that stands for this one, which `write_targets` will fill."""
        if block not in self.targets:
            self.targets[block] = self.builder.function.new_block()
            self._pending.append(block)
        return self.targets[block]

    def enter_at_end(self, block: Block) -> None:
        """Goes on from the builder's position as the block's terminator does. The variables must hold what is live."""
        self._at_hand = {}
        self._leave(block)

    def write_targets(self) -> None:
        while self._pending:
            block = self._pending.pop()
            self.builder.block, self._at_hand = self.targets[block], {}
            for node in block.nodes[:-1]:
                self.builder.place = node.place
                for copy in self.copies(node):
                    self._at_hand[node, copy] = made = self.write(node, copy)
                    if node in self.crossing:
                        self.builder.store(made, self.variable(node, copy))
            self._leave(block)

    def write(self, node: Node, copy: Copy) -> Node:
        if node.op == "phi":
            return self.builder.load(self.variable(node, copy, True))
        made = node.clone()
        made.args = [self.value(arg, copy) for arg in node.args]
        made.blocks = [self.target(successor) for successor in node.blocks]
        if node.op == "alloca":
            self.builder.function.blocks[0].nodes.insert(0, made)
            return made
        return self.builder.insert(made)

    def write_terminator(self, block: Block) -> None:
        self.write(block.terminator, self.copies(block.terminator)[0])

    def _leave(self, block: Block) -> None:
        self.builder.place = block.terminator.place
        for phi in (phi for successor in block.successors for phi in successor.phis):
            for copy in self.copies(phi):
                self.builder.store(self.value(phi.incoming(block), copy), self.variable(phi, copy, True))
        self.write_terminator(block)
