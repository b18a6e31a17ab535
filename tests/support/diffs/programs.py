"""Random but well-formed SASS and PTX, for property tests and benchmarks."""

import random
from typing import NamedTuple

REGISTERS = range(4, 40)
_SASS = {
    "add": "FADD {d}, {a}, -{b}",
    "mul": "FMUL {d}, {a}, {n}",
    "shift": "SHF.L.U32 {d}, {a}, {n:#x}, {b}",
    "load": "LDS {d}, [{a}+{n:#x}]",
    "store": "STS [{a}+{n:#x}], {b}",
    "test": "ISETP.GT.AND P0, PT, {a}, {n:#x}, PT",
    "branch": "@P0 BRA `(.L_x_{n})",
    "label": ".L_x_{n}:",
    "start": "LDC {d}, c[0x0][{n:#x}]",
}
_PTX = {
    "add": "sub.f32 {d}, {a}, {b}",
    "mul": "mul.lo.s32 {d}, {a}, {n}",
    "shift": "shf.l.wrap.b32 {d}, {a}, {b}, {n}",
    "load": "ld.shared.b32 {d}, [{a}+{n}]",
    "store": "st.shared.b32 [{a}+{n}], {b}",
    "test": "setp.gt.s32 %p0, {a}, {n}",
    "branch": "@%p0 bra $L__BB0_{n}",
    "label": "$L__BB0_{n}:",
    "start": "ld.const.b32 {d}, [{n}]",
}


class Step(NamedTuple):
    kind: str
    d: int = 0
    a: int = 0
    b: int = 0
    n: int = 0


def program(seed, length):
    """Every register is written before it is read; branches go forwards and backwards."""
    generator = random.Random(seed)
    steps = [Step("start", register, n=4 * register) for register in REGISTERS]
    labels = 0
    while len(steps) < length:
        kind = generator.choices(["add", "mul", "shift", "load", "store", "jump"], [8, 4, 3, 3, 2, 0.5])[0]
        d, (a, b), n = (
            generator.choice(REGISTERS),
            generator.sample(REGISTERS, 2),
            4 * generator.randrange(1, 64),
        )
        if kind == "jump":
            target = labels if generator.random() < 0.7 else max(0, labels - 1)
            steps += [
                Step("test", a=a, n=n),
                Step("branch", n=target),
                Step("mul", d, a, b, n),
                Step("label", n=labels),
            ]
            labels += 1
        else:
            steps.append(Step(kind, d, a, b, n))
    return steps


def branchy(length):
    """A loop of short `if`s, some of which leave it. Half of the registers are written only at the start."""
    generator = random.Random(0)
    steps = [*(Step("start", register, n=4 * register) for register in REGISTERS), Step("label", n=0)]
    kept, changed = REGISTERS[: len(REGISTERS) // 2], REGISTERS[len(REGISTERS) // 2 :]
    for label in range(2, length // 5):
        d, a, n = generator.choice(changed), generator.choice(kept), 4 * generator.randrange(1, 64)
        target = label if label % 8 else 1
        steps += [
            Step("test", a=d, n=n),
            Step("branch", n=target),
            Step("add", d, d, a),
            Step("store", a=a, b=d, n=n),
        ]
        steps.append(Step("label", n=label))
    return [
        *steps,
        Step("branch", n=0),
        Step("label", n=1),
        *(Step("store", a=kept[0], b=d) for d in changed),
    ]


def renamed(steps, seed):
    names = dict(zip(REGISTERS, random.Random(seed).sample(REGISTERS, len(REGISTERS)), strict=True)) | {0: 0}
    return [step._replace(d=names[step.d], a=names[step.a], b=names[step.b]) for step in steps]


def text(steps, language):
    forms, prefix = (_SASS, "R") if language == "sass" else (_PTX, "%r")
    rows = [
        forms[s.kind].format(d=f"{prefix}{s.d}", a=f"{prefix}{s.a}", b=f"{prefix}{s.b}", n=s.n) for s in steps
    ]
    if language == "ptx":
        body = "\n".join(row if row.endswith(":") else f"\t{row};" for row in rows)
        header = ".version 8.0\n.target sm_90\n.address_size 64"
        return f"{header}\n.entry k()\n{{\n.reg .b32 %r<40>;\n.reg .pred %p<1>;\n{body}\nret;\n}}\n"
    addresses = iter(range(0, 1 << 30, 16))
    body = "\n".join(
        row if row.endswith(":") else f"        /*{next(addresses):04x}*/  {row} ;" for row in [*rows, "EXIT"]
    )
    return f'\t.target\tsm_90\n\t.section\t.text.k,"ax",@progbits\nk:\n{body}\n'
