"""Small random programs with branches and loops, and what each computes: an oracle for the diff."""

import random
from typing import NamedTuple

REGISTERS, PREDICATES = 4, 2
_MOST_STEPS = 400


class Step(NamedTuple):
    kind: str  # set, add, test, load, store, jump or label
    a: int = 0
    b: int = 0
    n: int = 0
    guard: tuple[int, bool] | None = None  # a predicate, and the value for which the step runs


def program(seed):
    """Every register is set first and stored last, so that each has a value and each value matters."""
    generator, labels = random.Random(seed), iter(range(1000))

    def guard():
        return generator.randrange(PREDICATES), generator.random() < 0.5

    def block(depth):
        for _ in range(generator.randint(1, 4)):
            kind = generator.choice(
                ["set", "set", "add", "test", "load", "store", *["if", "else", "loop"] * (depth < 2)]
            )
            first, second = next(labels), next(labels)
            if kind == "loop":
                yield from (
                    Step("label", n=first),
                    *block(depth + 1),
                    Step("load", 0, 0, generator.randrange(4)),
                )
                yield from (Step("test", 0, 0, 5), Step("jump", n=first, guard=(0, True)))
            elif kind in ("if", "else"):
                yield from (Step("jump", n=first, guard=guard()), *block(depth + 1))
                if kind == "else":
                    yield from (Step("jump", n=second), Step("label", n=first), *block(depth + 1))
                yield Step("label", n=second if kind == "else" else first)
            else:
                a, b = (
                    generator.randrange(PREDICATES if kind == "test" else REGISTERS),
                    generator.randrange(REGISTERS),
                )
                yield Step(kind, a, b, generator.randrange(8), guard() if generator.random() < 0.3 else None)

    return [
        *(Step("load", r, n=r) for r in range(REGISTERS)),
        *(Step("test", p, p + 1, 4) for p in range(PREDICATES)),
        *block(0),
        *(Step("store", r, n=8 + r) for r in range(REGISTERS)),
    ]


def sass(steps):
    def row(step):
        kind, a, b, n, guard = step
        text = {
            "set": f"MOV R{a}, {n:#x};",
            "add": f"IADD3 R{a}, R{b}, {n:#x}, RZ;",
            "test": f"ISETP.LT.AND P{a}, PT, R{b}, {n:#x}, PT;",
            "load": f"LDS R{a}, [{4 * n:#x}];",
            "store": f"STS [{4 * n:#x}], R{a};",
            "jump": f"BRA `(.L_x_{n});",
            "label": f".L_x_{n}:",
        }[kind]
        return f"@{'' if guard[1] else '!'}P{guard[0]} {text}" if guard else text

    return "\n".join([*map(row, steps), "EXIT;"])


def run(steps, seed):
    """The memory that it leaves; None if it does not end, or reads a register that nothing has written."""
    generator = random.Random(seed)
    memory, registers, predicates = [generator.randrange(8) for _ in range(8 + REGISTERS)], {}, {}
    places, position = {step.n: at for at, step in enumerate(steps) if step.kind == "label"}, 0
    try:
        for _ in range(_MOST_STEPS):
            if position == len(steps):
                return memory
            kind, a, b, n, guard = steps[position]
            position += 1
            if guard and predicates[guard[0]] != guard[1]:
                continue
            if kind in ("set", "add", "load"):
                registers[a] = n if kind == "set" else memory[n] if kind == "load" else registers[b] + n
            elif kind == "test":
                predicates[a] = registers[b] < n
            elif kind == "store":
                memory[n] = registers[a]
            elif kind == "jump":
                position = places[n]
    except KeyError:
        pass
    return None
