"""Loops that carry indices which no analysis can bound. Some start small and outgrow 32 bits, or turn negative."""

from tests.support.fuzzing.expressions import TABLE, Expressions, indented


class Searches(Expressions):
    def base(self):
        """Where the indices lie, of which a loop takes the difference."""
        return self.pick("0", "0", "s", "big", f"{2**29 - 40}", f"{-(2**29) - 40}", f"s * {2**28}")

    def inner(self, depth):
        return self.block(depth, self.pick(0, 0, 1))

    def bisection(self, depth):
        base, low, high, middle = map(self.name, ("base", "low", "high", "middle"))
        half = self.pick(f"({low} + {high}) // 2", f"({low} + {high}) >> 1", f"{low} + ({high} - {low}) // 2")
        body = [f"{middle} = {half}", *self.inner(depth)]
        body += self.pick([], [f"if picks[{middle} - {base}] == s:", "    break"])
        body += [f"if a[{middle} - {base}] < b[i]:", f"    {low} = {middle} + 1"]
        body += self.pick(["else:", f"    {high} = {middle}"], ["    continue", f"{high} = {middle}"])
        return [
            f"{base} = int64({self.base()})",
            f"{low}, {high} = {base} + {self.pick('0', 's', '-i')}, {base} + {TABLE // 2} + i",
            f"while {low} < {high}:",
            *indented(body),
            f"total += b[{low} - {base}]",
            f"acc += {high}",
        ]

    def march(self, depth):
        base, at, left = map(self.name, ("base", "at", "left"))
        step = self.pick("d", "7", "-7", f"d * {2**27}", "picks[i]", "big")
        body = [
            f"if {base} <= {at} < {base} + {TABLE}:",
            f"    total += a[{at} - {base}]",
            *self.inner(depth),
        ]
        body += [f"if b[{left}] > 0:", f"    {at} += {step}", "else:", f"    {at} -= 1", f"{left} -= 1"]
        start = f"{base}, {left} = int64({self.base()}), int64(n)"
        return [start, f"{at} = {base} + i", f"while {left} > 0:", *indented(body), f"acc += {at}"]

    def growth(self, depth):
        at, counter = self.name("at"), self.name("k")
        following = self.pick(
            f"{at} * 37 + s",
            f"{at} * -33",
            f"3 * {at} + 1 if {at} % 2 else {at} // 2",
            f"int64(picks[{at} % {TABLE}])",
            f"({at} << 5) - 1",
        )
        body = [f"total += a[{at} % {TABLE}]", *self.inner(depth), f"{at} = {following}"]
        start = f"{at} = int64({self.pick('i', 'i + s', 'i * 1001')})"
        return [start, f"for {counter} in range(min(n, 8)):", *indented(body), f"acc += {at}"]

    def euclid(self, depth):
        first, second = self.name("first"), self.name("second")
        return [
            f"{first}, {second} = int64({self.base()}) + i, int64({self.pick('n', 's', 'big', '1001')})",
            f"while {second} != 0:",
            *indented([*self.inner(depth), f"{first}, {second} = {second}, {first} % {second}"]),
            f"acc += {first}",
        ]
