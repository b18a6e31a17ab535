"""A function's control-flow graph, with the branch conditions that are known in each block."""

import functools
from collections.abc import Iterator

from codediff.ir.cfg import Cfg
from codediff.ir.llvm.core.graph import Block, Function, Node
from codediff.ir.llvm.core.patterns import match
from codediff.support import budget

Condition = tuple[Node, bool]


class ControlFlow(Cfg[Block]):
    def __init__(self, function: Function) -> None:
        super().__init__(
            function.blocks[0], lambda block: block.successors[::-1]
        )  # the true side comes first
        budget.spend(len(function.blocks))
        self._conditions: dict[Block, tuple[Condition, ...]] = {}

    @functools.cached_property
    def block_of(self) -> dict[Node, Block]:
        return {node: block for block in self.order for node in block.nodes}

    def conditions(self, block: Block, target: Block | None = None) -> tuple[Condition, ...]:
        """What the branches on the way say in the block, or on its edge to `target`."""
        if not self._conditions:
            self._conditions[self.order[0]] = ()
            for later, above in self.idom.items():
                ways = [way for way in self.predecessors[later] if not self.dominates(later, way)]
                self._conditions[later] = self.conditions(above, later if ways == [above] else None)
        if target is None or block.condition is None:
            return self._conditions[block]
        return (*self._conditions[block], *implied(block.condition, target is block.successors[0]))


def implied(condition: Node, truth: bool) -> Iterator[Condition]:
    """The condition, and those of its parts that are known if it is."""
    yield condition, truth
    if condition.op == ("and" if truth else "or"):
        for part in condition.args:
            yield from implied(part, truth)
    elif negation := match(condition, ("xor", "opposite", -1)):
        yield from implied(negation["opposite"], not truth)
