"""SASS, the machine code of NVIDIA's GPUs."""

import bisect
import functools
import re
from collections.abc import Iterator

from pygments.lexer import Lexer

from codediff.dialects.base import (
    Dialect,
    Flow,
    Surroundings,
    distinct_names,
    in_call_order,
    locator,
    user_frames,
)
from codediff.dialects.lexers import SassLexer
from codediff.dialects.sass import flow as sass_flow
from codediff.dialects.sass import opcodes
from codediff.dialects.sass import text as sass_text
from codediff.dialects.sass.data import Data
from codediff.dialects.sass.image import image_of
from codediff.dialects.sass.text import Section, Statement
from codediff.model.code import Code, Instruction, Line
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.image import Image, static_shared
from codediff.toolchain.symbols import short_name

_SYMBOL = re.compile(r"(?<![\w@])(?!0x)[A-Za-z_.$][\w.$]*")
_JUMP_BY_ADDRESS = re.compile(
    r"((?:@\S+\s+)?(?:BRA|BSSY|CALL\.REL|CAL|SSY|PBK|PCNT|PRET|WARPSYNC\.COLLECTIVE|LEPC)\b.*?)(0x[0-9a-f]+)$"
)
_RETURN_ADDRESS = re.compile(r"((?:@\S+\s+)?(?:MOV R\d+, |IMAD\.MOV\.U32 R\d+, RZ, RZ, ))(0x[0-9a-f]+)$")
_CALL_OF_LABEL = re.compile(r"(@\S+\s+)?(?:CALL\.REL|CAL)\S* `\((\.L[\w.$]*)\)")
_ANNOTATION = re.compile(r'\(\*"(?:BRANCH_TARGETS ([^"]*)|TARGET= ([^"]*?) *|[^"]*)"\*\)|\s[&?][\w={},]+')
_HELPER = "__internal_"
_USAGE_FIGURES = {"registers": "REG", "stack": "STACK", "shared": "SHARED"}


class Sass(Dialect):
    def lexer(self) -> Lexer:
        return SassLexer()

    def read(self, code: Code) -> Iterator[Line]:
        if not (text := sass_text.parse(code.text)).sections:
            figures = text.usage.get(code.entry or "", "").split()
            yield from (Line(figure.replace(":", ": "), role="directive") for figure in figures)
        yield from _Cleaner(code).lines()

    def flow(self, line: Line) -> Flow:
        if line.instruction:
            return sass_flow.flow(line.instruction)
        if line.text.startswith(".L"):
            return Flow(".L:", writes=(line.text[:-1],), effect="control")
        return Flow(line.text, effect="pinned" if line.role == "label" else None)

    def describe(self, instruction: Instruction) -> str | None:
        return opcodes.classify(instruction.opcode)[1]

    def figures(self, code: Code, lines: tuple[Line, ...]) -> dict[str, int | None]:
        if "REG:" not in code.text:
            shown = _reachable(code) if "SHI_REGISTERS" in code.text else []
            return {"registers": shown[0].registers if shown else None}
        text = sass_text.parse(code.text)
        stated = dict(re.findall(r"(\w+):(\d{1,12})\b", text.usage.get(code.entry or "", "")))
        figures = {name: int(stated[word]) for name, word in _USAGE_FIGURES.items() if word in stated}
        if "shared" in figures:
            figures["shared"] = static_shared(figures["shared"], int(re.sub(r"\D", "", text.arch or "0")))
        return dict(figures)

    def surroundings(self, code: Code) -> Surroundings:
        image, shown = _image(code), _reachable(code)
        if not shown:
            return Surroundings()
        if image is None:
            shared = self.figures(code, ()).get("shared")
            return Surroundings({} if shared is None else {"static shared memory": f"{shared:,} B"})
        data = Data(image, shown[0].name, code.unused)
        for section in shown:
            for _, text, address, _ in section.statements:
                if address is None:
                    data.start_block()
                else:
                    data.referent(_parse(_ANNOTATION.sub("", text), address, None)[1], (), section)
        return Surroundings(image.launch_attributes(shown[0].name), data.indexed_digest())


