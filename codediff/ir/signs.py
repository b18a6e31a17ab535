"""Removes the sign tests that can have only one answer.

Numba tests every index, so that `x[-1]` works, and does not know that `cuda.grid()` is never negative.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from codediff.ir import ptx

_MOST_STEPS = 2**48  # instructions that one thread can run: days of them
_SMALL_STEP = 2**10
_PLAIN_RISES = 2  # a bound that rises more often may be a loop's counter
_MOST_RISES = 24  # and one that still rises after these may overflow
_SPECIAL = {"%tid": 1023, "%ntid": 1024, "%ctaid": 2**31 - 2, "%nctaid": 2**31 - 1}
_DIRECTIVE = re.compile(r"^\s*\.(?:loc|file)\b.*", re.MULTILINE)
_STATEMENT = re.compile(r"(?<![\w.%$])([a-z][\w.:]*)\s*(\{[^;]*?\}|\([^;]*?\)|[^,;]*)([^;]*);")
_KNOWN = re.compile(
    r"(mov|add|mul\.lo|mul\.wide|mad\.lo|shl|shr|and|or|selp|cvt)(?:\.[su](32|64))?\.[sub](32|64)"
)
_SIGN_TEST = re.compile(
    r"(\bshr\.s64\s+%\w+,\s*)(%\w+)(?=,\s*63;)"
    r"|(\bsetp\.(?:lt|ge)\.s64\s+%\w+,\s*)(%\w+)(?=,\s*0;)"
    r"|(\bsetp\.(?:lt|le|gt|ge)\.s64\s+%\w+,\s*)(%\w+)(?=,\s*-[1-9]\d{0,9};)"
)


class _Bound(NamedTuple):
    """A value from 0 to `base + rate * steps`, once its thread has run that many instructions."""

    base: int
    rate: int = 0


class _Definition(NamedTuple):
    opcode: str
    sources: tuple[str, ...]


@functools.lru_cache(maxsize=4)
def without_sign_tests(body: str) -> str:
    """A function's body, with 0 standing in for each tested value that cannot be negative."""
    proved = never_negative(body)

    def folded(test: re.Match[str]) -> str:
        start, register = filter(None, test.groups())
        return f"{start}0" if register in proved else test[0]

    return _SIGN_TEST.sub(folded, body)


def never_negative(body: str, most_steps: int = _MOST_STEPS) -> set[str]:
    """The registers that no assignment, in whatever order, can make negative."""
    definitions = _definitions(body)
    readers = defaultdict(list)
    for register, own in definitions.items():
        for source in {source for definition in own for source in definition.sources}:
            readers[source].append(register)
    bounds: dict[str, _Bound | None] = dict.fromkeys(definitions, _Bound(0))
    rises = dict.fromkeys(definitions, 0)

    def bound_of(operand: str) -> _Bound | None:
        if re.fullmatch(r"0|[1-9]\d*|0x[0-9a-f]+", operand):
            return _Bound(int(operand, 0))
        name, _, axis = operand.partition(".")
        return _Bound(_SPECIAL[name]) if axis and name in _SPECIAL else bounds.get(operand)

    stale = set(definitions)
    while stale:
        for register in filter(stale.__contains__, definitions):
            stale.discard(register)
            old, counts = bounds[register], rises[register] >= _PLAIN_RISES
            new = _either(old, *(_result(own, bound_of, most_steps, counts) for own in definitions[register]))
            if new != old:
                rises[register] += 1
                bounds[register] = new if rises[register] <= _MOST_RISES else None
                stale.update(readers[register])
    return {register for register, bound in bounds.items() if bound}


def _definitions(body: str) -> dict[str, list[_Definition]]:
    """Whatever stands first in an instruction counts as written by it, unless it is an address."""
    definitions = defaultdict(list)
    for opcode, first, rest in _STATEMENT.findall(_DIRECTIVE.sub("", ptx.without_comments(body))):
        sources = tuple(source.strip() for source in rest.split(",")[1:])
        for register in () if first.startswith("[") else re.findall(r"%\w+", first):
            definitions[register].append(_Definition(opcode if register == first.strip() else "", sources))
    return definitions


def _either(*bounds: _Bound | None) -> _Bound | None:
    known = [bound for bound in bounds if bound]
    if len(known) < len(bounds):
        return None
    return _Bound(max(bound.base for bound in known), max(bound.rate for bound in known))


def _result(
    definition: _Definition, bound_of: Callable[[str], _Bound | None], steps: int, counts: bool
) -> _Bound | None:
    if not (known := _KNOWN.fullmatch(definition.opcode)):
        return None
    name, source_bits = known[1], int(known[3])
    bits = int(known[2] or source_bits) * (2 if name == "mul.wide" else 1)

    def within(bound: _Bound | None, bits: int) -> _Bound | None:
        return bound if bound and bound.base + bound.rate * steps < 2 ** (bits - 1) else None

    sources = [within(bound_of(source), source_bits) for source in definition.sources]
    shift = int(definition.sources[-1]) if re.fullmatch(r"[1-5]?\d|6[0-3]", definition.sources[-1]) else None
    match name, sources:
        case "mov" | "cvt", [only]:
            result = only
        case "selp", [first, second, _]:
            result = _either(first, second)
        case "and", [first, second]:
            result = _either(first, second) or first or second
        case "add" | "or", [_Bound() as first, _Bound() as second]:
            result = _sum(first, second, counts=counts and bits == 64)
        case "mul.lo" | "mul.wide", [_Bound() as first, _Bound() as second]:
            result = _product(first, second)
        case "mad.lo", [_Bound() as first, _Bound() as second, _Bound() as third]:
            product = _product(first, second)
            result = product and _sum(product, third, counts=False)
        case "shl", [_Bound() as first, _] if shift is not None:
            result = _product(first, _Bound(2**shift))
        case "shr", [_Bound() as first, _] if shift is not None:
            result = first if first.rate else _Bound(first.base >> shift)
        case _:
            result = None
    return within(result, bits)


def _sum(first: _Bound, second: _Bound, counts: bool) -> _Bound:
    """Adding takes a step, so a small constant can go into the rate, and a loop's counter stays bounded."""
    for counter, step in ((first, second), (second, first)) if counts else ():
        if not step.rate and step.base <= _SMALL_STEP:
            return _Bound(counter.base, max(counter.rate, step.base))
    return _Bound(first.base + second.base, first.rate + second.rate)


def _product(first: _Bound, second: _Bound) -> _Bound | None:
    if first.rate and second.rate:
        return None
    return _Bound(first.base * second.base, first.base * second.rate + first.rate * second.base)
