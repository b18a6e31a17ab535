"""The range of an integer instruction's result, from the ranges of its operands."""

import re
from collections.abc import Callable
from typing import NamedTuple

from codediff.ir import intervals
from codediff.ir.ptx.operands import Register
from codediff.ir.ptx.statements import Statement

MOST_STEPS = 2**48  # instructions that one thread can run: days of them
_FORM = re.compile(
    r"(mov|add|sub|neg|(?:mul|mad)\.(?:lo|wide)|shl|shr|and|or|selp|min|max|div|rem|cvt)"
    r"(?:\.([su](?:8|16|32|64)))?\.([sub](?:8|16|32|64))"
)
_ON_INTERVALS = {"shr": "ashr", "and": "and", "or": "or", "div": "sdiv", "rem": "srem"}
_SIGN_MATTERS = frozenset({"mul.wide", "mad.wide", "shr", "min", "max", "div", "rem", "cvt"})


class Range(NamedTuple):
    """From `low` to `high + rate * steps`, once its thread has run that many instructions.

    The rate bounds a loop's 64-bit counter, which no thread lives long enough to overflow.
    """

    low: int
    high: int
    rate: int = 0

    @property
    def most(self) -> int:
        return self.high + self.rate * MOST_STEPS

    @property
    def interval(self) -> intervals.Interval:
        return self.low, self.most

    def joined(self, other: "Range") -> "Range":
        lesser, greater = sorted((self, other), key=lambda each: each.high)
        rate = greater.rate if lesser.most <= greater.high else max(self.rate, other.rate)
        return Range(min(self.low, other.low), greater.high, rate)

    def as_type(self, name: str) -> "Range":
        """What its low bits are when read as, say, "u32"."""
        whole = whole_range(name)
        return self if whole.low <= self.low and self.most <= whole.high else whole


def whole_range(type_name: str) -> Range:
    return Range(*intervals.whole_range(int(type_name[1:]), type_name[0] == "s"))


def result_range(statement: Statement, operand: Callable[[int, str], Range]) -> Range | None:
    """The range of a result, as a signed number of its register's width; None if it could be anything.

    `operand` gives the range of the operand at a position, read as a type.
    """
    result = statement.operands[0]
    if not (statement.is_known and isinstance(result, Register) and result.bits >= 8):
        return None
    register = f"s{result.bits}"
    if statement.opcode == "ld" and re.fullmatch(r"[su](?:8|16|32)", statement.modifiers[-1]):
        return whole_range(statement.modifiers[-1]).as_type(register)
    if not (form := _FORM.fullmatch(statement.mnemonic.text)) or bool(form[2]) != (form[1] == "cvt"):
        return None
    name, bits = form[1], int(form[3][1:])
    source = form[3] if name in _SIGN_MATTERS else f"s{bits}"
    target = form[2] or (f"{source[0]}{2 * bits}" if name.endswith("wide") else source)
    types = {"shl": [source, "u32"], "shr": [source, "u32"], "selp": [source] * 2}.get(name)
    types = types or [source, source, target][: len(statement.operands) - 1]
    if len(statement.operands) <= len(types):
        return None
    exact = _exact(name.partition(".")[0], [operand(n, type_) for n, type_ in enumerate(types, 1)], bits)
    return exact and exact.as_type(target).as_type(register)


def _exact(opcode: str, sources: list[Range], bits: int) -> Range | None:
    """The result in integers of any size. The cases here keep a counter's rate; the rest need only intervals."""
    match opcode, sources:
        case "mov" | "cvt", [only]:
            return only
        case "selp", [first, second]:
            return first.joined(second)
        case "add", [first, second]:
            return _sum(first, second)
        case "sub", [first, second]:
            return Range(first.low - second.most, first.high - second.low, first.rate)
        case "neg", [only]:
            return Range(-only.most, -only.low)
        case "mul", [first, second]:
            return _product(first, second)
        case "mad", [first, second, third]:
            return _sum(_product(first, second), third)
        case "shl", [first, shift] if shift.most < bits:
            return _product(first, Range(2**shift.low, 2**shift.most))
        case "shr", [first, shift] if first.low >= 0 and shift.low < shift.most:
            return first._replace(low=0)
        case "min", [first, second]:
            return min(first, second, key=lambda each: each.most)._replace(low=min(first.low, second.low))
        case "max", [first, second]:
            return first.joined(second)._replace(low=max(first.low, second.low))
        case _, [first, second] if opcode in _ON_INTERVALS and (
            second.low > 0 or opcode not in ("div", "rem")
        ):
            found = intervals.result(_ON_INTERVALS[opcode], first.interval, second.interval, bits)
            return found and Range(*found)
    return None


def _sum(first: Range, second: Range) -> Range:
    """Adding takes a step, so a counter that gains no more than its rate keeps its bound."""
    for counter, step in ((first, second), (second, first)):
        if counter.rate and not step.rate and step.high <= counter.rate:
            return counter._replace(low=counter.low + step.low)
    return Range(first.low + second.low, first.high + second.high, first.rate + second.rate)


def _product(first: Range, second: Range) -> Range:
    if min(first.low, second.low, first.high, second.high) >= 0 and not (first.rate and second.rate):
        rate = first.high * second.rate + first.rate * second.high
        return Range(first.low * second.low, first.high * second.high, rate)
    return Range(*intervals.product(first.interval, second.interval))
