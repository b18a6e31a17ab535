"""Which moves change what the code does, though every instruction still reads the same values."""

import bisect
import functools
from collections.abc import Iterator, Set

from codediff.diff.matching import NONE, Side
from codediff.ir.ptx.flow import Loop

_MAX_CROSSINGS = 512  # a line that passes more than this is called changed, unexamined
_OTHER_ORDER = "It changed places with a barrier, a branch or an access that may overlap."
_PINNED = "It changed places with an instruction whose place matters, or may."


def misplaced(left: Side, right: Side, displaced: Set[int]) -> dict[int, str]:
    """The left lines whose new place matters, each with the reason. `displaced` are those out of order."""
    if not displaced:
        return {}
    return {
        **dict.fromkeys(_past_a_pinned_line(left, displaced), _PINNED),
        **dict.fromkeys(_past_a_conflict(left, right, displaced), _OTHER_ORDER),
    }


def _past_a_pinned_line(side: Side, displaced: Set[int]) -> Iterator[int]:
    pinned = [i for i, flow in enumerate(side.graph.flows) if flow.effect == "pinned"]
    yield from displaced & set(pinned)
    ours = [i for i in pinned if side.partner[i] != NONE and i not in displaced]
    theirs = [side.partner[i] for i in ours]
    yield from (i for i in displaced if bisect.bisect(ours, i) != bisect.bisect(theirs, side.partner[i]))


def _past_a_conflict(left: Side, right: Side, displaced: Set[int]) -> Iterator[int]:
    """Accesses, barriers and branches that passed one that they must not pass."""
    rules = _Rules(left)
    earlier: list[int] = []  # the partners of those seen so far, sorted
    for i, effect in enumerate(rules.effects):
        if effect and left.partner[i] != NONE:
            position = bisect.bisect(earlier, left.partner[i])
            if len(earlier) - position > _MAX_CROSSINGS and i in displaced:
                yield i
            for j in earlier[position : position + _MAX_CROSSINGS]:
                if rules.conflict(i, other := right.partner[j]):
                    yield i if i in displaced else other
            earlier.insert(position, left.partner[i])


class _Rules:
    def __init__(self, side: Side) -> None:
        self._side, self._flows = side, side.graph.flows
        self._known_changers: dict[Loop, list[int]] = {}
        self.effects = [flow.effect for flow in self._flows]
        for index, flow in enumerate(self._flows):
            if flow.is_late:  # what feeds it or uses its results must stay on its side of the fences
                for neighbour in (*side.users[index], *side.sources(index)):
                    self.effects[neighbour] = self.effects[neighbour] or "warp"

    def conflict(self, i: int, k: int) -> bool:
        effects = {self.effects[i], self.effects[k]}
        if effects == {"load", "control"}:
            return not self._may_leave_loop(*((i, k) if self.effects[i] == "load" else (k, i)))
        if effects & {"control", "pinned"}:
            return True
        if "fence" in effects:
            fence, other = (i, k) if self.effects[i] == "fence" else (k, i)
            return not self._ignores_fence(other, fence)
        return "warp" not in effects and "store" in effects and self._may_overlap(i, k)

    def _ignores_fence(self, index: int, fence: int) -> bool:
        """No other thread sees the stack, and none writes what is read-only. A callee may use the stack."""
        access, barrier = self._flows[index].access, self._flows[fence]
        if self.effects[index] == "fence" or access is None:
            return False
        is_private = access.space == "local" and not barrier.calls and not barrier.access
        return is_private or access.space == "read-only"

    def _may_overlap(self, i: int, k: int) -> bool:
        a, b = self._flows[i].access, self._flows[k].access
        if a is None or b is None:
            return True
        if a.space == "param" == b.space and a.variable and b.variable and a.variable != b.variable:
            return False
        if a.space != b.space:
            return "generic" in (a.space, b.space) and "read-only" not in (a.space, b.space)
        if a.base is None or b.base is None or a.variable != b.variable:
            return True
        values = self._side.graph.values
        same_base = [values[i][n] for n in a.base] == [values[k][n] for n in b.base]
        return not same_base or (a.offset < b.offset + b.size and b.offset < a.offset + a.size)

    def _may_leave_loop(self, load: int, control: int) -> bool:
        """A load may pass the start or the end of a loop that cannot change what it reads.

        Past any other branch it would run where it did not, perhaps out of bounds.
        """
        loop = self._loop_ends.get(control)
        if loop is None:
            return False
        changers = self._changers(loop)
        return len(changers) <= _MAX_CROSSINGS and not any(self.conflict(load, other) for other in changers)

    @functools.cached_property
    def _loop_ends(self) -> dict[int, Loop]:
        """Each loop by its label, and by the branches that go back there."""
        spans = self._side.graph.blocks
        loops = {block.loop for block in spans if block.loop}
        ends = {spans[loop.header].start: loop for loop in loops if loop.header in spans}
        return ends | {
            spans[latch][-1]: loop
            for loop in loops
            for latch in loop.latches
            if spans.get(latch)
            and latch.taken is loop.header
            and spans[latch].start >= spans[loop.header].start
        }

    def _changers(self, loop: Loop) -> list[int]:
        if loop not in self._known_changers:
            lines = (index for block in loop.blocks for index in self._side.graph.blocks.get(block, ()))
            self._known_changers[loop] = [i for i in lines if self.effects[i] in ("store", "fence", "pinned")]
        return self._known_changers[loop]
