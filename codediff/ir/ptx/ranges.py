"""The range of each integer in a function, from thread indices, constants and the tests that lead to it."""

import functools
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from codediff.ir.ptx.flow import Block
from codediff.ir.ptx.intervals import Range, result_range, whole_range
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Integer, Register, Special
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, Values, values_of
from codediff.support import budget, collector

_SPECIAL = {
    **{f"%tid.{axis}": Range(0, 1023) for axis in "xyz"},
    **{f"%ntid.{axis}": Range(1, 1024) for axis in "xyz"},
    **{f"%ctaid.{axis}": Range(0, 2**31 - 2 if axis == "x" else 65534) for axis in "xyz"},
    **{f"%nctaid.{axis}": Range(1, 2**31 - 1 if axis == "x" else 65535) for axis in "xyz"},
    "%laneid": Range(0, 31),
}
_ANYTHING = Range(-(2**128), 2**128)
_SMALL_STEP = 2**10
_PLAIN_RISES, _MOST_RISES = 2, 12  # a bound that rises more often than the first may be a loop's counter
_MOST_TESTS = 32  # of one value; more would make the work grow with the square of the code
_COMPARISON = re.compile(r"setp\.(lt|le|gt|ge|eq|ne)\.([su](?:16|32|64))")
_OPPOSITE = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le", "eq": "ne", "ne": "eq"}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


class _Test(NamedTuple):
    """On the way from `source` to `target`, a value stands in this relation to the comparison's other operand."""

    source: Block
    target: Block
    relation: str
    comparison: Statement
    other: int  # that operand's position


class _NeverReachedError(Exception):
    """So far as is known yet, no run gets here."""


class Ranges:
    def __init__(self, values: Values) -> None:
        self._values = values
        operands = (operand for statement in values.read_by for operand in statement.operands)
        self._bits = {each.name: each.bits for each in operands if isinstance(each, Register) and each.bits}
        self._ranges: dict[Value, Range] = {}
        self._tests: dict[Value, list[_Test]] = defaultdict(list)
        self._compared_with: dict[Value, list[Value]] = defaultdict(list)
        for block in values.graph.order:
            self._find_tests(block)
        self._solve()

    def operand(self, statement: Statement, position: int, type_name: str) -> Range:
        """What that operand can be, read as a type such as "s64", whenever the instruction runs."""
        if statement not in self._values.read_by:
            return whole_range(type_name)
        try:
            return self._operand(statement, position, type_name)
        except _NeverReachedError:
            return whole_range(type_name)

    def _operand(self, statement: Statement, position: int, type_name: str, uses_tests: bool = True) -> Range:
        operand, whole = statement.operands[position], whole_range(type_name)
        if isinstance(operand, Integer):
            number = (operand.value - whole.low) % (whole.high - whole.low + 1) + whole.low
            return Range(number, number)
        if isinstance(operand, Special):
            return _SPECIAL.get(operand.name, whole).as_type(type_name)
        if not isinstance(operand, Register) or operand.bits < 8:
            return whole
        value, block = self._values.read_by[statement][operand.name], self._values.graph.block_of[statement]
        found = self._tested(value, block, None) if uses_tests else self._so_far(value)
        return found.as_type(type_name)

    def _so_far(self, value: Value) -> Range:
        if value not in self._ranges:
            raise _NeverReachedError
        return self._ranges[value]

    def _tested(self, value: Value, block: Block, successor: Block | None) -> Range:
        """A value's range in the block, or on the way from there to a successor."""
        found = self._so_far(value)
        for test in self._tests.get(value, ()):
            is_only_way = len(test.target.predecessors) == 1 and test.target.dominates(block)
            if is_only_way or (test.source is block and test.target is successor):
                type_name = test.comparison.modifiers[-1]
                other = self._operand(test.comparison, test.other, type_name, uses_tests=False)
                found = _narrowed(found, test.relation, other, type_name)
        return found

    def _find_tests(self, block: Block) -> None:
        if not block.instructions or block.taken is block.following:
            return
        last = block.instructions[-1]
        if not last.predicate or not (last.opcode == "bra" or "ends" in last.effects):
            return
        condition = self._values.read_by[last][last.predicate.name]
        for target, is_true in ((block.taken, True), (block.following, False)):
            for comparison, relation in self._implied(condition, is_true != last.predicate.negated, 0):
                for position, own in ((1, relation), (2, _MIRRORED[relation])):
                    if target:
                        self._add_test(position, _Test(block, target, own, comparison, 3 - position))

    def _add_test(self, position: int, test: _Test) -> None:
        operands, read = test.comparison.operands, self._values.read_by[test.comparison]
        tested, other = operands[position], operands[test.other]
        if isinstance(tested, Register) and len(self._tests[read[tested.name]]) < _MOST_TESTS:
            self._tests[read[tested.name]].append(test)
            if isinstance(other, Register):
                self._compared_with[read[other.name]].append(read[tested.name])

    def _implied(self, condition: Value, is_true: bool, depth: int) -> Iterator[tuple[Statement, str]]:
        """The comparisons whose outcome follows from a predicate's."""
        statement = condition.statement
        if statement is None or statement.predicate or len(statement.writes) != 1 or depth > 4:
            return
        if not isinstance(statement.operands[0], Register):
            return
        name = statement.mnemonic.text
        if (form := _COMPARISON.fullmatch(name)) and len(statement.operands) == 3:
            yield statement, form[1] if is_true else _OPPOSITE[form[1]]
        elif name in ("not.pred", "and.pred" if is_true else "or.pred"):
            for operand in statement.operands[1:]:
                if isinstance(operand, Register):
                    is_flipped = operand.negated != (name == "not.pred")
                    source = self._values.read_by[statement][operand.name]
                    yield from self._implied(source, is_true != is_flipped, depth + 1)

    def _solve(self) -> None:
        order = self._values.all
        places = {value: place for place, value in enumerate(order)}
        pending, waiting, rises = list(range(len(order))), set(order), Counter[Value]()
        while pending:
            budget.spend()
            waiting.remove(value := order[heapq.heappop(pending)])
            old = self._ranges.get(value)
            candidates = [*filter(None, [old]), *self._candidates(value)]
            new = functools.reduce(Range.joined, candidates) if candidates else None
            if old and new and new != old and value.merged is not None:  # every cycle passes through a merge
                rises[value] += 1
                new = _widened(old, new, rises[value], self._whole(value))
            if new is None or new == old:
                continue
            self._ranges[value] = new
            for changed in (value, *self._compared_with.get(value, ())):
                for reader in self._values.made_from(changed):
                    if reader not in waiting:
                        waiting.add(reader)
                        heapq.heappush(pending, places[reader])

    def _whole(self, value: Value) -> Range:
        return whole_range(f"s{self._bits[value.register]}") if value.register in self._bits else _ANYTHING

    def _candidates(self, value: Value) -> list[Range]:
        """What it can be by each way of making it that can be reached."""
        whole = self._whole(value)
        ways = [
            functools.partial(self._tested, brought, source, value.block)
            for source, brought in (value.merged or {}).items()
        ]
        if value.kept:
            ways.append(functools.partial(self._tested, value.kept, value.block, None))
        found = [whole] if value.is_initial else []
        if statement := value.statement:
            ways.append(functools.partial(self._result, statement, whole))
        for way in ways:
            try:
                found.append(way())
            except _NeverReachedError:
                continue
        return found

    def _result(self, statement: Statement, whole: Range) -> Range:
        return result_range(statement, functools.partial(self._operand, statement)) or whole


