"""Statements on real and complex numbers with all their digits, whose rounding shows any change in what is fused."""

from tests.support.fuzzing.expressions import ROW, TABLE, Expressions

# The type of the arithmetic, and that of the arrays. NumPy has no bfloat16.
REAL_TYPES = {name: name for name in ("float16", "float32", "float64", "complex64", "complex128")}
REAL_TYPES["bfloat16"] = "float32"
_OF_ANY_REAL = ("exp", "log", "sqrt", "sin", "cos", "tanh")
_OF_WIDE_REALS = ("tan", "atan", "erf", "log2", "log1p", "expm1", "sinh", "fabs")
_OF_COMPLEX = ("exp", "sqrt", "sin", "log")


class Reals(Expressions):
    """The variables `g` and `h`, and the local array `kept`, carry values from one statement to the next."""

    real_type = "float32"
    has_math = False

    def real_variables(self):
        return [
            f"g, h = {self.real_load()}, {self.real_load()} * {self.real_load()}",
            f"kept = cuda.local.array(3, {REAL_TYPES[self.real_type]})",
            f"kept[0] = kept[1] = kept[2] = {self.stored(self.real_load())}",
        ]

    def real_results(self):
        return [f"y[{self.own}, 0] = {self.stored('g')}", f"y[{self.own}, 1] = {self.stored('h')}"]

    def typed(self, value):
        return f"{self.real_type}({value})"

    def loaded(self, element):
        return self.typed(element) if self.real_type == "bfloat16" else element

    def stored(self, value):
        return f"float32({value})" if self.real_type == "bfloat16" else value

    def real_load(self):
        return self.loaded(f"x[{self.pick(self.index(TABLE), self.fitted(self.integers[-1], TABLE), 0)}]")

    def real_place(self):
        return self.pick(f"y[{self.own}, {self.pick(2, ROW - 1)}]", f"kept[{self.index(3)}]")

    def real(self, depth):
        is_half = self.real_type.endswith("16")
        if not depth:
            number = self.pick("0.25", "1.3", "2.0", "n", self.integers[-1].text)
            constant = self.typed(f"float32({number})") if is_half else self.pick(number, self.typed(number))
            constant = f"({constant} * {self.real_load()})"
            return self.pick(
                self.real_load(), self.real_load(), "g", "h", self.loaded(self.real_place()), constant
            )
        p, q, r = (self.real(self.random.randrange(depth)) for _ in range(3))
        forms = [f"({p} * {q} + {r})", f"({p} - {q} * {r})", f"({p} * {q})", f"({p} + {q})", f"(-{p} * {q})"]
        forms += [f"({p} / {q})", f"mixed({p}, {q}, {r})", f"({p} * {q} + {r} * {p})"]
        forms += [f"({p} if {self.condition()} else {q})", *([] if is_half else [f"({p}) ** 2"])]
        return self.function(p, q) if self.has_math and self.random.random() < 0.35 else self.pick(*forms)

    def function(self, p, q):
        if self.real_type.startswith("complex"):
            return self.pick(f"cmath.{self.pick(*_OF_COMPLEX)}({p})", f"(abs({p}) * {q})", f"{p}.conjugate()")
        is_half = self.real_type.endswith("16")
        call = f"math.{self.pick(*_OF_ANY_REAL, *(() if is_half else _OF_WIDE_REALS))}({p})"
        if is_half:
            return self.typed(self.pick(call, f"({q} / {self.typed(call)})"))
        return self.pick(
            call,
            call,
            f"({q} / {call})",
            f"({q} * {call})",
            f"abs({p}) ** {self.pick('0.5', self.typed('-1.5'), 'n', self.typed('n'), q)}",
            f"math.{self.pick('hypot', 'atan2', 'copysign')}({p}, {q})",
            f"({q} * math.{self.pick('log', 'exp', 'sqrt')}({self.typed(self.integers[-1].text)}))",
            f"{self.pick('min', 'max')}({p}, {q})",
        )

    def real_arithmetic(self):
        target, operator, value = (
            self.pick("g", "h", "g", "h", None),
            self.pick("", "+", "+", "-"),
            self.real(2),
        )
        if target:
            return [f"{target} = {self.typed(f'{target} {operator} {value}' if operator else value)}"]
        place = self.real_place()
        return [f"{place} = {self.stored(f'{self.loaded(place)} {operator} {value}' if operator else value)}"]
