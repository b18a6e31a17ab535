"""PTX, NVIDIA's portable assembly language."""

import functools
import re
from collections.abc import Iterator

from pygments.lexer import Lexer

from codediff.dialects.base import Dialect, Flow, UnreadLine, distinct_names, locator, user_frames
from codediff.dialects.lexers import PtxLexer
from codediff.dialects.ptx import flow as ptx_flow
from codediff.dialects.ptx import opcodes
from codediff.dialects.ptx.flow import NAME
from codediff.ir import ptx
from codediff.ir.ptx.module import Function, Item, Module, parse
from codediff.ir.ptx.statements import Location, Statement, scoped
from codediff.model.code import Code, Instruction, Line, Referent, Source
from codediff.toolchain.symbols import full_name, short_name

_HEADER = ("version", "target", "address_size", "pragma")
_MOST_CALLERS = 64


class Ptx(Dialect):
    def lexer(self) -> Lexer:
        return PtxLexer()

    def read(self, code: Code) -> Iterator[Line]:
        return _Cleaner(code).lines()

    def flow(self, line: Line) -> Flow:
        if line.instruction:
            return ptx_flow.flow(line.text, line.instruction)
        if line.role == "label":
            return Flow("$L:", writes=(line.text[:-1],), effect="control")
        if line.text.startswith("  .reg"):  # how many there are of each type changes nothing
            return Flow(re.sub(r"<\d+>", "", NAME.sub("%", line.text)))
        return Flow(line.text, effect="fence" if line.text.strip() in ("{", "}") else None)

    def describe(self, instruction: Instruction) -> str | None:
        return opcodes.OPCODES.get(instruction.opcode, (None, None))[1]


def used_by(module: Module, entry: str | None) -> list[str]:
    """The functions and variables that the entry may reach, in the order of first mention; else all."""
    if entry is None or entry not in module.definitions:
        roots = list(module.definitions)
    else:  # an indirect call may reach functions that nothing names
        may_call = ptx.reachable(module.text, entry)
        roots = [entry, *(name for name in module.definitions if name in may_call)]
    used: dict[str, None] = {}
    for root in roots:
        if root not in used:
            used |= dict.fromkeys(module.reached(root))
    return list(used)


def _readable(symbol: str) -> str:
    """A symbol's short name.

    A function's own variables end in their name; Numba numbers its arrays and strings afresh each time.
    """
    if symbol.startswith("_ZZ"):
        tails = (match for match in re.finditer(r"E(\d{1,3})(?=(\w+))", symbol))
        symbol = next(
            (m[2][: int(m[1])] for m in tails if re.fullmatch(rf"\w{{{m[1]}}}(_\d+)?", m[2])), symbol
        )
    return re.sub(r"^(_cudapy_[cs]mem|__conststring_).*", r"\1", short_name(symbol))


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


