"""Statements whose integers overflow, or are shifted by their width or more. LLVM leaves both undefined."""

from tests.support.fuzzing.expressions import TABLE, Expressions, indented

INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_FACTORS = (2654435761, 6364136223846793005, 0x61C8864680B583EB, -7046029254386353131, 1103515245, 31)


class Integers(Expressions):
    def digested(self, value):
        """All 64 bits of the value reach the kernel's result. Unsigned arithmetic wraps in every build."""
        return f"digest = digest * uint64(1000003) ^ uint64({value})"

    def key(self):
        load = f"keys[{self.index(TABLE)}]"
        return self.pick(
            f"int64({load})", f"int64({load})", f"int64({self.pick(*INTEGER_TYPES[:6])}({load}))"
        )

    def operand(self):
        return self.pick(self.key(), self.key(), self.integer(1).text, "big")

    def overflowing(self):
        x, y, factor = self.operand(), self.key(), self.pick(*_FACTORS)
        return self.pick(
            f"({x} * {factor})",
            f"({x} * {factor} + {self.pick(y, 1442695040888963407)})",
            f"({x} * {y})",
            f"({y} * {y})",
            f"({y} ** {self.pick(2, 3)})",
            f"({x} {self.pick('+', '-')} {y})",
            f"({y} {self.pick('+', '-')} {self.pick(1, 5, 2**62)})",
            f"(-{y})",
            f"int64(uint64({x}) * uint64({abs(factor)}))",
        )

    def observed(self, value):
        """Mostly by an operation that looks at its sign."""
        return self.pick(
            value,
            f"{value} >> {self.pick(1, 20, 33, 63)}",
            f"{value} ^ ({value} >> 29)",
            f"{value} {self.pick('%', '//')} {self.pick(self.divisor(), 1000003, 1024)}",
            f"{value} {self.pick('<', '>', '<=', '>=', '==')} {self.pick(0, 0, 100, self.key())}",
            f"{value} & {self.pick(0xFF, 0xFFFFFFFF, 2**63 - 1)}",
            f"abs({value})",
            f"{self.pick('min', 'max')}({value}, {self.pick(0, self.key())})",
            f"int64({self.pick(*INTEGER_TYPES[:6])}({value}))",
            f"int64(float64({value}) / 4096)",
            f"picks[{value} % {TABLE}]",
        )

    def overflow(self):
        name = self.name("h")
        return [f"{name} = {self.overflowing()}", self.digested(self.observed(name))]

    def overflowing_loop(self):
        """A sum or a generator of random numbers, which overflows after some trips."""
        name, factor = self.name("state"), self.pick(*_FACTORS)
        step = self.pick(
            f"{name} += {factor}",
            f"{name} += {self.pick(self.key(), self.overflowing(), 'int64(keys[trip])')}",
            f"{name} = {name} * {factor} + {self.pick(1, 'trip', self.key())}",
            f"{name} = {name} * {name} % (big | 1)",
        )
        use, is_inside = self.digested(self.observed(name)), self.pick(True, False)
        loop = [
            f"for trip in range({self.pick('n', 'n', 'int64(u)', 5)}):",
            *indented([step, use][: 1 + is_inside]),
        ]
        return [f"{name} = int64({self.pick(self.operand(), 1)})", *loop, use]

    def shifted(self, count):
        kind = self.pick("int64", "uint64")
        value, count, rest = f"{kind}({self.operand()})", f"{kind}({count})", f"{kind}(64 - {count})"
        return self.pick(
            f"{value} << {count}",
            f"{value} >> {count}",
            f"({value} << {count}) | ({value} >> {rest})",
            f"({value} >> {count}) & {kind}(1)",
            f"({kind}(1) << {count}) - {kind}(1)",
            f"{value} & ({kind}(1) << {count}) != {kind}(0)",
            f"uint32(uint32({value}) << uint32({count}))",
        )

    def shift(self):
        count = self.pick(
            "(n * 16 - 16)", "(n + 59)", "s", "(int64(u) * 10)", "(m.shape[1] * 4)", f"({self.key()} & 127)"
        )
        return [self.digested(self.shifted(self.pick(count, count, f"(i + {self.integer(1).text})")))]

    def shifting_loop(self):
        """An edit that fixes the loop's length makes each trip's count a constant."""
        count = self.pick("(trip * 8)", "(trip * 16)", "(64 - trip)", "(trip + n * 12)")
        return [
            f"for trip in range({self.pick('n', 'n', 'm.shape[0]')}):",
            *indented([self.digested(self.shifted(count))]),
        ]
