"""The one PTX parser. Every piece keeps its offsets in the text, which is never rebuilt, so nothing is lost.

Parsing a module only finds its functions and variables. A function's statements are read when first asked for.
"""

import bisect
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from codediff.ir.ptx.operands import NAME, Register, integer, split
from codediff.ir.ptx.statements import Statement, read_body
from codediff.ir.ptx.variables import Variable, declared
from codediff.model.errors import Error
from codediff.support import collector
from codediff.support.memo import Memo

_STRING = r'"[^"\n]*"'
_COMMENT_OR_STRING = re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|{_STRING}", re.DOTALL)
_BRACE = re.compile(rf"[{{}}]|{_STRING}")
_END = re.compile(rf"[{{}};]|{_STRING}")
_NOT_BLANK = re.compile(r"\S")
_NAME = re.compile(rf"(?<![\w.$]){NAME}")
_WITHOUT_SEMICOLON = re.compile(
    r"\.(?P<version>version)\s+\d+\.\d+|\.(?P<target>target)\s+\w+(?:\s*,\s*\w+)*"
    r"|\.(?P<address_size>address_size)\s+\d+|\.(?P<file>file)\b[^\n]*|(?P<debug>@@DWARF|\.loc\b)[^\n]*"
)
_FILE = re.compile(r'\.file\s+(\d{1,9})\s+"([^"\n]*)"')
_HEADER = re.compile(
    r"(?:\.(?:visible|extern|weak)\s*)*(?P<keyword>\.(?:entry|func))\b\s*"
    r"(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?"
    rf"(?:\((?P<results>[^()]*)\)\s*)?(?P<name>{NAME})(?:\s*\((?P<parameters>[^()]*)\))?"
)
_DIRECTIVE = re.compile(
    rf"\.pragma\s*{_STRING}(?:\s*,\s*{_STRING})*\s*;|\.(\w+)((?:\s+\d\w*(?:\s*,\s*\d\w*)*)?)"
)
_KNOWN_DIRECTIVES = frozenset(
    {"maxnreg", "maxntid", "reqntid", "minnctapersm", "maxnctapersm", "noreturn", "pragma"}
    | {"explicitcluster", "reqnctapercluster", "maxclusterrank", "blocksareclusters"}
    | {"abi_preserve", "abi_preserve_control"}
)

ItemKind = Literal[
    "version",
    "target",
    "address_size",
    "file",
    "debug",
    "pragma",
    "alias",
    "variables",
    "function",
    "unknown",
]


class Item(NamedTuple):
    """A statement outside any function, or a whole function. Only blanks and comments lie between items."""

    kind: ItemKind
    start: int
    end: int
    names: tuple[str, ...] = ()  # what it declares


class Directive(NamedTuple):
    """One of those between a function's parameters and its body, such as `.maxntid 256, 1, 1`."""

    name: str
    values: tuple[int, ...]
    start: int
    end: int


