"""The contract between a language and the views, the diff and the statistics."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from pygments.lexer import Lexer
from pygments.lexers.special import TextLexer

from codediff.model.code import Code, Instruction, Line, Source
from codediff.support.text import source_line


class Access(NamedTuple):
    """Where a load or a store goes. Two with one base and distant offsets cannot meet."""

    space: str
    base: tuple[int, ...] | None = None  # which of the instruction's reads form the address
    offset: int = 0
    size: int = 0


class Flow(NamedTuple):
    """What a line does to values and to control."""

    key: str  # the line with its registers and labels masked
    reads: tuple[str, ...] = ()  # registers and labels, in operand order; a guard's register leads
    writes: tuple[str, ...] = ()  # a label writes its own name
    guard: str | None = None  # "P0" or "!P0": the instruction may do nothing
    targets: tuple[str, ...] = ()  # labels that it may jump to
    falls_through: bool = True
    effect: Literal["load", "store", "fence", "control"] | None = None  # what it may not be reordered with
    access: Access | None = None
    calls: str | None = None  # a function that takes its arguments in the caller's registers
    copies: bool = False  # it moves its one read to its one write


class Dialect:
    """Plain text. A language overrides what it knows better."""

    def lexer(self) -> Lexer:
        return TextLexer()

    def read(self, code: Code) -> Iterable[Line]:
        """The text without its noise, each line with its source."""
        locate = locator(code)
        for index, text in enumerate(code.text.splitlines()):
            place = code.locations[index] if index < len(code.locations) else None
            if text.strip():
                yield Line(text.rstrip(), place and locate(*place), raw_index=index)

    def flow(self, line: Line) -> Flow:
        return Flow(line.text)

    def describe(self, instruction: Instruction) -> str | None:
        """What the opcode does, in a line."""
        return None

    def figures(self, code: Code, lines: tuple[Line, ...]) -> dict[str, int | None]:
        """Statistics that the text itself states."""
        return {}


def locator(code: Code) -> Callable[[str, int], Source | None]:
    """The code's locator, asked once for each place."""
    locate = code.locate or source_line
    known: dict[tuple[str, int], Source | None] = {}

    def remembered(file: str, line: int) -> Source | None:
        if (file, line) not in known:
            known[file, line] = locate(file, line)
        return known[file, line]

    return remembered


def user_frames(frames: Iterable[Source | None]) -> tuple[Source | None, tuple[Source, ...]]:
    """An inlining chain, innermost first, as a line's `source` and `callers`."""
    kept = tuple(dict.fromkeys(frame for frame in frames if frame))
    return (kept[0], kept[1:]) if kept else (None, ())


def split_operands(text: str) -> tuple[str, ...]:
    """Split at the commas that are outside every bracket."""
    operands, depth, start = [], 0, 0
    for mark in re.finditer(r"[,(){}\[\]]", text):
        depth += (mark[0] in "({[") - (mark[0] in ")}]")
        if mark[0] == "," and depth == 0:
            operands.append(text[start : mark.start()].strip())
            start = mark.end()
    return (*operands, text[start:].strip()) if text.strip() else ()


def distinct_names(symbols: Iterable[str], readable: Callable[[str], str]) -> dict[str, str]:
    """A readable name for each symbol; namesakes are numbered in order."""
    names: dict[str, str] = {}
    uses: dict[str, int] = {}
    for symbol in symbols:
        if symbol not in names:
            name = readable(symbol)
            uses[name] = uses.get(name, 0) + 1
            names[symbol] = name if uses[name] == 1 else f"{name}${uses[name]}"
    return names


def called_first(entry: str | None, uses: Mapping[str, Iterable[str]]) -> list[str]:
    """The entry, then what it calls, in order of first use; every function if the entry is not among them.

    Compilers print functions in an order that can vary from run to run.
    """
    order = [entry] if entry is not None and entry in uses else list(uses)
    seen = set(order)
    for function in order:  # it grows as callees are found
        for name in uses[function] if len(seen) < len(uses) else ():
            if name in uses and name not in seen:
                seen.add(name)
                order.append(name)
    return order


def opcode_table(text: str) -> dict[str, tuple[str, str]]:
    """Each opcode's kind and description, from rows of `OPCODES | description` under `[kind]` headings."""
    kind, table = "other", dict[str, tuple[str, str]]()
    for row in filter(None, map(str.strip, text.splitlines())):
        if row.startswith("["):
            kind = row[1:-1]
        else:
            opcodes, _, description = row.partition(" | ")
            table |= dict.fromkeys(opcodes.split(), (kind, description))
    return table
