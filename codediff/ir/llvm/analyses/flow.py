"""Control flow: the order of blocks, dominators, loops, and the conditions known in each block."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from codediff.ir.llvm.core.graph import Block, Function, Node

Condition = tuple[Node, bool]


@dataclass(frozen=True, eq=False)
class Loop:
    header: Block
    blocks: tuple[Block, ...]  # in order, with those of the loops inside
    latches: tuple[Block, ...]  # which jump back to the header
    entries: tuple[Block, ...]  # which enter it

    def nodes(self) -> Iterator[Node]:
        return (node for block in self.blocks for node in block.nodes)

    @property
    def size(self) -> int:
        return sum(len(block.nodes) for block in self.blocks)

    def step_of(self, phi: Node) -> tuple[Node, Node] | None:
        """The first value of a header's phi, and the next, if it has just one of each."""
        first = {arg for arg, source in zip(phi.args, phi.blocks, strict=True) if source in self.entries}
        later = {arg for arg, source in zip(phi.args, phi.blocks, strict=True) if source in self.latches}
        return (first.pop(), later.pop()) if len(first) == len(later) == 1 else None


class Flow:
    """It puts the function's blocks in reverse postorder, and drops those that nothing reaches."""

    def __init__(self, function: Function) -> None:
        order = _reverse_postorder(function.blocks[0])
        self.rank = {block: rank for rank, block in enumerate(order)}
        for block in function.blocks:
            for target in block.end.blocks if block not in self.rank else ():
                if target in self.rank:
                    target.drop_edge_from(block)
        function.blocks, self.blocks = list(order), order
        self.sources: dict[Block, list[Block]] = {block: [] for block in order}
        for block in order:
            for target in block.end.blocks:
                self.sources[target].append(block)
        self._conditions: dict[Block, tuple[Condition, ...]] = {}

    @functools.cached_property
    def dominator(self) -> dict[Block, Block]:
        """Each block's nearest; the entry has itself."""
        above, changed = {self.blocks[0]: self.blocks[0]}, True
        while changed:
            changed = False
            for block in self.blocks[1:]:
                common, *others = (source for source in self.sources[block] if source in above)
                for other in others:
                    while common is not other:
                        if self.rank[common] > self.rank[other]:
                            common = above[common]
                        else:
                            other = above[other]
                changed |= above.get(block) is not common
                above[block] = common
        return above

    def dominates(self, upper: Block, lower: Block) -> bool:
        while self.rank[lower] > self.rank[upper]:
            lower = self.dominator[lower]
        return lower is upper

    @functools.cached_property
    def frontier(self) -> dict[Block, set[Block]]:
        """Where a block's definitions meet others."""
        found: dict[Block, set[Block]] = {block: set() for block in self.blocks}
        for block, sources in self.sources.items():
            for source in sources if len(sources) > 1 else ():
                while source is not self.dominator[block]:
                    found[source].add(block)
                    source = self.dominator[source]
        return found

    @functools.cached_property
    def block_of(self) -> dict[Node, Block]:
        return {node: block for block in self.blocks for node in block.nodes}

    @functools.cached_property
    def loops(self) -> list[Loop]:
        """A loop comes before those inside it."""
        found = []
        for header, sources in self.sources.items():
            if latches := [source for source in sources if self.dominates(header, source)]:
                inside, waiting = {header}, list(latches)
                while waiting:
                    if (block := waiting.pop()) not in inside:
                        inside.add(block)
                        waiting += self.sources[block]
                blocks = tuple(sorted(inside, key=self.rank.__getitem__))
                entries = tuple(source for source in sources if source not in inside)
                found.append(Loop(header, blocks, tuple(latches), entries))
        return found

    def conditions(self, block: Block, target: Block | None = None) -> tuple[Condition, ...]:
        """What the branches on the way say in the block, or on its edge to `target`."""
        if not self._conditions:
            self._conditions[self.blocks[0]] = ()
            for later in self.blocks[1:]:
                above = self.dominator[later]
                ways = [source for source in self.sources[later] if not self.dominates(later, source)]
                self._conditions[later] = self.conditions(above, later if ways == [above] else None)
        if target is None or not block.end.args:
            return self._conditions[block]
        return (*self._conditions[block], *implied(block.end.args[0], target is block.end.blocks[0]))


def implied(condition: Node, truth: bool) -> Iterator[Condition]:
    yield condition, truth
    if condition.op == ("and" if truth else "or"):
        for part in condition.args:
            yield from implied(part, truth)
    elif condition.op == "xor" and condition.args[1].equals(-1):
        yield from implied(condition.args[0], not truth)


def _reverse_postorder(entry: Block) -> list[Block]:
    done, seen, stack = [], {entry}, [(entry, reversed(entry.end.blocks))]
    while stack:
        target = next((block for block in stack[-1][1] if block not in seen), None)
        if target is None:
            done.append(stack.pop()[0])
        else:
            seen.add(target)
            stack.append((target, reversed(target.end.blocks)))
    return done[::-1]