def _image(code: Code) -> Image | None:
    return Cubin(code.cubin).image if code.cubin else image_of(code.text)


def _reachable(code: Code) -> list[Section]:
    """The entry's section, then those that it calls, or whose address is in data that it names."""
    sections = sass_text.parse(code.text).sections
    uses: dict[str, Iterator[str]] = {name: _named(section, code) for name, section in sections.items()}
    return [sections[name] for name in in_call_order(code.entry, uses)]


def _named(section: Section, code: Code) -> Iterator[str]:
    for statement in section.statements:
        if "(" in statement.text:
            yield from _SYMBOL.findall(statement.text)
        if re.match(r"(?:@\S+ )?CALL\.ABS\S* U?R\d", statement.text) and "ET_EXEC" not in code.text:
            yield from (
                name for name, other in sass_text.parse(code.text).sections.items() if not other.is_kernel
            )


def _starts_function(statement: Statement, section: Section) -> bool:
    return statement.address is None and (statement.text in section.functions or statement.text[0] != ".")


def _readable(symbol: str) -> str:
    """A symbol's short name. A subroutine's symbol is `$caller$callee`, or `$__internal_N_$helper`."""
    if symbol.startswith("$") and symbol.count("$") > 1:
        symbol = symbol.split("$", 2)[2]
    return short_name(symbol)


class _Cleaner:
    def __init__(self, code: Code) -> None:
        self._sections = [(section, _with_labels(section)) for section in _reachable(code)]
        first = [section.name for section, _ in self._sections[:1]]
        functions = [s.text for section, own in self._sections for s in own if _starts_function(s, section)]
        subroutines = [label for _, own in self._sections for label in _subroutines(own)]
        self._names = distinct_names([*first, *functions], _readable)
        self._names |= distinct_names(subroutines, lambda _: "subroutine")
        self._labels: dict[str, str] = {}
        self._data = Data(_image(code), "".join(first), code.unused)
        locate = locator(code)
        self._sources = functools.cache(lambda frames: user_frames(locate(*frame) for frame in frames))

    def lines(self) -> Iterator[Line]:
        for section, statements in self._sections:
            yield from self._section(section, statements)

    def _section(self, section: Section, statements: list[Statement]) -> Iterator[Line]:
        names, labels = self._names, self._labels
        jumps = (s.text for s in statements if ".L" in s.text and s.address is not None)
        used = {name for text in jumps for name in _SYMBOL.findall(text)} - names.keys()
        for statement in statements:
            if statement.address is None and statement.text in used:
                labels[statement.text] = f".L{len(labels)}"
        function, has_lines = names.get(section.name, section.name), True
        yield Line(f"{function}:", role="label", function=function)
        for index, text, address, frames in statements:
            if address is not None:
                text, symbols = self._renamed(text) if "(" in text or "?" in text else (text, [])
                text, instruction = _parse(text, address, section.schedules.get(address))
                if referent := self._data.referent(instruction, symbols, section):
                    instruction = instruction._replace(referent=referent)
                source, callers = self._sources(frames) if has_lines else (None, ())
                yield Line(text, source, "instruction", instruction, function, callers, index)
            elif text in names and text != section.name:
                self._data.start_block()
                function, has_lines = names[text], _HELPER not in text and not text.startswith("__cuda_")
                yield Line(f"{function}:", role="label", function=function, raw_index=index)
            elif text in used:
                self._data.start_block()
                yield Line(f"{labels[text]}:", role="label", function=function, raw_index=index)

    def _renamed(self, text: str) -> tuple[str, list[str]]:
        """The instruction with short names, and the symbols that those stand for."""
        symbols = []

        def rename(match: re.Match[str]) -> str:
            if match[0][0] != "." and match[0] != "return":
                symbols.append(match[0])
            return self._labels.get(match[0]) or self._names.get(match[0]) or _readable(match[0])

        text = _ANNOTATION.sub(lambda note: f", {targets}" if (targets := note[1] or note[2]) else "", text)
        head, bracket, rest = re.sub(r"^(\S+)\s*,", r"\1", text).partition("(")
        head = re.sub(r"\.L_\w+", rename, head)
        return re.sub(r"`\((\.L\d+)\)", r"\1", head + bracket + _SYMBOL.sub(rename, rest)), symbols


