"""Pairs the lines of two documents by the values that they compute.

A wrong pairing can only cost extra rows: `diff` checks every pair before it calls it unchanged.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from codediff.diff.value_graph import PARTS, Graph
from codediff.model.code import Line
from codediff.support.alignment import common_subsequence, longest_increasing

NONE = -1
_MAX_FAN_OUT = 64  # a value with more users than this says little about any one of them


@dataclass
class Side:
    lines: Sequence[Line]
    graph: Graph

    def __post_init__(self) -> None:
        self.keys = [flow.key for flow in self.graph.flows]
        self.partner = [NONE] * len(self.keys)
        # The line that made each operand, where just one can have.
        self.makers = [
            [found[0] // PARTS if len(found) == 1 and found[0] >= 0 else NONE for found in row]
            for row in self.graph.inputs
        ]
        self.users: list[list[int]] = [[] for _ in self.keys]
        for index, row in enumerate(self.graph.inputs):
            for found in row:
                for value in found:
                    if value >= 0:
                        self.users[value // PARTS].append(index)

    def sources(self, index: int) -> list[int]:
        """The lines that may have made its operands."""
        return [value // PARTS for found in self.graph.inputs[index] for value in found if value >= 0]

    def free(self) -> list[int]:
        return [i for i, partner in enumerate(self.partner) if partner == NONE and self.lines[i].instruction]

    def ancestry(self) -> list[int]:
        """A hash of each instruction with all that feeds it."""
        hashes = list(map(hash, self.keys))
        for index, row in enumerate(self.graph.inputs):
            if row:
                fed = [sum([hashes[v // PARTS] + v % PARTS for v in found if v >= 0]) for found in row]
                hashes[index] = hash((hashes[index], *fed))
        return hashes

    def progeny(self) -> list[int]:
        """A hash of each instruction with all that it feeds."""
        hashes = list(map(hash, self.keys))
        for index in reversed(range(len(hashes))):
            hashes[index] = hash((hashes[index], sum([hashes[user] for user in self.users[index]])))
        return hashes


class Matcher:
    def __init__(self, left: Side, right: Side) -> None:
        self.left, self.right = left, right

    def match(self) -> None:
        """Pairs the two sides' instructions, from the surest evidence to the weakest."""
        self._match_unique(Side.ancestry)
        self._match_unique(Side.progeny)
        self._match_unique(lambda side: side.keys)
        self._match_in_gaps(lambda side, i: side.keys[i])
        self._match_leftovers(same_key=True)
        self._match_leftovers(same_key=False)
        self._match_in_gaps(lambda side, i: _family(side.lines[i]))
        self._match_in_gaps(lambda side, i: side.lines[i].role)

    def _pair(self, i: int, j: int) -> None:
        self.left.partner[i], self.right.partner[j] = j, i

    def _match_unique(self, signatures: Callable[[Side], Sequence[Hashable]]) -> None:
        free_left, free_right = self.left.free(), self.right.free()
        if not free_left or not free_right:
            return
        ours, theirs = _unique(signatures(self.left), free_left), _unique(signatures(self.right), free_right)
        pairs = [(i, theirs[key]) for key, i in ours.items() if i != NONE and theirs.get(key, NONE) != NONE]
        for i, j in pairs:
            self._pair(i, j)
        self._spread(pairs)

    def _spread(self, pending: list[tuple[int, int]]) -> None:
        """Extends each pair to what made its operands, and to what uses its results."""
        left, right = self.left, self.right
        for i, j in pending:  # it grows as pairs are found
            if left.keys[i] == right.keys[j]:
                for ours, theirs in zip(left.makers[i], right.makers[j], strict=False):
                    free = NONE not in (ours, theirs) and left.partner[ours] == NONE == right.partner[theirs]
                    if free and left.keys[ours] == right.keys[theirs]:
                        self._pair(ours, theirs)
                        pending.append((ours, theirs))
            our_users = [user for user in left.users[i] if left.partner[user] == NONE]
            if our_users and len(our_users) <= _MAX_FAN_OUT:
                their_users = [user for user in right.users[j] if right.partner[user] == NONE]
                for pair in self._same_operands(our_users, their_users):
                    self._pair(*pair)
                    pending.append(pair)

    def _same_operands(self, ours: list[int], theirs: list[int]) -> Iterable[tuple[int, int]]:
        """Pairs with one key whose operands come from paired lines, as far as those are known."""
        left, right = self.left, self.right
        groups: dict[Hashable, tuple[list[int], list[int]]] = {}
        for i in dict.fromkeys(ours):
            known = [left.partner[m] if m != NONE else NONE for m in left.makers[i]]
            groups.setdefault((left.keys[i], *known), ([], []))[0].append(i)
        for j in dict.fromkeys(theirs):
            known = [m if m != NONE and right.partner[m] != NONE else NONE for m in right.makers[j]]
            groups.setdefault((right.keys[j], *known), ([], []))[1].append(j)
        return [(a[0], b[0]) for a, b in groups.values() if len(a) == 1 == len(b)]

    def _match_in_gaps(self, signature: Callable[[Side, int], Hashable]) -> None:
        """Align what is left between the pairs that are in order."""
        left, right = self.left, self.right
        i0 = j0 = 0
        for i1, j1 in [*in_order(left.partner), (len(left.keys), len(right.keys))]:
            if i1 > i0 and j1 > j0:
                ours = [i for i in range(i0, i1) if left.partner[i] == NONE]
                theirs = [j for j in range(j0, j1) if right.partner[j] == NONE]
                for a, b in common_subsequence(
                    [signature(left, i) for i in ours], [signature(right, j) for j in theirs]
                ):
                    if left.partner[ours[a]] == NONE == right.partner[theirs[b]]:
                        self._pair(ours[a], theirs[b])
                        self._spread([(ours[a], theirs[b])])
            i0, j0 = i1 + 1, j1 + 1

    def _match_leftovers(self, same_key: bool) -> None:
        """Instructions on equal operands, wherever they stand, in their order.

        With another key, they are mostly one operation with another constant or modifier.
        """
        left, right = self.left, self.right
        waiting: dict[Hashable, list[int]] = {}
        for j in reversed(right.free()):
            if same_key or max(right.makers[j], default=NONE) != NONE:
                waiting.setdefault((same_key and right.keys[j], *right.makers[j]), []).append(j)
        for i in left.free():
            makers = (left.partner[maker] if maker != NONE else NONE for maker in left.makers[i])
            candidates = waiting.get((same_key and left.keys[i], *makers), [])
            while candidates and left.partner[i] == NONE:
                if right.partner[j := candidates.pop()] == NONE:
                    self._pair(i, j)
                    self._spread([(i, j)])


def in_order(partner: Sequence[int]) -> list[tuple[int, int]]:
    """The most pairs that can share rows."""
    pairs = [(i, j) for i, j in enumerate(partner) if j != NONE]
    return [pairs[position] for position in longest_increasing([j for _, j in pairs])]


def _unique(signatures: Sequence[Hashable], indices: list[int]) -> dict[Hashable, int]:
    found: dict[Hashable, int] = {}
    for index in indices:
        found[signatures[index]] = NONE if signatures[index] in found else index
    return found


def _family(line: Line) -> Hashable:
    return line.instruction.opcode if line.instruction else tuple(line.text.split()[:1])
