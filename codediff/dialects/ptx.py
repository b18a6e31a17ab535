"""PTX, NVIDIA's portable assembly language."""

import bisect
import functools
import re
from collections.abc import Iterator
from typing import Literal

from pygments.lexer import Lexer

from codediff.dialects import ptx_opcodes
from codediff.dialects.base import (
    Access,
    Dialect,
    Flow,
    called_first,
    distinct_names,
    locator,
    split_operands,
    user_frames,
)
from codediff.dialects.lexers import PtxLexer
from codediff.ir import ptx
from codediff.model.code import Code, Instruction, Line, Source
from codediff.toolchain.symbols import short_name

_STATEMENT = re.compile(
    rf"\.(?:loc|file|version|target|address_size)\b[^\n]*|\.section\b[^}}]*\}}?|[{{}}]|{ptx.NAME}[ \t]*:(?!:)|[^\s;][^;]*;?"
)
_NAME = re.compile(rf"(?<![\w.$]){ptx.NAME}")
_FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+"([^"\n]*)"', re.MULTILINE)
_LOCATION = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d{1,9})\s+(\d+)")
_INSTRUCTION = re.compile(r"(?:(@!?[%\w$]+) )?([a-z][\w.:]*)(.*?);?$")
_SPECIAL = r"(?:n?tid|n?ctaid|laneid|n?warpid|n?smid|gridid|clock|lanemask|n?cluster|envreg|globaltimer|pm\d|\w*smem)"
_REGISTER = re.compile(rf"%(?!{_SPECIAL})[\w$]+|\$L\d+\b")
_VARIABLE = re.compile(rf"({ptx.NAME})\s*(?:\[\d*\]\s*)*(?:=|;)")
_NO_RESULT = frozenset({"bra", "brx", "ret", "exit", "trap", "call", "nanosleep", "setmaxnreg"})
_FENCES = frozenset({"bar", "barrier", "membar", "fence", "call", "mbarrier", "cp"})
_CARRY = "CC.CF"  # a flag that no operand names

_Statement = tuple[int, str]  # its offset, and its text on one line


class Ptx(Dialect):
    def lexer(self) -> Lexer:
        return PtxLexer()

    def read(self, code: Code) -> Iterator[Line]:
        text = ptx.without_comments(code.text)
        outline = ptx.functions(code.text)
        defined = {function.name: function for function in outline if function.body is not None}
        uses = {name: _NAME.findall(text, function.start, function.end) for name, function in defined.items()}
        shown = dict.fromkeys(called_first(code.entry, uses))
        if code.entry in defined:  # an indirect call may reach functions that nothing names
            shown |= dict.fromkeys(name for name in defined if name in ptx.reachable(code.text, code.entry))
        used = dict.fromkeys(name for function in shown for name in uses[function])
        variables = _module_statements(text, outline, used)
        known = {function.name for function in outline} | variables.keys()
        names = distinct_names([name for name in used if name in known], _readable)
        reader = _Reader(code, text, names)
        for name in (
            *(key for key in variables if key[0] == "."),
            *(name for name in used if name in variables),
        ):
            offset, statement = variables[name]
            yield Line(reader.rename(statement), role="directive", raw_index=reader.index(offset))
        for name in shown:
            yield from reader.function(defined[name])

    def flow(self, line: Line) -> Flow:
        if line.instruction:
            return _flow(line.instruction)
        if line.role == "label":
            return Flow("$L:", writes=(line.text[:-1],), effect="control")
        return Flow(re.sub(r"<\d+>", "", _REGISTER.sub("%", line.text)))

    def describe(self, instruction: Instruction) -> str | None:
        return ptx_opcodes.OPCODES.get(instruction.opcode, (None, None))[1]


def _statements(text: str, start: int, end: int) -> Iterator[_Statement]:
    return ((match.start(), " ".join(match[0].split())) for match in _STATEMENT.finditer(text, start, end))


