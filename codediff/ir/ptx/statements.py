"""A function's body as statements, each with its place in the module's text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codediff.ir.ptx import operands
from codediff.ir.ptx.opcodes import CARRY, Effect, Mnemonic, mnemonic
from codediff.ir.ptx.operands import NAME, Address, Group, Operand, Register, Symbol, Unread
from codediff.ir.ptx.variables import Variable, declared

Kind = Literal["instruction", "label", "declaration", "directive", "location", "open", "close"]

_PLACE = r"\s+(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_STATEMENT = re.compile(
    rf"(?P<label>{NAME})\s*:(?!:)"
    rf"|(?P<instruction>(?:@\s*(?P<predicate>!?\s*{NAME})\s+)?(?P<mnemonic>[a-z][\w.:]*)(?P<operands>[^;]*);)"
    r"|(?P<location>\.loc\b[ \t\d]*(?:,\s*function_name[^,\n]*,\s*inlined_at[ \t\d]*)?)"
    r'|(?P<open>\{)|(?P<close>\})|(?P<directive>\.file\b[^\n]*|(?=\S)(?:"[^"\n]*"|[^;])*;?)'
)
_LOCATION = re.compile(rf"\.loc{_PLACE}(?:.*inlined_at{_PLACE})?")
_KNOWN_DIRECTIVE = re.compile(r"\.(?:pragma|file|callprototype|calltargets|branchtargets)\b|;")
_NUMBERED = re.compile(r"(.*\D)(0|[1-9]\d{0,8})")
_NEED_NO_SOURCE = frozenset({"call", "activemask", "stacksave", "mbarrier", "createpolicy"})
_MOST_CALLERS = 64  # recursion could make the chain as long as the file
_MOST_REMEMBERED = 100_000
_NO_MNEMONIC = Mnemonic("", "", (), True, "none", frozenset(), "generic", 0)


class Location(NamedTuple):
    file: int  # a key of `Module.files`
    line: int
    column: int
    caller: "Location | None" = None  # where it was inlined


_Latest = dict[
    tuple[int, int, int], tuple[Location, int]
]  # each place's last location, and its callers' count


@dataclass(slots=True, eq=False)
class Statement:
    kind: Kind
    start: int  # offsets into the module's text
    end: int
    text: str  # as written, but for comments
    is_known: bool = True  # if not, its other fields are a guess, fit only for display
    mnemonic: Mnemonic = _NO_MNEMONIC
    operands: tuple[Operand, ...] = ()
    written: tuple[str, ...] = ()  # the operands' texts
    predicate: Register | None = None
    reads: tuple[str, ...] = ()  # registers, the predicate first
    writes: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()  # the variables, functions and labels that it names; for a label, itself
    variables: tuple[Variable, ...] = ()  # what it declares, under the names as written
    location: Location | None = None
    scope: int = 0  # 0 for the function's own, then in the order in which they open

    @property
    def opcode(self) -> str:
        return self.mnemonic.opcode

    @property
    def modifiers(self) -> tuple[str, ...]:
        return self.mnemonic.modifiers

    @property
    def effects(self) -> frozenset[Effect]:
        return self.mnemonic.effects

    @property
    def address(self) -> Address | None:
        """The instruction's first operand in square brackets."""
        return next((operand for operand in self.operands if isinstance(operand, Address)), None)

    @property
    def callee(self) -> Operand | None:
        """What a call calls: a symbol, or a register that holds a function's address."""
        named = (operand for operand in self.operands if not isinstance(operand, Group))
        return next(named, None) if self.opcode == "call" else None


def scoped(name: str, scope: int) -> str:
    """The name by which operands know what that scope declares."""
    return f"{name}@{scope}" if scope else name


class _Read(NamedTuple):
    operand: Operand
    registers: tuple[str, ...]
    symbols: tuple[str, ...]
    is_known: bool


class _Scope:
    def __init__(self, number: int, outer: "_Scope | None", is_global: Callable[[str], bool]) -> None:
        self.number, self.outer, self._is_global = number, outer, is_global
        self.names: dict[str, Register | Symbol] = {}
        self._families: dict[str, tuple[int, int]] = {}  # `%r<6>`, as its count and its bits
        self._read: dict[str, _Read] = {}

    def declare(self, variable: Variable) -> None:
        self._read.clear()
        name, bits = scoped(variable.name, self.number), variable.element * 8 or 1
        if variable.space == "reg" and variable.count is not None:
            self._families[variable.name] = variable.count, bits
        else:
            self.names[variable.name] = Register(name, bits) if variable.space == "reg" else Symbol(name)

    def lookup(self, name: str) -> Register | Symbol | None:
        numbered = _NUMBERED.fullmatch(name)
        scope: _Scope | None = self
        while scope:
            if name in scope.names:
                return scope.names[name]
            if numbered and (family := scope._families.get(numbered[1])) and int(numbered[2]) < family[0]:
                return Register(scoped(name, scope.number), family[1])
            scope = scope.outer
        return Symbol(name) if self._is_global(name) else None

    def read(self, text: str) -> _Read:
        if found := self._read.get(text):
            return found
        operand = operands.read(text, self.lookup)
        if isinstance(operand, Register):
            found = _Read(operand, (operand.name,), (), True)
        else:
            parts = list(operands.leaves(operand))
            registers = tuple(part.name for part in parts if isinstance(part, Register))
            symbols = tuple(part.name for part in parts if isinstance(part, Symbol) and part.name != "_")
            found = _Read(operand, registers, symbols, not any(isinstance(part, Unread) for part in parts))
        self._read[text] = found
        return found


