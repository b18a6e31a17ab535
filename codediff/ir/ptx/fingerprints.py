"""Value numbers that hold from one build to another, so that an instruction can be found by what it computes."""

import hashlib
import math
import struct
from collections.abc import Callable

from codediff.ir.ptx.operands import Address, Float, Group, Operand, Register
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, Values

FLOAT_TYPES = frozenset({"f16", "bf16", "f32", "f64"})
PRIME = 2**61 - 1
_ROUNDS = 2  # the second tells apart the values that loops carry
_ZERO_FACTOR = 0x1234_5678_9ABC_DEF  # stands for 0 in a product, which is not the same for every other factor


class Fingerprints:
    """Sums and products of floats are worked out modulo `PRIME`, and all else is hashed. So neither fusing, nor the
    order of operands, nor the place of a negation changes a fingerprint.

    `number` gives the value that a constant stands for.
    """

    def __init__(self, values: Values, number: Callable[[Float], float]) -> None:
        self._values, self._number, self._known = values, number, dict[Value, int]()
        for _ in range(_ROUNDS):
            for value in values.all:
                self._known[value] = self._of_value(value) % PRIME

    def terms(self, statement: Statement) -> tuple[int, int]:
        """The two that an `add`, `sub` or `fma` adds up. A `div` counts as a sum."""
        *factors, last = self._operands(statement)
        return self._product(statement, factors), (-last if statement.opcode == "sub" else last) % PRIME

    def _operands(self, statement: Statement) -> list[int]:
        return [self._of_operand(statement, operand) for operand in statement.operands[1:]]

    def _product(self, statement: Statement, factors: list[int]) -> int:
        """The factors are the first operands. A zero keeps its sign: LLVM may write `a - b * 0` as `a + b * -0`."""
        constants = (each for each in statement.operands[1 : 1 + len(factors)] if isinstance(each, Float))
        sign = math.prod(int(math.copysign(1, value_of(each))) for each in constants if not value_of(each))
        is_copy = len(factors) == 1 or 1 in factors or PRIME - 1 in factors
        return sign * math.prod(factor if factor or is_copy else _ZERO_FACTOR for factor in factors) % PRIME

    def _of_value(self, value: Value) -> int:
        if (statement := value.statement) is None:
            return _mixed(*sorted({self._known.get(way, 0) for way in (value.merged or {}).values()}))
        opcode, parts = statement.opcode, self._operands(statement)
        types, result = FLOAT_TYPES.intersection(statement.modifiers), statement.writes.index(value.register)
        if (opcode == "mov" and not result) or (opcode == "cvt" and len(types) == 2):
            return parts[0]
        if types and opcode in ("add", "sub", "fma", "div"):
            return sum(self.terms(statement))
        if types and opcode in ("mul", "neg"):
            return self._product(statement, parts) if opcode == "mul" else -parts[0]
        return _mixed(opcode, result, *sorted(min(part, PRIME - part) for part in parts))

    def _of_operand(self, statement: Statement, operand: Operand) -> int:
        match operand:
            case Register(name):
                return self._known.get(self._values.read_by[statement][name], 0)
            case Float() if math.isfinite(number := self._number(operand)):
                above, below = number.as_integer_ratio()
                return above * pow(below, -1, PRIME) % PRIME
            case Address(base, offset):
                return _mixed("address", self._of_operand(statement, base), offset)
            case Group(items):
                return _mixed("group", *(self._of_operand(statement, item) for item in items))
        return _mixed(operand)


def value_of(constant: Float) -> float:
    packed = constant.pattern.to_bytes(constant.bits // 8)
    return float(struct.unpack(">f" if constant.bits == 32 else ">d", packed)[0])


def _mixed(*parts: object) -> int:
    """Python's own hash of a tuple is nearly linear, so `p[0] - q[0]` and `p[1] - q[1]` would often come out equal."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) % PRIME
