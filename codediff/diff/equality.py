"""Whether a read on the left and a read on the right take the same value, given the pairing of lines."""

from codediff.diff.matching import NONE, Side
from codediff.diff.value_graph import PARTS, Merge, Value, origins

_Pair = tuple[Value, Value]
_Channel = tuple[str, str | None, str]  # "argument" or "result", a function, and a register


class Equality:
    """Two values are the same if paired lines made them, or if they merge the same values at paired lines.

    A copy that only one side has is seen through.
    """

    def __init__(self, left: Side, right: Side) -> None:
        self.left, self.right = left, right
        self.doubtful_copies: tuple[set[int], set[int]] = set(), set()  # on each side
        self._verdicts: dict[_Pair, bool] = {}
        # Which of a function's registers stand for which on the right is settled by their first use.
        self._channels: dict[_Channel, _Channel] = {}
        self._taken: set[_Channel] = set()
        pairs = ((i, j) for i, j in enumerate(left.partner) if j != NONE and left.lines[i].instruction)
        self._keeps_names = all(left.graph.flows[i].writes == right.graph.flows[j].writes for i, j in pairs)
        self._callees = set(left.graph.callees.values())

    def same(self, ours: Value, theirs: Value) -> bool:
        if isinstance(ours, int) and ours >= 0:  # nearly every read
            line, part = divmod(ours, PARTS)
            partner = self.left.partner[line]
            if partner != NONE and partner * PARTS + part == theirs and line not in self.left.graph.callees:
                return True
        first = _uncopied(self.left, ours), _uncopied(self.right, theirs)
        if first not in self._verdicts:
            self._walk(first)
        return self._verdicts[first]

    def wrongly_passed(self) -> dict[int, list[tuple[str, str]]]:
        """For calls and returns on the left, the registers that pass another value. Ask it after all reads."""
        left, right = self.left, self.right
        waiting = [
            (i, name, ("argument", left.graph.callees[i], name))
            if i in left.graph.callees
            else (i, name, ("result", left.lines[i].function, name))
            for i, passed in left.graph.passed.items()
            if left.partner[i] in right.graph.passed
            for name in passed
        ]
        wrong: dict[int, list[tuple[str, str]]] = {}
        # A register that is only passed on gets its partner when the one that it is passed to is compared.
        while ready := [each for each in waiting if each[2] in self._channels]:
            waiting = [each for each in waiting if each[2] not in self._channels]
            for i, name, channel in ready:
                their_name, theirs = self._channels[channel][2], right.graph.passed[left.partner[i]]
                if their_name not in theirs or not self.same(left.graph.passed[i][name], theirs[their_name]):
                    wrong.setdefault(i, []).append((name, their_name))
        return wrong

    def _walk(self, first: _Pair) -> None:
        """Merges in loops lead back to themselves, so each pair counts as the same until a part of it is not."""
        verdicts, wholes = self._verdicts, dict[_Pair, list[_Pair]]()
        verdicts[first], pending, unequal = True, [first], []
        for pair in pending:
            parts = self._parts(*pair, is_merged=pair is not first)
            for part in parts if isinstance(parts, list) else ():
                wholes.setdefault(part, []).append(pair)
                if part not in verdicts:
                    verdicts[part] = True
                    pending.append(part)
                elif not verdicts[part]:
                    unequal.append(part)
            if parts is False:
                unequal.append(pair)
        for pair in unequal:
            verdicts[pair] = False
            unequal += wholes.pop(pair, ())
        for pair in pending:  # what is not known to be defined may be anything, but only in a merge
            if all(isinstance(value, int) and value < 0 for value in pair) and pair is not first:
                del verdicts[pair]

    def _parts(self, ours: Value, theirs: Value, is_merged: bool) -> bool | list[_Pair]:
        left, right = self.left, self.right
        if isinstance(ours, int) and isinstance(theirs, int):
            return self._same_number(ours, theirs, is_merged)
        if isinstance(ours, int) or isinstance(theirs, int) or len(ours.choices) != len(theirs.choices):
            return self._same_origins(ours, theirs)
        if left.partner[ours.line] != theirs.line and not (ours.is_either and theirs.is_either):
            return self._same_origins(ours, theirs)
        return [
            (_uncopied(left, a), _uncopied(right, b))
            for a, b in zip(ours.choices, theirs.choices, strict=True)
        ]

    def _same_origins(self, ours: Value, theirs: Value) -> bool:
        """For values that merge in other ways. That is let pass only where some other row shows why."""
        (our_origins, our_copies), (their_origins, their_copies) = (
            _behind(self.left, ours),
            _behind(self.right, theirs),
        )
        partner = self.left.partner
        translated = {partner[v // PARTS] * PARTS + v % PARTS if v >= 0 else -1 for v in our_origins}
        if translated != {max(v, -1) for v in their_origins}:
            return False
        self.doubtful_copies[0].update(our_copies)
        self.doubtful_copies[1].update(their_copies)
        merges = [(side, v) for side, v in ((self.left, ours), (self.right, theirs)) if isinstance(v, Merge)]
        is_new_place = any(side.partner[merge.line] == NONE for side, merge in merges)
        is_new_way_in = len(merges) == 2 and partner[merges[0][1].line] == merges[1][1].line
        return bool(our_copies or their_copies) or is_new_place or is_new_way_in

    def _same_number(self, ours: int, theirs: int, is_merged: bool) -> bool:
        left, right = self.left.graph, self.right.graph
        if ours < 0 or theirs < 0:
            if ours >= 0 or theirs >= 0:
                return False
            (function, name), (their_function, their_name) = (
                left.unwritten[-ours - 1],
                right.unwritten[-theirs - 1],
            )
            if function in left.exported or self._keeps_names:
                if name != their_name:
                    return False
            elif is_merged and function not in self._callees:
                return True
            return self._joins(("argument", function, name), ("argument", their_function, their_name))
        (i, part), (j, their_part) = divmod(ours, PARTS), divmod(theirs, PARTS)
        if self.left.partner[i] != j:
            return False
        if i in left.callees and j in right.callees:
            name, their_name = left.flows[i].writes[part], right.flows[j].writes[their_part]
            return self._joins(("result", left.callees[i], name), ("result", right.callees[j], their_name))
        return part == their_part

    def _joins(self, ours: _Channel, theirs: _Channel) -> bool:
        if ours not in self._channels and theirs not in self._taken:
            self._channels[ours] = theirs
            self._taken.add(theirs)
        return self._channels.get(ours) == theirs


def _is_lone_copy(side: Side, value: int) -> bool:
    return value >= 0 and side.graph.flows[value // PARTS].copies and side.partner[value // PARTS] == NONE


def _uncopied(side: Side, value: Value) -> Value:
    seen = set()
    while isinstance(value, int) and _is_lone_copy(side, value) and value not in seen:
        seen.add(value)
        value = side.graph.values[value // PARTS][0]
    return value


def _behind(side: Side, value: Value) -> tuple[set[int], set[int]]:
    """The values that it may be, and the lines of the lone copies on the way."""
    found, copies, pending = set(), set(), list(origins(value))
    for each in pending:
        if not _is_lone_copy(side, each):
            found.add(each)
        elif each // PARTS not in copies:
            copies.add(each // PARTS)
            pending += side.graph.inputs[each // PARTS][0]
    return found, copies