def read_body(
    code: str, start: int, end: int, parameters: tuple[Variable, ...], globals_: Mapping[str, object]
) -> list[Statement]:
    """The statements between a function's braces. `code` has its comments blanked."""
    matches = [match for match in _STATEMENT.finditer(code, start, end) if match[0]]
    scopes = _scopes_with_labels(matches, globals_.__contains__)
    scope, opened = scopes[0], 0
    for parameter in parameters:
        scope.declare(parameter)
    location: Location | None = None
    interrupted: Location | None = None  # the one in force before a `.loc` of line 0
    latest: _Latest = {}
    statements = []
    for match in matches:
        match match.lastgroup:
            case "instruction":
                statement = _instruction(match, scope)
            case "location":
                statement = Statement("location", *match.span(), match[0])
                before, location = location, _location(match[0], latest, interrupted)
                interrupted = (interrupted or before) if location and not location.line else None
            case "label":
                symbols = (scoped(match["label"], scope.number),)
                statement = Statement("label", *match.span(), match[0], symbols=symbols)
            case "open":
                opened += 1
                statement, scope = Statement("open", *match.span(), "{"), scopes[opened]
            case "close":
                statement, scope = Statement("close", *match.span(), "}"), scope.outer or scope
            case _:
                statement = _directive(match, scope)
        statement.location, statement.scope = location, scope.number
        statements.append(statement)
    return statements


class _Undeclared(_Scope):
    """Takes a name with a % for a register, and any other for a symbol."""

    def lookup(self, name: str) -> Register | Symbol | None:
        if not re.fullmatch(NAME, name) or not isinstance(operands.read(name, lambda _: None), Unread):
            return None
        return Register(name) if name[0] == "%" else Symbol(name)

    def read(self, text: str) -> _Read:
        if len(self._read) > _MOST_REMEMBERED:
            self._read.clear()
        return super().read(text)


_UNDECLARED = _Undeclared(0, None, bool)


def read_alone(text: str) -> Statement:
    """One instruction, without the declarations that it needs."""
    match = _STATEMENT.search(text)
    if match is None or match.lastgroup != "instruction":
        return Statement("instruction", 0, len(text), text, is_known=False)
    return _instruction(match, _UNDECLARED)


def _scopes_with_labels(matches: list[re.Match[str]], is_global: Callable[[str], bool]) -> list[_Scope]:
    """Only a label may be used before it is declared."""
    scopes = [scope := _Scope(0, None, is_global)]
    for match in matches:
        if match.lastgroup == "label":
            scope.names[match["label"]] = Symbol(scoped(match["label"], scope.number))
        elif match.lastgroup == "open":
            scopes.append(scope := _Scope(len(scopes), scope, is_global))
        elif match.lastgroup == "close":
            scope = scope.outer or scope
    return scopes


def _instruction(match: re.Match[str], scope: _Scope) -> Statement:
    name, written = mnemonic(match["mnemonic"]), tuple(operands.split(match["operands"]))
    found = [scope.read(text) for text in written]
    has_no_source = len(found) < 2 and name.result == "writes" and name.opcode not in _NEED_NO_SOURCE
    is_known, predicate = name.is_known and not has_no_source, None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    if match["predicate"]:
        guard = scope.read(match["predicate"]).operand
        predicate = guard if isinstance(guard, Register) else Register(match["predicate"].lstrip("! "))
        is_known, reads = is_known and predicate is guard, (predicate.name,)
    result = name.result if found and _can_be_written(found[0].operand, name) else "none"
    for position, each in enumerate(found):
        if position or result != "writes":
            reads += each.registers
        symbols += each.symbols
        is_known = is_known and each.is_known
    if result != "none":
        writes = found[0].registers
    if name.opcode in ("addc", "subc", "madc"):
        reads += (CARRY,)
    if "cc" in name.modifiers:
        writes += (CARRY,)
    read = tuple([each.operand for each in found])
    return Statement(
        "instruction",
        *match.span(),
        match[0],
        is_known,
        name,
        read,
        written,
        predicate,
        reads,
        writes,
        symbols,
    )


def _can_be_written(first: Operand, name: Mnemonic) -> bool:
    if isinstance(first, Group):
        return first.bracket != "["
    return not isinstance(first, Address) and name.opcode != "call"


def _directive(match: re.Match[str], scope: _Scope) -> Statement:
    text = match[0]
    if variables := declared(text):
        for variable in variables:
            scope.declare(variable)
        return Statement("declaration", *match.span(), text, variables=tuple(variables))
    named = scope.read(text).symbols if text.startswith((".calltargets", ".branchtargets")) else ()
    return Statement("directive", *match.span(), text, bool(_KNOWN_DIRECTIVE.match(text)), symbols=named)


def _location(text: str, latest: _Latest, interrupted: Location | None) -> Location | None:
    """A `.loc` names its caller's place, whose own latest `.loc` names the next caller."""
    if not (match := _LOCATION.match(text)):
        return None
    own = int(match[1]), int(match[2]), int(match[3])
    if not match[4] and interrupted and interrupted[:3] == own:  # LLVM resumes it without naming its caller
        return interrupted
    found = Location(*own), 0
    if match[4]:
        place = int(match[4]), int(match[5]), int(match[6])
        caller, count = latest.get(place, (None, 0))
        if caller is None or count >= _MOST_CALLERS:
            caller, count = Location(*place), 0
        found = Location(*own, caller), count + 1
    latest[own] = found
    return found[0]