@functools.lru_cache(maxsize=16)
def ranges_of(function: Function) -> Ranges:
    with collector.relaxed():
        return Ranges(values_of(function))


def _narrowed(own: Range, relation: str, other: Range, type_name: str) -> Range:
    signed = whole_range(f"s{type_name[1:]}")
    if own != own.as_type(f"s{type_name[1:]}"):
        return own
    if type_name[0] == "u" and own.low < 0:  # as an unsigned number, a negative one is huge
        if relation not in ("lt", "le", "eq") or other.most > signed.high:
            return own
        own = own._replace(low=0)
    if relation == "ne":
        own = own._replace(low=own.low + 1) if own.low == other.low == other.most else own
    if relation in ("gt", "ge", "eq"):
        own = own._replace(low=max(own.low, other.low + (relation == "gt")))
    if relation in ("lt", "le", "eq") and other.most - (relation == "lt") < own.most:
        own = Range(own.low, other.high - (relation == "lt"), other.rate)
    if own.low > own.most:
        raise _NeverReachedError
    return own


def _widened(old: Range, new: Range, rises: int, whole: Range) -> Range:
    """Jumps ahead of a bound that keeps moving, so that the work ends."""
    if rises <= _PLAIN_RISES:
        return new if new.most <= whole.high else Range(new.low, whole.high)
    low = new.low if new.low == old.low else 0 if new.low >= 0 else whole.low
    counter = Range(low, new.high, max(new.rate, new.high - old.high))
    if new.most == old.most:
        return new._replace(low=low)
    if rises <= _MOST_RISES and counter.rate <= _SMALL_STEP and counter.most < whole.high:
        return counter
    return Range(low, whole.high - 1 if new.most < whole.high else whole.high)  # `i < n` leaves room for 1