class _Cleaner:
    def __init__(self, code: Code) -> None:
        self._module, self._entry, self._locate = parse(code.text), code.entry, locator(code)
        self._used = used_by(self._module, code.entry)
        self._names = distinct_names(self._used, _readable)
        self._own: dict[str, str] = {}  # the function's own names, as the parser knows them
        self._frames = functools.cache(self._find_frames)

    def lines(self) -> Iterator[Line]:
        module = self._module
        declarations = dict.fromkeys(module.declared_by[name] for name in self._used)
        for item in (*filter(self._is_for_all, module.items), *declarations):
            if item.kind != "function":
                text = self._renamed(_on_one_line(module.code_of(item)))
                yield Line(text, role="directive", raw_index=module.line_of(item.start))
        for name in self._used:
            if name in module.definitions:
                yield from self._function(module.definitions[name])

    def _is_for_all(self, item: Item) -> bool:
        """Whether an item may matter to any kernel, as a header or a statement that the parser does not know may."""
        text = self._module.code_of(item).strip() if item.kind == "unknown" else ""
        return item.kind in _HEADER or text.startswith(".") or text.endswith(";")

    def _renamed(self, text: str, statement: Statement | None = None) -> str:
        own, names = self._own, self._names
        if statement and statement.scope:
            known = (*statement.reads, *statement.writes, *statement.symbols)
            known += tuple(scoped(variable.name, statement.scope) for variable in statement.variables)
            own = {name.partition("@")[0]: own[name] for name in known if name in own}
        return NAME.sub(lambda match: own.get(match[0]) or names.get(match[0], match[0]), text)

    def _function(self, function: Function) -> Iterator[Line]:
        assert function.body is not None
        module, name = self._module, self._names[function.name]
        self._own = _own_names(function)

        def directive(text: str, offset: int) -> Line:
            return Line(text, role="directive", function=name, raw_index=module.line_of(offset))

        for part in re.finditer(r"[^\n]*\S", module.code[function.start : function.body]):
            text = self._renamed(_on_one_line(part[0]))
            yield directive(f"  {text}" if text.startswith(".param") else text, function.start + part.start())
        yield directive("{", function.body)
        for statement in function.statements:
            row = module.line_of(statement.start)
            if not statement.is_known and _is_damaged(statement):
                raise UnreadLine(row, statement.text.partition("\n")[0])
            if statement.kind == "instruction":
                yield self._instruction(statement, name, row)
            elif statement.kind == "label":
                if label := self._own.get(statement.symbols[0]):
                    yield Line(f"{label}:", role="label", function=name, raw_index=row)
            elif (
                statement.kind != "location"
                and statement.text != ";"
                and not statement.text.startswith(".file")
            ):
                yield directive(
                    f"  {self._renamed(_on_one_line(statement.text), statement)}", statement.start
                )
        yield directive("}", function.end - 1)

    def _instruction(self, statement: Statement, function: str, row: int) -> Line:
        written = self._renamed(_on_one_line(";".join(statement.written)), statement)
        operands = (
            tuple(written.replace("( ", "(").replace(" )", ")").replace(" ,", ",").split(";"))
            if written
            else ()
        )
        predicate = None
        if guard := statement.predicate:
            name = self._own.get(guard.name) or guard.name.partition("@")[0]
            predicate = f"@!{name}" if re.match(r"@\s*!", statement.text) else f"@{name}"
        mnemonic = statement.mnemonic
        instruction = Instruction(
            mnemonic.opcode, mnemonic.modifiers, operands, predicate, opcodes.kind_of(mnemonic)
        )
        if symbols := [name for name in statement.symbols if name.startswith("_Z") and name in self._names]:
            in_full = ", ".join(full_name(symbol, self._entry) for symbol in symbols)
            instruction = instruction._replace(referent=Referent(in_full))
        text = " ".join(filter(None, (predicate, mnemonic.text, ", ".join(operands))))
        source, callers = self._frames(statement.location)
        return Line(f"  {text};", source, "instruction", instruction, function, callers, row)

    def _find_frames(self, location: Location | None) -> tuple[Source | None, tuple[Source, ...]]:
        frames, files = list[Source | None](), self._module.files
        while location and len(frames) < _MOST_CALLERS:
            frames.append(
                self._locate(files[location.file], location.line) if location.file in files else None
            )
            location = location.caller
        return user_frames(frames)


def _is_damaged(statement: Statement) -> bool:
    """Whether a statement has stray text or lacks its semicolon. An unknown opcode or directive is not damage."""
    if statement.kind != "instruction":
        return not statement.text.startswith(".")
    return any(re.search(r"[\w\]]\s*\n\s*[@\w]", operand) for operand in statement.written)


def _own_names(function: Function) -> dict[str, str]:
    """Short names for parameters, labels and variables, and a % for each register that lacks one."""
    prefix = f"{function.name}_"
    own = {
        p.name: p.name.removeprefix(prefix)
        for p in function.parameters
        if p.name.startswith(f"{prefix}param")
    }
    statements = function.statements
    named = {name for statement in statements if statement.kind != "label" for name in statement.symbols}
    labels = [s.symbols[0] for s in statements if s.kind == "label" and s.symbols[0] in named]
    own |= {label: f"$L{number}" for number, label in enumerate(dict.fromkeys(labels))}
    arrays = [
        scoped(v.name, s.scope) for s in statements for v in s.variables if v.space in ("shared", "local")
    ]
    own |= distinct_names(
        arrays, lambda name: re.sub(r"(?<=_depot)\d+", "", _readable(name.partition("@")[0]))
    )
    registers = dict.fromkeys(name for s in statements for name in (*s.reads, *s.writes) if "." not in name)
    registers |= dict.fromkeys(
        scoped(v.name, s.scope) for s in statements for v in s.variables if v.space == "reg"
    )
    for name in registers:
        written, _, scope = name.partition("@")
        shown = written if written[0] == "%" else f"%{written}"
        if scope and (written in registers or shown in registers):  # it hides one of the function's own
            shown = f"{shown}${scope}"
        if shown != name:
            own[name] = shown
    return own


DIALECTS = {"ptx": Ptx()}
