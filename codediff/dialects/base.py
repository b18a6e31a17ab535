"""The contract between a language and the views, the diff and the statistics."""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from pygments.lexer import Lexer
from pygments.lexers.special import TextLexer

from codediff.model.code import Code, Instruction, Line, Source
from codediff.model.errors import Error
from codediff.support.text import source_line

# What a line may not be reordered with:
Effect = Literal[
    "load",  # stores that may overlap, fences and branches
    "store",  # those, and loads that may overlap
    "warp",  # fences and branches, since it matters which of the warp's threads take part
    "fence",  # any line with an effect
    "control",  # likewise
    "pinned",  # any line at all
]


class UnreadLine(Error):
    """A line that looks like an instruction and is none. To skip it could hide a difference."""

    def __init__(self, row: int, text: str) -> None:
        super().__init__(
            f"Line {row + 1} looks like an instruction, and cannot be read: {' '.join(text.split())[:200]}",
            "Mend or remove that line, or write the file again with the tool that made it.",
        )
        self.row, self.text = row, text

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return UnreadLine, (self.row, self.text)


class Surroundings(NamedTuple):
    """What a kernel does that none of its lines shows."""

    attributes: Mapping[str, str] = {}  # in words: "static shared memory" is "256 B"
    data: str | None = None  # a digest of what it may read at places not known before the run


class Access(NamedTuple):
    """Where a load or a store goes. Two with one base and distant offsets cannot meet."""

    space: str
    base: tuple[int, ...] | None = None  # which of the instruction's reads form the address
    offset: int = 0
    size: int = 0
    variable: str = ""  # the base, where that is a name and no register


class Flow(NamedTuple):
    """What a line does to values and to control."""

    key: str  # the line with its registers and labels masked
    reads: tuple[str, ...] = ()  # registers and labels, in operand order; a guard's register leads
    writes: tuple[str, ...] = ()  # a label writes its own name
    guard: str | None = None  # "P0" or "!P0": the instruction may do nothing
    targets: tuple[str, ...] = ()  # labels that it may jump to
    falls_through: bool = True
    effect: Effect | None = None
    access: Access | None = None
    calls: str | None = None  # a function that takes its arguments in the caller's registers
    copies: bool = False  # it moves its one read to its one write
    returns: bool = False
    jumps_blindly: bool = False  # to places that the text does not name
    hands_over: tuple[str, ...] = ()  # registers that code outside the listing may read, if it goes there
    is_late: bool = False  # it still uses its registers after it is issued, until a fence


class Dialect:
    """A language's reader. This one reads plain text, and each language overrides what it knows better."""

    assigns_once = False  # each name has one writer, which a reader may precede

    def entries(self, text: str) -> list[str]:
        """The symbols of the kernels in a file, or of its functions if it has none."""
        return []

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

    def surroundings(self, code: Code) -> Surroundings:
        return Surroundings()


def locator(code: Code) -> Callable[[str, int], Source | None]:
    """The code's locator, asked once for each place."""
    locate = code.locate or source_line
    known: dict[tuple[str, int], Source | None] = {}

    def remembered(file: str, line: int) -> Source | None:
        if (file, line) not in known:
            known[file, line] = locate(unescaped_path(file), line)
        return known[file, line]

    return remembered


def unescaped_path(file: str) -> str:
    """A compiler writes the `é` of a path as `\\303\\251`, and we give it to ptxas as `&#233;`."""
    file = re.sub(r"&#\d+;", lambda match: html.unescape(match[0]), file)
    return re.sub(
        r"(?:\\+[23][0-7]{2}){2,}",
        lambda match: bytes(int(code, 8) for code in re.findall(r"\d+", match[0])).decode(errors="replace"),
        file,
    )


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


def in_call_order(entry: str | None, uses: Mapping[str, Iterable[str]]) -> list[str]:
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