def _module_statements(
    text: str, outline: tuple[ptx.Function, ...], used: dict[str, None]
) -> dict[str, _Statement]:
    """The header, and the variables, by name."""
    found = {}
    edges = [0, *(edge for function in outline for edge in (function.start, function.end)), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for offset, statement in _statements(text, start, end):
            if statement.startswith((".version", ".target", ".address_size")):
                found[statement.split()[0]] = offset, statement
            elif (match := _VARIABLE.search(statement[:4096])) and match[1] in used:
                found[match[1]] = offset, statement
    return found


def _readable(symbol: str) -> str:
    """A function's own variables end in their name; Numba numbers its arrays and strings afresh each time."""
    if symbol.startswith("_ZZ"):
        tails = (match for match in re.finditer(r"E(\d{1,3})(?=(\w+))", symbol))
        symbol = next(
            (m[2][: int(m[1])] for m in tails if re.fullmatch(rf"\w{{{m[1]}}}(_\d+)?", m[2])), symbol
        )
    return re.sub(r"^(_cudapy_[cs]mem|__conststring_).*", r"\1", short_name(symbol))


class _Reader:
    def __init__(self, code: Code, text: str, names: dict[str, str]) -> None:
        self._text, self._names = text, names
        self._line_ends = [match.start() for match in re.finditer("\n", text)]
        self._files, self._locate = dict(_FILE.findall(text)), locator(code)
        self._chains: dict[tuple[str, ...], list[Source | None]] = {}
        self._own: dict[str, str] = {}

    def index(self, offset: int) -> int:
        return bisect.bisect_left(self._line_ends, offset)

    def rename(self, text: str) -> str:
        return _NAME.sub(lambda match: self._own.get(match[0]) or self._names.get(match[0], match[0]), text)

    def function(self, function: ptx.Function) -> Iterator[Line]:
        assert function.body is not None
        name, header = self._names[function.name], self._text[function.start : function.body]
        body = list(_statements(self._text, function.body, function.end))
        self._name_locals(function.name, header, body)
        for part in re.finditer(r"[^\n]*\S", header):
            text = self.rename(" ".join(part[0].split()))
            index = self.index(function.start + part.start())
            yield Line(
                "  " * text.startswith(".param") + text, role="directive", function=name, raw_index=index
            )
        source, callers = user_frames(())
        for offset, statement in body:
            if statement.startswith((".loc ", ".file ")):
                source, callers = user_frames(self._chain(statement))
            elif statement.endswith(":"):
                if label := self._own.get(statement[:-1].strip()):
                    yield Line(f"{label}:", role="label", function=name, raw_index=self.index(offset))
            elif match := _INSTRUCTION.match(text := self.rename(statement)):
                opcode, modifiers, kind = _mnemonic(match[2])
                operands = split_operands(match[3].replace("( ", "(").replace(" )", ")").replace(" ,", ","))
                text = " ".join(filter(None, (match[1], match[2], ", ".join(operands))))
                instruction = Instruction(opcode, modifiers, operands, match[1], kind)
                yield Line(
                    f"  {text};", source, "instruction", instruction, name, callers, self.index(offset)
                )
            else:
                outermost = offset in (function.body, function.end - 1)
                yield Line(
                    "  " * (not outermost) + text, None, "directive", None, name, (), self.index(offset)
                )

    def _name_locals(self, symbol: str, header: str, body: list[_Statement]) -> None:
        """Short names for parameters, labels and variables, and a % for each register that lacks one."""
        own = {
            name: name[len(symbol) + 1 :]
            for name in _NAME.findall(header)
            if name.startswith(f"{symbol}_param")
        }
        jumps = (text for _, text in body if "bra" in text or "brx" in text or "call" in text)
        targets = {name for text in jumps for name in _NAME.findall(text)}
        labels = [
            text[:-1].strip() for _, text in body if text.endswith(":") and text[:-1].strip() in targets
        ]
        own |= {label: f"$L{number}" for number, label in enumerate(dict.fromkeys(labels))}
        variables = []
        for _, text in body:
            if text.startswith(".reg"):
                own |= {name: f"%{name}" for name in _NAME.findall(text) if name[0] != "%"}
            elif text.startswith((".shared", ".local")) and (match := _VARIABLE.search(text)):
                variables.append(match[1])
        self._own = own | distinct_names(
            variables, lambda name: re.sub(r"(?<=_depot)\d+", "", _readable(name))
        )

    def _chain(self, directive: str) -> list[Source | None]:
        """A `.loc` names its caller's place, whose own latest `.loc` names the next caller."""
        places = _LOCATION.findall(directive)
        frames = [
            self._locate(self._files[f], int(line)) if f in self._files else None for f, line, _ in places
        ]
        chain = frames[:1] + self._chains.get(places[1], frames[1:])[:64] if len(places) > 1 else frames
        if places:
            self._chains[places[0]] = chain
        return chain


@functools.lru_cache(maxsize=4096)
def _mnemonic(mnemonic: str) -> tuple[str, tuple[str, ...], str]:
    opcode, *modifiers = mnemonic.split(".")
    return opcode, tuple(modifiers), ptx_opcodes.kind_of(opcode, tuple(modifiers))


def _flow(instruction: Instruction) -> Flow:
    opcode, modifiers, operands, predicate, kind = instruction[:5]
    is_barrier = opcode in ("bar", "barrier") and "red" not in modifiers
    results = int(bool(operands) and opcode not in _NO_RESULT and not is_barrier and operands[0][:1] != "[")
    guard = predicate and predicate[1:]
    reads = [guard.lstrip("!")] if guard else []
    access = None
    for operand in operands[opcode != "wgmma" and results :]:  # wgmma adds to its result
        names = _REGISTER.findall(operand)
        if match := re.fullmatch(r"\[([^+\]]+)(?:\+(-?\d{1,18}))?\]", operand):
            space = ptx_opcodes.space_of(modifiers) + ("" if names or kind != "constant" else match[1])
            base = tuple(range(len(reads), len(reads) + len(names))) or None
            access = Access(space, base, int(match[2] or 0), access_bytes(modifiers))
        reads += names
    key = _REGISTER.sub("%", f"{predicate or ''} {opcode}.{'.'.join(modifiers)} {','.join(operands)}")
    if opcode in ("bra", "ret", "exit", "trap"):
        targets = tuple(name for name in reads if name[0] == "$")
        return Flow(key, tuple(reads), (), guard, targets, guard is not None, "control")
    effect: Literal["load", "store", "fence"] | None = "fence" if opcode in _FENCES else None
    if access and not effect and "nc" not in modifiers and (kind != "constant" or opcode == "st"):
        effect = "load" if opcode.startswith("ld") else "store"
    writes = tuple(_REGISTER.findall(operands[0])) if results else ()
    if opcode in ("addc", "subc", "madc"):
        reads.append(_CARRY)
    if "cc" in modifiers:
        writes += (_CARRY,)
    copies = opcode == "mov" and key.endswith(" %,%") and not guard
    return Flow(key, tuple(reads), writes, guard, effect=effect, access=access, copies=copies)


def access_bytes(modifiers: tuple[str, ...]) -> int:
    """The size of a load, a store or a declared element, from its vector and type modifiers."""
    text = ".".join(("", *modifiers, ""))
    vector, element = re.search(r"\.v(\d)\.", text), re.search(r"\.(?:[busf]|bf|tf)(\d{1,3})(x2)?\.", text)
    return (int(vector[1]) if vector else 1) * (
        int(element[1]) // 8 * (2 if element[2] else 1) if element else 0
    )


DIALECTS = {"ptx": Ptx()}
