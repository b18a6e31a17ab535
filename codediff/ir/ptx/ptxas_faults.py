"""Correct PTX that ptxas 13 has been seen to miscompile. An edit that leaves any is refused.

Whether ptxas goes wrong depends on the code around it, so the user's own build may well be right.
"""

import functools

from codediff.ir.ptx.flow import Loop
from codediff.ir.ptx.intervals import Range
from codediff.ir.ptx.module import Function, parse
from codediff.ir.ptx.operands import Integer, Register
from codediff.ir.ptx.ranges import ranges_of
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, values_of
from codediff.model.errors import Refused

_INTEGERS = frozenset(f"{kind}{bits}" for kind in "sub" for bits in (16, 32, 64))


@functools.lru_cache(maxsize=64)  # several edits may start from one text
def refuse_miscompiled(text: str, entry: str) -> None:
    for function in parse(text).reached_functions(entry):
        reader = _Reader(function)
        if any(map(reader.counts_down_to_a_negation, reader.values.read_by)):
            raise Refused(
                "The edited code has a loop that counts down to a negated value, which ptxas may cut short.",
                "Leave the edit out, or make the loop count up.",
            )
        if any(map(reader.selects_by_low_halves, reader.values.read_by)):
            raise Refused(
                "The edited code has a 64-bit min or max that compares 32 bits, which ptxas may get wrong.",
                "Leave the edit out, or work that value out on the host.",
            )


class _Reader:
    def __init__(self, function: Function) -> None:
        self._function, self.values = function, values_of(function)

    def counts_down_to_a_negation(self, test: Statement) -> bool:
        """When it unrolls such a loop, ptxas drops the minus from the number of trips that are left."""
        if not _is_integer(test, "setp") or not (loop := self.values.graph.block_of[test].loop):
            return False
        sides = self._operand(test, 1), self._operand(test, 2)
        return any(
            bound and counter and self._may_fall(counter, loop) and self._is_negation(bound)
            for bound, counter in (sides, sides[::-1])
        )

    def selects_by_low_halves(self, select: Statement) -> bool:
        """If only the result's low half is used, ptxas makes a 32-bit min or max and keeps 16 bits of it."""
        if not _is_integer(select, "selp") or select.mnemonic.size != 8:
            return False
        condition = self._operand(select, 3)
        test = condition.statement if condition else None
        if not test or not _is_integer(test, "setp") or test.mnemonic.size != 4:
            return False
        chosen, compared = ({self._whole(each, at) for at in (1, 2)} for each in (select, test))
        return chosen == compared and None not in chosen and test.modifiers[0] not in ("eq", "ne")

    def _operand(self, statement: Statement, position: int) -> Value | None:
        """The register's value, from before any copies of it."""
        operand = statement.operands[position]
        value = self.values.read_by[statement][operand.name] if isinstance(operand, Register) else None
        while value and (made := value.statement) and _is_copy(made):
            value = self.values.read_by[made][made.reads[-1]]
        return value

    def _whole(self, statement: Statement, position: int) -> object:
        """What the operand is all or the low part of. Each load of one parameter gives the same."""
        value = self._operand(statement, position)
        made = value.statement if value else None
        return made.address if made and made.opcode == "ld" and made.mnemonic.space == "param" else value

    def _may_fall(self, counter: Value, loop: Loop) -> bool:
        carried = (counter.merged or {}).values() if counter.block in loop.blocks else ()
        steps = (value.statement for value in (counter, *carried) if value.block in loop.blocks)
        return any(step and not self._adds_upward(step) for step in steps)

    def _adds_upward(self, step: Statement) -> bool:
        return _is_integer(step, "add") and self._range(step, 2).low > 0

    def _is_negation(self, value: Value | None) -> bool:
        while value and (made := value.statement):
            if _is_integer(made, "neg") or (_is_integer(made, "sub") and self._is(made, 1, 0)):
                return True
            if _is_integer(made, "mul", "mad"):
                return self._is(made, 1, -1) or self._is(made, 2, -1)
            if not _is_integer(made, "add", "sub", "or"):
                break
            kept = next((3 - at for at in (1, 2) if self._is(made, at, 0)), None)
            value = self._operand(made, kept) if kept else None
        return False

    def _is(self, statement: Statement, position: int, number: int) -> bool:
        return self._range(statement, position) == Range(number, number)

    def _range(self, statement: Statement, position: int) -> Range:
        """Most are literals, and the ranges of a big kernel take seconds to work out."""
        if isinstance(literal := statement.operands[position], Integer) and abs(literal.value) < 2**15:
            return Range(literal.value, literal.value)
        return ranges_of(self._function).operand(statement, position, f"s{statement.modifiers[-1][1:]}")


def _is_integer(statement: Statement, *opcodes: str) -> bool:
    return statement.opcode in opcodes and not _INTEGERS.isdisjoint(statement.modifiers[-1:])


def _is_copy(statement: Statement) -> bool:
    """Whether an instruction copies a register, or its low part."""
    if statement.opcode not in ("mov", "cvt") or not _INTEGERS.issuperset(statement.modifiers):
        return False
    result, source = statement.operands[:2]
    return isinstance(result, Register) and isinstance(source, Register) and result.bits <= source.bits
