"""Static single assignment form for any language: which definition of a variable reaches each block."""

import bisect
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from codediff.ir.cfg import B, Cfg

V = TypeVar("V")  # a value


class Variable(Generic[B, V]):
    """A variable's phis belong at the iterated dominance frontier of its definitions, as Cytron and others show.

    Each is made only when it is first read, by `new_phi`. The caller then gives it, for each predecessor, what
    `on_exit` returns. `definitions` holds the last value that each block assigns.
    """

    def __init__(
        self, cfg: Cfg[B], definitions: Mapping[B, V], new_phi: Callable[[B], V], undefined: Callable[[], V]
    ) -> None:
        self._cfg, self._definitions, self._new_phi, self._undefined = cfg, definitions, new_phi, undefined
        self._phis: dict[B, V | None] = {}
        # From each of these preorder numbers of the dominator tree on, the nearest definition or phi is in that block.
        self._starts: list[int] = []
        self._nearest: list[B | None] = []

    def on_exit(self, block: B) -> V:
        return self._definitions[block] if block in self._definitions else self.on_entry(block)

    def on_entry(self, block: B) -> V:
        if len(self._definitions) == 1:  # most variables, which need no search
            ((only, value),) = self._definitions.items()
            if only is not block and self._cfg.dominates(only, block):
                return value
        if not self._starts:
            self._place_phis()
        if block in self._phis:
            if (phi := self._phis[block]) is None:
                phi = self._phis[block] = self._new_phi(block)
            return phi
        if (above := self._cfg.idom.get(block)) is not None:
            above = self._nearest[bisect.bisect(self._starts, self._cfg.subtree[above].start) - 1]
        return self._undefined() if above is None else self.on_exit(above)

    def _place_phis(self) -> None:
        sites, subtree = list(self._definitions), self._cfg.subtree
        for block in sites:
            joins = [join for join in self._cfg.frontier[block] if join not in self._phis]
            self._phis |= dict.fromkeys(joins)
            sites += joins
        ends = [(subtree[block].start, True, block) for block in set(sites)]
        ends += [(subtree[block].stop, False, block) for block in set(sites)]
        self._starts, self._nearest = [0], [None]
        inside: list[B | None] = [None]
        for number, is_start, block in sorted(ends, key=lambda end: end[:2]):
            if is_start:
                inside.append(block)
            else:
                inside.pop()
            self._starts.append(number)
            self._nearest.append(inside[-1])
