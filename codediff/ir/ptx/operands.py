"""What an instruction's operands can be, and how they are written."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

NAME = r"[A-Za-z_$%][\w$]*"
INTEGER = r"0[xX][0-9a-fA-F]{1,32}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19}"
_SPECIAL = re.compile(
    r"%(?:(?:n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)(?:\.[xyzw])?|laneid|n?warpid|n?smid|gridid"
    r"|is_explicit_cluster|cluster_n?ctarank|lanemask_(?:eq|le|lt|ge|gt)|clock(?:_hi|64)?|pm[0-7](?:_64)?"
    r"|envreg\d\d?|globaltimer(?:_lo|_hi)?|reserved_smem_offset_\w+|(?:total|aggr|dynamic)_smem_size"
    r"|current_graph_exec)"
)
_INTEGER = re.compile(rf"([+-]?)\s*({INTEGER})U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][+-]?\d+)?")
_NAMED = re.compile(rf"(!?)\s*({NAME})\s*(?:\+\s*(.+))?", re.DOTALL)
_PUNCTUATION = re.compile(r"[,()\[\]{}]")
_MOST_NESTING = 4


@dataclass(frozen=True, slots=True)
class Register:
    name: str  # unique in its function: one that an inner scope declares ends in `@` and that scope's number
    bits: int = 0  # as declared; 1 for a predicate
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Special:
    name: str  # "%tid.x"


@dataclass(frozen=True, slots=True)
class Integer:
    value: int


@dataclass(frozen=True, slots=True)
class Float:
    pattern: int  # its bits
    bits: int  # 32 or 64


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, a parameter, a function or a label, unique as a register is; or `_`, which drops a result."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Address:
    base: Register | Symbol | Integer
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Group:
    """`{a, b}`, `(a, b)`, `a|b`, or a texture's `[handle, {x, y}]`."""

    items: tuple["Operand", ...]
    bracket: str  # "{", "(", "|" or "["


@dataclass(frozen=True, slots=True)
class Unread:
    """Text that is none of the others, which makes its statement unknown."""

    text: str
    items: tuple["Operand", ...] = ()  # the names in it


Operand = Register | Special | Integer | Float | Symbol | Address | Group | Unread
Lookup = Callable[[str], Register | Symbol | None]
_WORDS: dict[str, Operand] = {"WARP_SZ": Integer(32), "_": Symbol("_")}


def split(text: str) -> list[str]:
    """Splits operands at the commas that no bracket encloses."""
    if "{" not in text and "(" not in text:
        return [part.strip() for part in text.split(",")] if text.strip() else []
    parts, start, depth = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] != ",":
            depth += 1 if mark[0] in "([{" else -1
        elif depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def integer(text: str) -> int | None:
    if not (match := _INTEGER.fullmatch(text)):
        return None
    digits = match[2]
    value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    return -value if match[1] == "-" else value


def read(text: str, lookup: Lookup, depth: int = 0) -> Operand:
    if found := lookup(text):
        return found
    if text[:1] + text[-1:] in ("{}", "()", "[]") and depth < _MOST_NESTING:
        items = tuple(read(part, lookup, depth + 1) for part in split(text[1:-1]))
        if text[0] != "[" or len(items) > 1:
            return Group(items, text[0])
        if address := _address(text[1:-1].strip(), lookup):
            return address
    elif text.count("|") == 1 and not depth:
        return Group(tuple(read(part.strip(), lookup, 1) for part in text.split("|")), "|")
    elif simple := _constant(text) or _named(text, lookup):
        return simple
    return Unread(text, tuple(filter(None, map(lookup, re.findall(rf"(?<![\w.$]){NAME}", text)))))


def leaves(operand: Operand) -> Iterator[Operand]:
    """The operand, and all that it is made of."""
    yield operand
    if isinstance(operand, Address):
        yield operand.base
    elif isinstance(operand, Group | Unread):
        for item in operand.items:
            yield from leaves(item)


def _constant(text: str) -> Operand | None:
    if (value := integer(text)) is not None:
        return Integer(value)
    if match := _FLOAT_BITS.fullmatch(text):
        return Float(int(text[2:], 16), 32 if match[1] else 64)
    if _DECIMAL.fullmatch(text):
        return Float(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
    if _SPECIAL.fullmatch(text):
        return Special(text)
    return _WORDS.get(text)


def _named(text: str, lookup: Lookup) -> Operand | None:
    """`!p`, or `variable+8`."""
    if not (match := _NAMED.fullmatch(text)):
        return None
    found = lookup(match[2])
    if isinstance(found, Register) and match[1] and not match[3]:
        return Register(found.name, found.bits, negated=True)
    if isinstance(found, Symbol) and not match[1] and (offset := integer(match[3] or "")) is not None:
        return Symbol(found.name, offset)
    return None


def _address(text: str, lookup: Lookup) -> Address | None:
    if (absolute := integer(text)) is not None:
        return Address(Integer(absolute))
    name, plus, rest = text.partition("+")
    base, offset = lookup(name.strip()), integer(rest.strip()) if plus else 0
    return Address(base, offset) if base and offset is not None else None