def _subroutines(statements: list[Statement]) -> Iterator[str]:
    """The labels that are called. ptxas also leaves long loops by a call, which is guarded and never returns."""
    has_return_address = False
    returns = any("RET" in statement.text for statement in statements)
    for statement in statements if returns else ():
        if "CAL" in statement.text:
            call = _CALL_OF_LABEL.match(statement.text)
            if call and (has_return_address or not call[1] or "CAL " in call[0]):
                yield call[2]
            has_return_address = False
        has_return_address = has_return_address or statement.text.endswith("`(return)")


def _with_labels(section: Section) -> list[Statement]:
    """The statements without padding, and with names where addresses in the code stood."""
    statements = list(section.statements)
    while statements and (statements[-1].address is None or statements[-1].text == "NOP"):
        statements.pop()
    addresses = sorted(s.address for s in statements if s.address is not None)
    targets: dict[int, str] = {}
    after_call = None
    for position, statement in reversed(list(enumerate(statements))):
        text = statement.text
        if "CALL.REL" in text and statement.address is not None:
            after_call = statement.address + 16
        if after_call and "MOV" in text and (match := _RETURN_ADDRESS.match(text)):
            if int(match[2], 16) == after_call:
                statements[position] = statement._replace(text=f"{match[1]}`(return)")
        elif "BRX" in text and statement.address is not None:  # its offset leads back to the section's start
            statements[position] = statement._replace(
                text=text.replace(f" {-statement.address - 16:#x}", "", 1)
            )
        elif "0x" in text and (match := _JUMP_BY_ADDRESS.match(text)):
            # Before Volta, a jump may name the scheduling word that precedes its instruction.
            target = int(match[2], 16)
            nearest = addresses[min(bisect.bisect_left(addresses, target), len(addresses) - 1)]
            if nearest == target or (nearest == target + 8 and target % 32 == 0):
                label = targets.setdefault(nearest, f".L_at_{id(section)}_{nearest}")
                statements[position] = statement._replace(text=f"{match[1]}`({label})")
    labelled = []
    for statement in statements:
        if statement.address in targets:
            labelled.append(Statement(-1, targets.pop(statement.address), None))
        labelled.append(statement)
    return labelled


def _parse(text: str, address: int, schedule: int | None) -> tuple[str, Instruction]:
    predicate, reuse = None, 0
    if text[0] == "@":
        predicate, text = text.split(None, 1)
    mnemonic, _, rest = text.partition(" ")
    if ".reuse" in rest:
        reuse = sum(1 << position for position, operand in enumerate(rest.split(",")) if ".reuse" in operand)
        rest = rest.replace(".reuse", "")
    operands = tuple(map(str.strip, rest.split(","))) if rest.strip() else ()
    opcode, modifiers, kind = _mnemonic(mnemonic)
    if opcode == "HFMA2" and operands[1:3] == ("-RZ", "RZ"):
        kind = "move"
    body = f"{mnemonic} {', '.join(operands)};" if operands else f"{mnemonic};"
    shown = f"  {predicate} {body}" if predicate else f"  {body}"
    return shown, Instruction(opcode, modifiers, operands, predicate, kind, address, schedule, reuse)


@functools.lru_cache(maxsize=4096)
def _mnemonic(mnemonic: str) -> tuple[str, tuple[str, ...], str]:
    opcode, *modifiers = mnemonic.split(".")
    return opcode, tuple(modifiers), "move" if "MOV" in modifiers else opcodes.classify(opcode)[0]


DIALECTS = {"sass": Sass()}
