"""What is sure about a function's integers: an interval for each, and inequalities between them.

Values are read as signed. Numba marks its arithmetic as never overflowing, but hashes and generators overflow
on purpose, so that mark is never trusted: a result that may not fit its type has the type's whole range.
"""

from collections import defaultdict
from collections.abc import Iterator

from codediff.ir import intervals
from codediff.ir.affine import Affine
from codediff.ir.intervals import Interval, whole_range
from codediff.ir.llvm.analyses import instruction_ranges
from codediff.ir.llvm.analyses.branch_conditions import Facts, facts_of, unextended
from codediff.ir.llvm.analyses.control_flow import ControlFlow, implied
from codediff.ir.llvm.analyses.loops import recurrence
from codediff.ir.llvm.core.graph import Block, Function, Node, const
from codediff.support import budget

_FREE_CHANGES = 2  # of a phi, before its range jumps to the next threshold
_FACTS_CHAINED = 3
_MOST_TRIPS = 2**48  # a thread needs more than a week for so many
_SMALL_STEP = 2**12


class Ranges:
    def __init__(self, function: Function) -> None:
        self.flow, self._limits = ControlFlow(function), function.limits
        self._known: dict[Node, Interval] = {}
        self._facts: dict[tuple[Block, Block | None], Facts] = {}
        self._operands: dict[Node, list[tuple[Node, Facts]]] = {}
        self._forms: dict[Node, Affine[Node]] = {}
        self.exact: set[Node] = set()  # operations whose true result always fits their type
        self._nodes = [(node, block) for block in self.flow.order for node in block.nodes if node.bits > 1]
        self._is_settled = False
        self._widen()
        self._is_settled = True
        self._steps = {
            phi: (steps[0], steps[1])
            for loop in self.flow.loops
            for phi in loop.header.phis
            if (steps := recurrence(loop, phi)) and steps[1].op in ("add", "sub") and steps[1].args[0] is phi
        }
        for _ in range(2):
            self._narrow()

    def of(self, node: Node) -> Interval:
        """The value's interval wherever it is used."""
        if node.op == "const":
            return node.value, node.value
        if node.op == "param" and node.position in self._limits:
            return self._limits[node.position]
        return self._known.get(node) or whole_range(node.bits)

    def facts(self, block: Block, target: Block | None = None) -> Facts:
        if (block, target) not in self._facts:
            self._facts[block, target] = facts_of(self.flow.conditions(block, target))
        return self._facts[block, target]

    def at(self, node: Node, facts: Facts) -> Interval:
        """The value's interval where those facts hold. A low end above the high end means that they cannot."""
        (low, high), core = self.of(node), unextended(node)
        for fact in facts:
            if core is not fact.low and core is not fact.high:
                continue
            other = self.of(fact.high if core is fact.low else fact.low)
            if fact.gap is None:
                if other[0] == other[1]:
                    low, high = low + (low == other[0]), high - (high == other[0])
            elif fact.if_unsigned:
                if core is fact.low and other[0] >= 0:
                    low, high = max(low, 0), min(high, other[1] - fact.gap)
            elif core is fact.low:
                high = min(high, other[1] - fact.gap)
            else:
                low = max(low, other[0] + fact.gap)
        if self._is_settled and low < 0 <= high and self.is_below(const(node.type, -1), node, facts):
            low = 0
        return low, high

    def is_below(self, low: Node, high: Node, facts: Facts, gap: int = 1) -> bool:
        """Whether `low + gap <= high` is sure."""
        return self.is_natural(self._slack(low, gap, high), facts)

    def is_natural(self, goal: Affine[Node], facts: Facts) -> bool:
        """Whether it is sure to be at least 0."""
        usable = [
            self._slack(fact.low, fact.gap, fact.high)
            for fact in facts
            if fact.gap is not None and not fact.if_unsigned
        ]
        for fact in (fact for fact in facts if fact.gap is None):  # a != b and a >= b give a > b
            for a, b in ((fact.low, fact.high), (fact.high, fact.low)):
                if self._follows(self._slack(a, 0, b), usable, 1):
                    usable.append(self._slack(a, 1, b))
        return self._follows(goal, usable, _FACTS_CHAINED)

    def verdict(self, comparison: Node, facts: Facts) -> bool | None:
        """The value of an `icmp`, if it is sure."""
        (a, b), test = comparison.args, comparison.predicate[-2:]
        if a.bits < 2:
            return None
        if comparison.predicate[0] == "u" and min(self.at(a, facts)[0], self.at(b, facts)[0]) < 0:
            return None
        if test in ("eq", "ne"):
            differ = self._is_sure(a, 1, b, facts) or self._is_sure(b, 1, a, facts)
            return test == "ne" if differ else None
        a, b = (b, a) if test[0] == "g" else (a, b)
        gap = int(test[1] == "t")
        return (
            True
            if self._is_sure(a, gap, b, facts)
            else False
            if self._is_sure(b, 1 - gap, a, facts)
            else None
        )

    def _is_sure(self, low: Node, gap: int, high: Node, facts: Facts) -> bool:
        return self.at(low, facts)[1] + gap <= self.at(high, facts)[0] or self.is_below(low, high, facts, gap)

    def _widen(self) -> None:
        changes, stale = dict[Node, int](), {node for node, _ in self._nodes}
        readers = defaultdict[Node, set[Node]](set)
        for node, block in self._nodes:
            for arg, facts in self._ways(node, block):
                core = unextended(arg)
                for read in (
                    arg,
                    *(end for f in facts if core in (f.low, f.high) for end in (f.low, f.high)),
                ):
                    readers[read].add(node)
        while stale:
            budget.spend(len(self._nodes) // 50)
            for node, block in (pair for pair in self._nodes if pair[0] in stale):
                stale.remove(node)
                old, new = self._known.get(node), self._evaluate(node, block)
                new = intervals.hull(old, new) if old else new
                if new != old:
                    changes[node] = changes.get(node, 0) + 1
                    if old and node.op == "phi" and changes[node] > _FREE_CHANGES:
                        new = instruction_ranges.widened(old, new, node.bits)
                    self._known[node] = new
                    stale |= readers[node]

    def _narrow(self) -> None:
        """Each step uses only what is sure already, so it may stop anywhere."""
        for node, block in self._nodes:
            found = self._evaluate(node, block)
            if node.op == "phi" and node.bits == 64 and found[0] < -(2**62):
                found = intervals.intersection(found, self._as_counter(node))
            self._known[node] = intervals.intersection(self._known[node], found)
            self._forms[node] = self._expanded(node)  # in order, so that a long chain does not recurse

    def _ways(self, node: Node, block: Block) -> list[tuple[Node, Facts]]:
        """The operands that its value comes from, each with what holds when it does."""
        if node not in self._operands:
            if node.op == "phi":
                ways = [
                    (arg, self.facts(way, block)) for arg, way in zip(node.args, node.blocks, strict=True)
                ]
            elif node.op == "select":
                tests = (facts_of(tuple(implied(node.args[0], truth))) for truth in (True, False))
                ways = [
                    (arg, self.facts(block) + test) for arg, test in zip(node.args[1:], tests, strict=True)
                ]
            else:
                ways = [(arg, self.facts(block)) for arg in node.args]
            self._operands[node] = ways
        return self._operands[node]

    def _evaluate(self, node: Node, block: Block) -> Interval:
        budget.spend()
        whole = whole_range(node.bits)
        if node.op in ("phi", "select"):
            later = self.flow.block_of  # a value from further on counts once it has a range
            ways = [way for way in self._ways(node, block) if way[0] in self._known or way[0] not in later]
            found = [self.at(arg, facts) for arg, facts in ways]
            return intervals.hull(*([ends for ends in found if ends[0] <= ends[1]] or [self.of(ways[0][0])]))
        if node.op in instruction_ranges.COMPUTED and all(arg.bits for arg in node.args):
            found = [self.at(arg, self.facts(block)) if arg.bits > 1 else (-1, 0) for arg in node.args]
            operands = [ends if ends[0] <= ends[1] else (ends[1], ends[1]) for ends in found]
            result = instruction_ranges.computed(node, operands, self._limits)
            if result and whole[0] <= result[0] and result[1] <= whole[1]:
                if self._is_settled:
                    self.exact.add(node)
                return result
        return whole

    def _as_counter(self, phi: Node) -> Interval:
        """A value that only ever takes small steps has no time to overflow."""
        cycle, waiting, starts, steps = {phi}, [phi], [], [(0, 0)]
        while waiting:
            node = waiting.pop()
            parts = node.args[1:] if node.op == "select" else node.args
            if node.op == "add":
                step, rest = sorted(parts, key=lambda part: intervals.magnitude(self.of(part)))
                steps.append(self.of(step))
                parts = [rest]
            for part in (part for part in parts if part not in cycle):
                is_loose = intervals.magnitude(self.of(part)) > 2**61
                if is_loose and part.op in ("phi", "select", "add"):
                    cycle.add(part)
                    waiting.append(part)
                else:
                    starts.append(self.of(part))
        step_range = intervals.hull(*steps)
        if not starts or intervals.magnitude(step_range) > _SMALL_STEP:
            return whole_range(64)
        low, high = (a + b * _MOST_TRIPS for a, b in zip(intervals.hull(*starts), step_range, strict=True))
        return (low, high) if intervals.magnitude((low, high)) < 2**63 else whole_range(64)

    def affine(self, node: Node) -> Affine[Node]:
        """The value as an affine form of others, which is true without wrapping."""
        if node not in self._forms:
            self._forms[node] = self._expanded(node)
        return self._forms[node]

    def _expanded(self, node: Node) -> Affine[Node]:
        if node.op == "const":
            return Affine(constant=node.value)
        if node in self.exact and node.args and node.args[0].bits > 1:
            if node.op in ("add", "sub"):
                left, right = map(self.affine, node.args)
                return left + right if node.op == "add" else left - right
            if node.op == "mul" and node.args[1].op == "const":
                return self.affine(node.args[0]) * node.args[1].value
            if node.op in ("sext", "trunc") or (node.op == "zext" and self.of(node.args[0])[0] >= 0):
                return self.affine(node.args[0])
        return Affine({node: 1})

    def _slack(self, low: Node, gap: int, high: Node) -> Affine[Node]:
        return self.affine(high) - self.affine(low) - gap

    def _follows(self, goal: Affine[Node], facts: list[Affine[Node]], depth: int) -> bool:
        """Whether it is at least 0: by the intervals, or after taking away facts, which are."""
        budget.spend(1 + len(facts) * len(goal.terms) // 8)
        if sum(factor * self.of(node)[factor < 0] for node, factor in goal.terms.items()) >= -goal.constant:
            return True
        for node, factor in goal.terms.items() if depth else ():
            for fact in (*facts, *self._by_definition(node)):
                if (own := fact.terms.get(node, 0)) * factor > 0 and factor % own == 0:
                    rest = [other for other in facts if other is not fact]
                    if self._follows(goal.plus(fact, -(factor // own)), rest, depth - 1):
                        return True
        return False

    def _by_definition(self, node: Node) -> Iterator[Affine[Node]]:
        if node in self._steps:
            first, following = self._steps[node]
            low, high = self.of(following.args[1])
            if following in self.exact and (low >= 0 or high <= 0):
                rises = (low >= 0) == (following.op == "add")
                yield self._slack(first, 0, node) if rises else self._slack(node, 0, first)
        elif node.op in ("srem", "sdiv") and self.of(node.args[1])[0] >= 0:  # nothing divides by 0
            value, divisor = node.args
            if node.op == "srem":
                yield self._slack(node, 1, divisor)
                yield self.affine(node) + self.affine(divisor) - 1
            if self.of(value)[0] >= 0:
                yield self._slack(node, 0, value)
        elif node.op == "select" and (test := node.args[0]).op == "icmp" and test.predicate[0] == "s":
            a, b = node.args[1:]
            if {a, b} == set(test.args):
                is_least = (test.predicate[1] == "l") == (test.args[0] is a)
                for part in (a, b):
                    yield self._slack(node, 0, part) if is_least else self._slack(part, 0, node)
