"""Statements that index, loop and branch: what the edits before NVVM rewrite most."""

from tests.support.fuzzing.expressions import MATRIX, ROW, TABLE, Expressions, Integer, indented


class Indexing(Expressions):
    def sum(self):
        load, product = self.load(), f"{self.load()} * {self.table()}"
        return [
            f"total += {self.pick(load, product, product, f'{product} - {self.table()} * {self.table()}')}"
        ]

    def iteration(self):
        """Over a slice, whose limits may be negative or lie past the end."""
        name, start = self.name("x"), self.integer(1).text
        part = self.pick(
            f"a[{start} : {start} + 3]", "b[s : s + n : d]", "a[-n - 1 :]", f"p[{self.own}]", "m[s, :n]"
        )
        if self.pick(True, False):
            return [f"for {name} in {part}[:6]:", f"    total += {name}"]
        return [f"for at, {name} in enumerate({part}[:6]):", f"    total += {name} * b[at - 2]"]

    def tile(self):
        """Loads that threads repeat or scatter, at addresses that move in even steps."""
        k, x, y = self.name("k"), "cuda.threadIdx.x", "cuda.threadIdx.y"
        first = f"{self.own.split(',')[0]} % {MATRIX}"
        limits = self.pick("n", "1, n + 3, 2", f"{x} % 3, n", f"{first} % 7", f"{y} % 2, {x} % 5 + 2")
        loads = (
            f"a[{k}]",
            f"m[{first}, {k}]",
            f"m[{k}, {y} % 8]",
            f"b[{x} % 8 * 3 + 2 * {k}]",
            f"a[20 - {k}]",
        )
        term = f"    total += {self.pick(*loads)} * {self.pick(*loads)}"
        loop, bounds = [f"for {k} in range({limits}):", term], limits.split(", ")
        start, stop, step = [*(bounds if bounds[1:] else [0, *bounds]), 1][:3]
        counting = [
            f"{k}, {k}_end = int64({start}), int64({stop})",
            f"while {k} < {k}_end:",
            term,
            f"    {k} += {step}",
        ]
        return self.pick(loop, loop, counting, [f"total += a[{x} * 9 + {y}] if {x} < 4 else 1"])

    def local_array(self):
        name = self.name("own")
        fill = [
            f"{name} = cuda.local.array({ROW}, float64)",
            f"for at in range({ROW}):",
            f"    {name}[at] = a[at - s]",
        ]
        return [*fill, f"{name}[{self.index(ROW)}] += {self.load()}", f"total += {name}[{self.index(ROW)}]"]

    def hash(self):
        """The shift brings the high bits in, so that a value that was cut to 32 bits shows."""
        value = self.name("v")
        wide = self.pick(
            self.integer().text,
            f"{self.integer().text} + big",
            f"big // {self.divisor()}",
            f"big * {self.integer(0).text}",
            f"{self.integer(0).text} * {self.pick(2**27, 2**31 - 1, -(2**33))} // {self.divisor()}",
            f"int64({self.pick('int32', 'uint32', 'uint8')}({self.integer(1).text} {self.pick('+', '*')} big))",
            f"int64(uint64({self.integer(1).text}) {self.pick('>>', '//', '%')} uint64(7)) >> 8",
            f"(n + 1) << {self.pick('int64(u)', '29', 'n + 22')}",
        )
        return [f"{value} = {wide}", f"acc = (acc * 5 + {value} + ({value} >> 29)) & 0xFFFFFF"]

    def store(self):
        own, column, value = self.own, self.index(ROW), self.table()
        stores = (
            f"q[{own}, {column}] = {value}",
            f"q[{own}, {column}] += {value}",
            f"q[{own}, {column}] += {value} * {self.table()}",
            f"q[{own}, {column}] = p[{own}, {self.index(ROW)}] + 1",
            f"add_to(q[{own}], {column}, {value})",
            f"r[{own}, {column}] += {self.integer().text}",
        )
        return [
            self.pick(*stores, *stores, f"p[{own}, {column}] = {value}"),
            f"total += p[{own}, {self.index(ROW)}]",
        ]

    def atomic(self):
        """Kinds that do not commute keep to their own elements. Most kernels have only some, and so can be gathered."""
        value, index = self.integer().text, self.index(4, False)
        sums, fixed = [("add", index), ("sub", index), ("add", 0)], [("max", 7), ("xor", 5), ("min", 6)]
        kind, element = self.pick(*(sums + fixed, sums, fixed, sums)[self.seed % 4])
        return [f"cuda.atomic.{kind}(totals, {element}, {value})"]

    def variable(self):
        value, name = self.integer(), self.name("v")
        lines = [f"{name} = {value.text}", f"total += a[{self.fitted(value._replace(text=name), TABLE)}]"]
        self.integers.append(value._replace(text=name))
        return lines

    def select(self):
        name, test, own = self.name("chosen"), self.condition(), self.own
        first, second = self.pick(
            ("a", "b"), (f"p[{own}]", f"q[{own}]"), (f"p[{own}]", "a"), (f"q[{own}]", "b")
        )
        chosen = self.pick(
            f"{first} if {test} else {second}",
            f"either({first}, {second}, {test})",
            f"({first}, {second})[int64({test})]",
        )
        lines = [
            f"{name} = {chosen}",
            f"total += {name}[{self.index(ROW, False)}]",
            f"q[{own}, {self.index(ROW)}] += 1",
        ]
        if second.startswith("q") and self.pick(True, False):
            lines.append(f"{name}[{self.index(ROW)}] += 2")
        return [*lines, f"total += {name}[{self.index(ROW, False)}]"]

    def view(self):
        name = self.name("view")
        view, length = self.pick(
            (f"m[{self.index(MATRIX)}]", MATRIX),
            (f"m[:, {self.index(MATRIX)}]", MATRIX),
            ("a[n:]", TABLE - 9),
            ("b[::-1]", TABLE),
            ("a[1::2]", TABLE // 2),
            (f"p[{self.own}]", ROW),
        )
        return [f"{name} = {view}", f"total += {name}[{self.index(length)}]", f"acc += {name}.shape[0]"]

    def for_loop(self, depth):
        (arguments, low, high), name = self.range(), self.name("k")
        if (
            high <= 20
            and self.pick(True, False, False, False)
            and arguments.count(",") == 2
            and "int32" not in arguments
        ):
            return [f"total += summed({self.pick('a', 'b')}, {arguments})"]
        counter = Integer(f"int64({name})" if "u" in arguments else name, low, high)
        self.integers += [counter] * 4
        body = [
            f"total += b[{name if high < TABLE and low >= -TABLE else self.fitted(counter, TABLE)}]",
            *self.block(depth, self.pick(0, 1, 2)),
        ]
        if leave := self.pick("break", "continue", "", "", "", ""):
            body[1:1] = (f"if {self.condition()}:", f"    {leave}")
        del self.integers[-4:]
        return [f"for {name} in range({arguments}):", *indented(body)]

    def while_loop(self, depth):
        name, start = self.name("w"), self.integer(1)
        low, high = start.low - 12, start.high + 12
        test, step = self.pick(
            (f"> {start.text} - n", "-= 2"),
            (f"< {start.text} + s", "+= 1"),
            (f"!= {start.text} + 3 * d", "+= d"),
        )
        self.integers += [Integer(name, low, high)] * 4
        body = [
            f"total += a[{self.fitted(self.integers[-1], TABLE)}]",
            *self.block(depth, 1),
            f"{name} {step}",
        ]
        del self.integers[-4:]
        return [f"{name} = int64({start.text})", f"while {name} {test}:", *indented(body)]

    def swapping_loop(self, depth):
        """A pointer that the loop carries, which is an input on some trips and an output on others."""
        first, second, own = self.name("source"), self.name("target"), self.own
        start, use = self.pick(
            (f"p[{own}], q[{own}]", f"{second}[{self.index(ROW)}] = {first}[{self.index(ROW)}] + 1"),
            (f"a, q[{own}]", f"q[{own}, 1] += 1; total += {first}[1]"),
            ("a, b", f"total += {first}[{self.index(TABLE)}]"),
        )
        return [
            f"{first}, {second} = {start}",
            "for _ in range(n):",
            *indented([use, f"{first}, {second} = {second}, {first}"]),
        ]

    def branch(self, depth):
        """The test may settle an index's sign on one side, and not on the other."""
        value, name, limit = self.integer(1), self.name("v"), self.pick(-1, 0, 0, 1, 2)
        index = self.fitted(Integer(f"{name} - {self.pick(0, 1, 2)}", value.low - 2, value.high), TABLE)
        test = self.pick(
            f"{name} {self.pick('>', '>=', '<', '<=', '!=', '==')} {limit}",
            f"{name} >= {limit} and {self.condition()}",
            f"{name} >= {limit} or {self.condition()}",
            f"uint64({name}) < uint64(50)",
        )
        sides = (
            indented([f"total += {table}[{index}]", *self.block(depth, self.pick(0, 1))]) for table in "ab"
        )
        return [f"{name} = {value.text}", f"if {test}:", *next(sides), "else:", *next(sides)]
