"""A compiler's text: as it came (`Code`), and as a dialect read it (`Document`)."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Source(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    text: str  # without its line end; empty where the file cannot be read

    @property
    def function(self) -> str:
        """The name of the device function that it stands in; empty for a line of the kernel itself."""
        return ""

    @property
    def in_words(self) -> str:
        return f"line {self.line} of {self.function}" if self.function else f"line {self.line}"


class CalleeSource(Source):
    """A line of a function that the kernel calls. It still equals the plain `Source` of that line."""

    _function: str

    @classmethod
    def of(cls, source: Source, function: str) -> "CalleeSource":
        named = cls(*source)
        named._function = function
        return named

    @property
    def function(self) -> str:
        return self._function


# Turns a compiler's (file, line) into the user's line, or None for a line inside a library.
Locator = Callable[[str, int], Source | None]


@dataclass(frozen=True)
class Origin:
    """Which compiler made some code: what a view's header says."""

    arch: str | None = None
    route: str | None = None
    tool: str | None = None  # with its version: "ptxas 13.3.73"
    notes: tuple[str, ...] = ()  # the controls in force, and anything done on the user's behalf

    def __str__(self) -> str:
        route = self.route and f"route {self.route}"
        return " · ".join(part for part in (self.arch, route, self.tool, *self.notes) if part)


@dataclass(frozen=True)
class Code:
    """One stage, exactly as its compiler printed it."""

    text: str = field(repr=False)
    language: str  # the name of a dialect
    name: str = ""  # the kernel as its author knows it
    origin: Origin = Origin()
    entry: str | None = None  # its symbol; clean-up keeps it and what it calls
    # The same stage built with line information. It lends its source lines to `text`, and is never shown.
    with_lines: str | None = field(default=None, repr=False)
    # For a stage that the front end prints itself: the (file, line) of each line of `text`.
    locations: tuple[tuple[str, int] | None, ...] = field(default=(), repr=False)
    locate: Locator | None = field(default=None, repr=False, compare=False)
    data: str | None = None  # a digest of constants that the text only points at
    cubin: bytes | None = field(default=None, repr=False)  # what the text is a disassembly of
    unused: frozenset[str] = frozenset()  # the cubin's variables that the kernel's PTX never names
    work: float = 1  # how many threads of the user's launch one thread of this code stands for


class Referent(NamedTuple):
    """A variable, a constant or a function that an instruction refers to by a place or by a short name."""

    name: str  # in full; empty where the compiler made it up
    content: str | None = None  # a digest, with all that it points at; None where the input does not tell


class Instruction(NamedTuple):
    """What statistics and diffs need to know about one instruction, in any language."""

    opcode: str  # the base mnemonic: "LDG", "ld"
    modifiers: tuple[str, ...] = ()  # without dots: ("E", "64"), ("global", "f32")
    operands: tuple[str, ...] = ()
    predicate: str | None = None  # "@!P0"
    # fp16, fp32, fp64, integer, tensor, special, convert, move, predicate, uniform, control, barrier, warp or nop;
    # or the memory that it reads or writes: global, shared, local, constant, generic, atomic or texture
    kind: str = "other"
    address: int | None = None
    schedule: int | None = None  # scheduling bits, where the text has encodings
    reuse: int = 0  # a bit for each operand that is kept in the reuse cache
    referent: Referent | None = None


class Line(NamedTuple):
    """One line of a document."""

    text: str
    source: Source | None = None  # the innermost line of the user's program, through inlining
    role: Literal["instruction", "label", "directive", "text"] = "text"
    instruction: Instruction | None = None
    function: str | None = None  # the readable name of the function that holds it
    callers: tuple[Source, ...] = ()  # the user's lines that `source` was inlined into, innermost first
    raw_index: int | None = None  # where it stands in the compiler's text
    lender_address: int | None = None  # of its like in the build that lent it its source

    @property
    def frames(self) -> tuple[Source, ...]:
        """The line's own source, then the calls that it was inlined into."""
        return (self.source, *self.callers) if self.source else ()


class Excerpt(NamedTuple):
    """The part of a document that some source lines became."""

    of: str  # "line 35"
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Document:
    """A stage, split into lines that know their meaning and their source."""

    code: Code
    lines: tuple[Line, ...] = field(repr=False)
    cleaned: bool = True
    excerpt: Excerpt | None = field(default=None, repr=False)

    def __hash__(self) -> int:
        return hash(self.code.text)  # a string keeps its hash, whereas that of the lines would be made anew

    @functools.cached_property
    def sources(self) -> dict[Source, None]:
        """The source lines of its code, in order of first use, and each caller before what it calls."""
        return dict.fromkeys(source for line in self.lines for source in reversed(line.frames))

    @property
    def shown(self) -> Sequence[int]:
        """The indices of the lines that a view shows."""
        return self.excerpt.indices if self.excerpt else range(len(self.lines))


class Delta(NamedTuple):
    """One figure on the two sides of a comparison."""

    label: str
    left: float | None
    right: float | None
    unit: str = ""