@dataclass(eq=False)
class Function:
    """A kernel or a device function, by offsets into the module's text."""

    name: str
    is_kernel: bool
    start: int  # its `.entry` or `.func`
    body: int | None  # its opening brace; None for a declaration
    end: int
    module: "Module" = field(repr=False)
    header: re.Match[str] = field(repr=False)  # up to the end of its parameters
    # Results name its statements, blocks and values by identity, so there is one set of them while it lives.
    once: Memo = field(default_factory=Memo, init=False, repr=False)

    @functools.cached_property
    def parameters(self) -> tuple[Variable, ...]:
        return self._declared("parameters")

    @functools.cached_property
    def results(self) -> tuple[Variable, ...]:
        return self._declared("results")

    @functools.cached_property
    def directives(self) -> tuple[Directive, ...]:
        found = _DIRECTIVE.finditer(self.module.code, self.header.end(), self.body or self.end)
        return tuple(
            Directive(m[1] or "pragma", tuple(integer(n) or 0 for n in split(m[2] or "")), *m.span())
            for m in found
        )

    def directive(self, name: str) -> tuple[int, ...] | None:
        return next((found.values for found in self.directives if found.name == name), None)

    @functools.cached_property
    def statements(self) -> list[Statement]:
        """All that stands between the function's braces."""
        if self.body is None:
            return []
        own, module, start = (*self.results, *self.parameters), self.module, self.body + 1
        with collector.relaxed():
            return self.once(
                "statements", lambda: read_body(module.code, start, self.end - 1, own, module.declared_by)
            )

    @functools.cached_property
    def instructions(self) -> list[Statement]:
        return [statement for statement in self.statements if statement.kind == "instruction"]

    @functools.cached_property
    def unknown(self) -> str | None:
        """The first thing in it that the parser does not know."""
        texts = (
            *(text for part in ("results", "parameters") for text in self._texts(part) if not declared(text)),
            *(f".{found.name}" for found in self.directives if found.name not in _KNOWN_DIRECTIVES),
            *(statement.text for statement in self.statements if not statement.is_known),
        )
        return " ".join(texts[0].split()) if texts else None

    @property
    def calls_indirectly(self) -> bool:
        return any(isinstance(statement.callee, Register) for statement in self.instructions)

    def _texts(self, part: str) -> list[str]:
        return split(self.header[part] or "")

    def _declared(self, part: str) -> tuple[Variable, ...]:
        return tuple(variable for text in self._texts(part) for variable in declared(text) or ())


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.code = without_comments(text)
        self.functions: list[Function] = []  # declarations too
        self.variables: dict[str, Variable] = {}
        self.items = list(self._items())
        self.definitions = {f.name: f for f in self.functions if f.body is not None}
        self.declared_by = {name: item for item in self.items for name in item.names}
        bodies = {f.end: f.name for f in self.definitions.values()}
        self.declared_by |= {bodies[item.end]: item for item in self.items if item.end in bodies}

    def function(self, name: str) -> Function:
        if name not in self.definitions:
            raise Error(f"The PTX does not define {name}.", "Choose another kernel with entry=.")
        return self.definitions[name]

    def code_of(self, item: Item) -> str:
        return self.code[item.start : item.end]

    @functools.cached_property
    def files(self) -> dict[int, str]:
        found = (_FILE.match(self.code_of(item)) for item in self.items if item.kind == "file")
        return {int(match[1]): match[2] for match in found if match}

    def line_of(self, offset: int) -> int:
        """The line that an offset lies in, counted from 0."""
        return bisect.bisect_left(self._line_ends, offset)

    def named_in(self, code: str) -> list[str]:
        """The module's functions and variables that a piece of it mentions."""
        return [name for name in dict.fromkeys(_NAME.findall(code)) if name in self.declared_by]

    def reached(self, entry: str) -> list[str]:
        """`entry`, and each function and variable that it names, directly or not, in the order of first mention.

        It goes by names alone, so it holds for unknown statements too, and reads no function's statements.
        """
        found, seen = [entry], {entry}
        for name in found:
            if (item := self.declared_by.get(name)) and len(seen) < len(self.declared_by):
                new = [other for other in self.named_in(self.code_of(item)) if other not in seen]
                seen.update(new)
                found += new
        return found

    def reached_functions(self, entry: str) -> list[Function]:
        """The functions with a body that a kernel reaches, `entry` first."""
        return [self.definitions[name] for name in self.reached(entry) if name in self.definitions]

    def unknown(self, entry: str) -> str | None:
        """The first thing that the parser does not know, outside functions or in one that `entry` reaches."""
        outside = (" ".join(self.code_of(item).split()) for item in self.items if item.kind == "unknown")
        inside = (function.unknown for function in self.reached_functions(entry))
        return next(outside, None) or next(filter(None, inside), None)

    @functools.cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def _items(self) -> Iterator[Item]:
        position = 0
        while first := _NOT_BLANK.search(self.code, position):
            item = self._item(first.start())
            position = item.end
            yield item

    def _item(self, start: int) -> Item:
        code = self.code
        if line := _WITHOUT_SEMICOLON.match(code, start):
            return Item(line.lastgroup, start, line.end())  # type: ignore[arg-type]
        if header := _HEADER.match(code, start):
            return self._function(header)
        if code.startswith(".section", start):
            opening = code.find("{", start)
            return Item("debug", start, _after_block(code, opening) if opening >= 0 else len(code))
        end = _statement_end(code, start)
        text = code[start:end]
        if variables := declared(text):
            self.variables |= {variable.name: variable for variable in variables}
            return Item("variables", start, end, tuple(variable.name for variable in variables))
        if text.startswith(".alias"):
            return Item("alias", start, end, tuple(_NAME.findall(text)[:1]))
        return Item("pragma" if text.startswith(".pragma") else "unknown", start, end)

    def _function(self, header: re.Match[str]) -> Item:
        code, position = self.code, header.end()
        while (mark := _END.search(code, position)) and mark[0][0] == '"':
            position = code.find(";", mark.end()) + 1 or len(code)  # the end of a .pragma
        if not mark or mark[0] == "}":
            raise _broken()
        body, end = (mark.start(), _after_block(code, mark.start())) if mark[0] == "{" else (None, mark.end())
        name, is_kernel = header["name"], header["keyword"] == ".entry"
        self.functions.append(Function(name, is_kernel, header.start("keyword"), body, end, self, header))
        return Item("function", header.start(), end, (name,))


@functools.lru_cache(maxsize=32)
def parse(text: str) -> Module:
    return Module(text)


@functools.lru_cache(maxsize=8)
def without_comments(text: str) -> str:
    """The text with its comments blanked, so that offsets and line numbers stay."""
    return _COMMENT_OR_STRING.sub(_blanked, text)


def _blanked(match: re.Match[str]) -> str:
    return match[0] if match[0][0] == '"' else "\n".join(" " * len(line) for line in match[0].split("\n"))


def _after_block(code: str, opening: int) -> int:
    depth = 0
    for mark in _BRACE.finditer(code, opening):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0:
            return mark.end()
    raise _broken()


def _statement_end(code: str, start: int) -> int:
    """Text that is not PTX ends with its line, so that it does not swallow a function that follows."""
    if code[start] not in ".{}":
        return line_end if (line_end := code.find("\n", start)) >= 0 else len(code)
    position = start
    while mark := _END.search(code, position):
        if mark[0] == "}":
            raise _broken()
        if mark[0] == ";":
            return mark.end()
        if mark[0] != "{":
            position = mark.end()
            continue
        position = _after_block(code, mark.start())
        if "=" not in code[start : mark.start()]:
            return position
    return len(code)


def _broken() -> Error:
    return Error("The PTX ends inside a function, or its braces do not match.", "Export the file again.")
