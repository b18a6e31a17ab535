"""Control-flow graphs of any language: reverse postorder, dominators, post-dominators and the loop tree."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

B = TypeVar("B", bound=Hashable)  # a basic block


@dataclass(eq=False, repr=False)
class Loop(Generic[B]):
    """A natural loop. A cycle with two ways in is none."""

    cfg: "Cfg[B]"
    header: B  # dominates the rest
    latches: list[B]  # the blocks that jump back to the header
    own: list[B] = field(default_factory=list)  # its blocks that are in no inner loop
    inner: list["Loop[B]"] = field(default_factory=list)
    parent: "Loop[B] | None" = None
    depth: int = 1

    @functools.cached_property
    def blocks(self) -> frozenset[B]:
        """The loop's own blocks and those of its inner loops."""
        loops = [self]
        for loop in loops:
            loops += loop.inner
        return frozenset(block for loop in loops for block in loop.own)

    @functools.cached_property
    def order(self) -> list[B]:
        """The `blocks` in reverse postorder."""
        return sorted(self.blocks, key=self.cfg.rank.__getitem__)

    @functools.cached_property
    def entries(self) -> list[B]:
        """The blocks outside the loop that jump to its header."""
        return [block for block in self.cfg.predecessors[self.header] if block not in self.latches]


class Cfg(Generic[B]):
    """The blocks that the entry reaches, with the edges that they had when this was made."""

    def __init__(self, entry: B, successors: Callable[[B], Iterable[B]]) -> None:
        self.successors = {entry: list(successors(entry))}
        self.order: list[B] = []  # reverse postorder: a block comes after all that dominate it
        path = [(entry, iter(self.successors[entry]))]
        while path:
            for block in path[-1][1]:
                if block not in self.successors:
                    self.successors[block] = list(successors(block))
                    path.append((block, iter(self.successors[block])))
                    break
            else:
                self.order.append(path.pop()[0])
        self.order.reverse()
        self.rank = {block: rank for rank, block in enumerate(self.order)}
        self.predecessors: dict[B, list[B]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in self.successors[block]:
                self.predecessors[successor].append(block)

    @functools.cached_property
    def idom(self) -> dict[B, B]:
        """The immediate dominator of each block but the entry, found as Cooper, Harvey and Kennedy do."""
        edges = [[self.rank[each] for each in reversed(self.predecessors[block])] for block in self.order]
        nearest, has_changed = [0] + [-1] * (len(edges) - 1), True
        while has_changed:
            has_changed = False
            for rank in range(1, len(edges)):
                common, *others = (each for each in edges[rank] if nearest[each] >= 0)
                for other in others:
                    while common != other:
                        common, other = nearest[max(common, other)], min(common, other)
                if nearest[rank] != common:
                    nearest[rank], has_changed = common, True
        return {block: self.order[above] for block, above in zip(self.order[1:], nearest[1:], strict=True)}

    @functools.cached_property
    def subtree(self) -> dict[B, range]:
        """The preorder numbers in the dominator tree of each block, which has the first, and all that it dominates."""
        sizes = dict.fromkeys(self.order, 1)
        for block in reversed(self.idom):
            sizes[self.idom[block]] += sizes[block]
        found, free = {self.order[0]: range(len(sizes))}, {self.order[0]: 1}
        for block, above in self.idom.items():
            found[block] = own = range(free[above], free[above] + sizes[block])
            free[above], free[block] = own.stop, own.start + 1
        return found

    def dominates(self, upper: B, lower: B) -> bool:
        """Whether `lower` is reached, and only through `upper`. A block dominates itself."""
        subtree = self.subtree
        return upper in subtree and lower in subtree and subtree[lower].start in subtree[upper]

    @functools.cached_property
    def frontier(self) -> dict[B, list[B]]:
        """Each block's dominance frontier: the blocks where its definitions first meet others."""
        found: dict[B, list[B]] = {block: [] for block in self.order}
        for block, above in self.idom.items():
            for runner in self.predecessors[block]:
                while runner is not above and found[runner][-1:] != [block]:
                    found[runner].append(block)
                    runner = self.idom[runner]
        return found

    @functools.cached_property
    def ipdom(self) -> dict[B, B | None]:
        """Each block's immediate post-dominator, where all paths from it meet again; None if they never do."""
        exits = [block for block in self.order if not self.successors[block]]
        backward = Cfg[B | None](None, lambda block: exits if block is None else self.predecessors[block])
        return {block: backward.idom.get(block) for block in self.order}

    def reached_from(self, starts: Iterable[B], stop: B | None = None) -> list[B]:
        """The starts and all that they reach without entering `stop`, in reverse postorder."""
        seen, pending = set[B](), list(starts)
        while pending:
            if (block := pending.pop()) is not stop and block not in seen:
                seen.add(block)
                pending += self.successors[block]
        return sorted(seen, key=self.rank.__getitem__)

    @functools.cached_property
    def loops(self) -> list[Loop[B]]:
        """All loops, each before those inside it."""
        return [loop for block in self.order if (loop := self.loop_of.get(block)) and loop.header is block]

    @functools.cached_property
    def loop_of(self) -> dict[B, Loop[B]]:
        """The innermost loop of each block that is in one."""
        found: dict[B, Loop[B]] = {}
        for loop in reversed(list(self._find_loops(found))):
            loop.depth = loop.parent.depth + 1 if loop.parent else 1
        return found

    def _find_loops(self, loop_of: dict[B, Loop[B]]) -> Iterator[Loop[B]]:
        """Inner loops come first, so that an outer one can step over each as a whole."""
        for header in reversed(self.order):
            if not (latches := [each for each in self.predecessors[header] if self.dominates(header, each)]):
                continue
            loop_of[header] = loop = Loop(self, header, latches, [header])
            pending = list(latches)
            while pending:
                outermost = loop_of.get(block := pending.pop())
                while outermost and outermost.parent:
                    outermost = outermost.parent
                if outermost is None:
                    loop_of[block] = loop
                    loop.own.append(block)
                    pending += self.predecessors[block]
                elif outermost is not loop:
                    outermost.parent = loop
                    loop.inner.append(outermost)
                    pending += self.predecessors[outermost.header]
            yield loop
