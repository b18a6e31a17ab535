"""The expressions of a random kernel. Each integer carries its limits, so that an index can be kept in bounds."""

import random
import textwrap
from typing import NamedTuple

TABLE, MATRIX, ROW, TOTALS = 200, 12, 4, 8  # the least length of each kind of axis
MOST_THREADS = 96  # along one axis
LIMITS = {"n": (0, 9), "s": (-9, 9), "d": (-3, 3), "u": (0, 20), "big": (-(2**41), 2**41), "flag": (0, 3)}


class Integer(NamedTuple):
    text: str
    low: int
    high: int


def indented(lines):
    return [textwrap.indent(line, "    ") for line in lines]


class Expressions:
    def __init__(self, seed):
        self.seed, self.random, self.names = seed, random.Random(seed), 0
        self.pick = lambda *options: self.random.choice(options)
        self.indices = "ij"[: self.pick(1, 2)]
        self.own = ", ".join(self.indices)
        self.integers = [Integer(name, 0, MOST_THREADS - 1) for name in self.indices * 2]
        self.integers += [Integer(name if name != "u" else "int64(u)", *LIMITS[name]) for name in "nsdu"]

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def block(self, depth, length):
        """So many statements, whose variables end with them."""
        known = len(self.integers)
        lines = [line for _ in range(length) for line in self.statement(depth)]
        del self.integers[known:]
        return lines

    def range(self):
        """Its arguments, and the least and the most that its counter can be."""
        start, count = self.integer(1), self.random.randint(1, 5)
        s, step = start.text, self.pick(1, 2, 3)
        return self.pick(
            ("n", 0, 9),
            (f"{count}", 0, count),
            ("1, n - 1", 1, 9),
            ("s, n", -9, 9),
            ("-n, n, 2", -9, 9),
            ("n - 1, -1, -1", 0, 9),
            ("n, s, d", -9, 9),
            (f"n, s, {-step}", -9, 9),
            ("u", 0, 20),
            ("uint32(n), uint32(u), uint32(3)", 0, 20),
            ("int32(s), int32(n), int32(d)", -9, 9),
            (f"m.shape[{self.pick(0, 1)}] - 9", 0, 2 * MATRIX),
            (f"{s}, {s} + {count}", start.low, start.high + count),
            (f"{s}, {s} + s, d", start.low - 9, start.high + 9),
            (f"{s}, {s} - n, {-step}", start.low - 9, start.high),
            ("big, big + s, d", -(2**42), 2**42),
            ("-big, big, big // 2 | 1", -(2**42), 2**42),
        )

    def condition(self):
        return self.pick(
            f"{self.integer(1).text} {self.pick('<', '>=', '!=')} {self.integer(0).text}",
            f"{self.table()} > 0",
            "s > 0",
        )

    def table(self):
        array, index = self.pick("a", "b"), self.index(TABLE)
        return self.pick(
            f"{array}[{index}]",
            f"{array}[{index}]",
            f"element({array}, {index})",
            f"m[{self.index(MATRIX)}, {self.index(MATRIX)}]",
        )

    def load(self):
        return self.pick(self.table(), self.table(), f"p[{self.own}, {self.index(ROW)}]")

    def index(self, length, may_be_negative=True):
        if length <= MATRIX and self.pick(True, False):
            return str(self.random.randrange(-length if may_be_negative else 0, length))
        return self.fitted(self.integer(self.pick(0, 1, 1, 2)), length, may_be_negative)

    def fitted(self, value, length, may_be_negative=True):
        if (-length if may_be_negative else 0) <= value.low and value.high < length:
            is_unsigned = value.low >= 0 and self.pick(True, False, False, False)
            return f"{self.pick('uint32', 'uint64', 'uint8')}({value.text})" if is_unsigned else value.text
        rest = f"({value.text}) % {length}"
        return (
            self.pick(rest, f"{rest} - {length}", f"({value.text}) % {2 * length} - {length}")
            if may_be_negative
            else rest
        )

    def divisor(self):
        return self.pick("2", "3", "8", "-4", "d", "(n + 1)", "m.shape[1]")

    def integer(self, depth=2):
        """A signed 64-bit or 32-bit expression, with limits that hold for all arguments."""
        if depth == 0:
            number = self.random.randint(-3, 6)
            constant = Integer(f"({number})", number, number)
            return self.pick(*self.integers, constant, Integer("m.shape[0]", MATRIX, 2 * MATRIX))
        x, y = self.integer(depth - 1), self.integer(0)
        products = [first * second for first in x[1:] for second in y[1:]]
        most = max(-x.low, x.high)
        options = [
            (f"({x.text} + {y.text})", x.low + y.low, x.high + y.high),
            (f"({x.text} - {y.text})", x.low - y.high, x.high - y.low),
            (f"({x.text} - 1)", x.low - 1, x.high - 1),
            (f"({x.text} // {self.divisor()})", -most - 1, most),
            (f"({x.text} % {self.divisor()})", -4, 2 * MATRIX),
            (f"({x.text} >> 1)", x.low >> 1, x.high >> 1),
            (f"({x.text} & 15)", 0, 15),
            (f"(-{x.text})", -x.high, -x.low),
            (f"abs({x.text})", 0, most),
            (f"min({x.text}, {y.text})", min(x.low, y.low), min(x.high, y.high)),
            (f"max({x.text}, {y.text})", max(x.low, y.low), max(x.high, y.high)),
            (f"({x.text} if s > 0 else {y.text})", min(x.low, y.low), max(x.high, y.high)),
            (f"int64(picks[{self.fitted(x, TABLE)}])", -100, 100),
            (f"cuda.gridsize(2)[{self.pick(0, 1)}]", 1, MOST_THREADS),
        ]
        if max(map(abs, products)) < 2**44:
            options += [(f"({x.text} * {y.text})", min(products), max(products))] * 2
        if most < 2**30:
            options.append((f"int64(int32({x.text}))", x.low, x.high))
        return Integer(*self.pick(*options))
