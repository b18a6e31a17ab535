"""SASS, the machine code of NVIDIA's GPUs."""

import functools
import re
from collections.abc import Callable, Iterator

from pygments.lexer import Lexer

from codediff.dialects import sass_flow, sass_opcodes, sass_text
from codediff.dialects.base import Dialect, Flow, called_first, distinct_names, locator, user_frames
from codediff.dialects.lexers import SassLexer
from codediff.dialects.sass_text import Frames, Section, Statement
from codediff.model.code import Code, Instruction, Line, Source
from codediff.toolchain.symbols import short_name

_SYMBOL = re.compile(r"(?<![\w@])(?!0x)[A-Za-z_.$][\w.$]*")
_JUMP_BY_ADDRESS = re.compile(
    r"((?:@\S+\s+)?(?:BRA|BSSY|CALL\.REL|WARPSYNC\.COLLECTIVE|LEPC)\b.*?)(0x[0-9a-f]+)$"
)
_RETURN_ADDRESS = re.compile(r"((?:@\S+\s+)?(?:MOV R\d+, |IMAD\.MOV\.U32 R\d+, RZ, RZ, ))(0x[0-9a-f]+)$")
_ANNOTATION = re.compile(r'\(\*"(?:BRANCH_TARGETS ([^"]*)|[^"]*)"\*\)|\s[&?][\w={},]+')
_HELPER = "__internal_"


class Sass(Dialect):
    def lexer(self) -> Lexer:
        return SassLexer()

    def read(self, code: Code) -> Iterator[Line]:
        shown = _reachable(code)
        functions = [s.text for section in shown for s in section.statements if _starts_function(s, section)]
        names = distinct_names([*(section.name for section in shown[:1]), *functions], _readable)
        locate = locator(code)
        sources = functools.cache(lambda frames: user_frames(locate(*frame) for frame in frames))
        labels: dict[str, str] = {}
        for section in shown:
            yield from _clean(section, names, labels, sources)

    def flow(self, line: Line) -> Flow:
        if line.instruction:
            return sass_flow.flow(line.instruction)
        if line.text.startswith(".L"):
            return Flow(".L:", writes=(line.text[:-1],), effect="control")
        return Flow(line.text)

    def describe(self, instruction: Instruction) -> str | None:
        return sass_opcodes.classify(instruction.opcode)[1]

    def figures(self, code: Code, lines: tuple[Line, ...]) -> dict[str, int | None]:
        shown = _reachable(code) if "SHI_REGISTERS" in code.text else []
        return {"registers": shown[0].registers if shown else None}


def _reachable(code: Code) -> list[Section]:
    """The entry's section, then those that it calls."""
    sections = {section.name: section for section in sass_text.sections(code.text, code.origin.arch)}
    uses = {
        name: (symbol for s in section.statements if "(" in s.text for symbol in _SYMBOL.findall(s.text))
        for name, section in sections.items()
    }
    return [sections[name] for name in called_first(code.entry, uses)]


def _starts_function(statement: Statement, section: Section) -> bool:
    return statement.address is None and (statement.text in section.functions or statement.text[0] != ".")


def _readable(symbol: str) -> str:
    """A subroutine's symbol is `$caller$callee`, or `$__internal_N_$helper`."""
    if symbol.startswith("$") and symbol.count("$") > 1:
        symbol = symbol.split("$", 2)[2]
    return short_name(symbol)


def _clean(
    section: Section,
    names: dict[str, str],
    labels: dict[str, str],
    sources: Callable[[Frames], tuple[Source | None, tuple[Source, ...]]],
) -> Iterator[Line]:
    statements = _with_labels(section)
    used = {
        name
        for s in statements
        if ".L" in s.text and s.address is not None
        for name in _SYMBOL.findall(s.text)
    }
    for statement in statements:
        if statement.address is None and statement.text in used:
            labels[statement.text] = f".L{len(labels)}"

    def rename(match: re.Match[str]) -> str:
        return labels.get(match[0]) or names.get(match[0]) or _readable(match[0])

    function, has_lines = names.get(section.name, section.name), True
    yield Line(f"{function}:", role="label", function=function)
    for index, text, address, frames in statements:
        if address is not None:
            if "(" in text or "?" in text:
                text = _ANNOTATION.sub(lambda note: f", {note[1]}" if note[1] else "", text)
                head, bracket, rest = text.partition("(")
                text = re.sub(r"`\((\.L\d+)\)", r"\1", head + bracket + _SYMBOL.sub(rename, rest))
            text, instruction = _parse(text, address, section.schedules.get(address))
            source, callers = sources(frames) if has_lines else (None, ())
            yield Line(text, source, "instruction", instruction, function, callers, index)
        elif text in names and text != section.name:
            function, has_lines = names[text], _HELPER not in text and not text.startswith("__cuda_")
            yield Line(f"{function}:", role="label", function=function, raw_index=index)
        elif text in used:
            yield Line(f"{labels[text]}:", role="label", function=function, raw_index=index)


def _with_labels(section: Section) -> list[Statement]:
    """The statements without padding, and with names where addresses in the code stood."""
    statements = list(section.statements)
    while statements and (statements[-1].address is None or statements[-1].text == "NOP"):
        statements.pop()
    returns = {s.address + 16 for s in statements if s.address is not None and "CALL.REL" in s.text}
    targets: dict[int, str] = {}
    for position, statement in enumerate(statements):
        text = statement.text
        if returns and "MOV" in text and (match := _RETURN_ADDRESS.match(text)):
            # The call follows within its basic block; a far constant that happens to match is left alone.
            if int(match[2], 16) in returns and 0 < int(match[2], 16) - (statement.address or 0) <= 1024:
                statements[position] = statement._replace(text=f"{match[1]}`(return)")
        elif ("BRA" in text or "SS" in text or "L" in text[:9]) and (match := _JUMP_BY_ADDRESS.match(text)):
            label = targets.setdefault(int(match[2], 16), f".L_at_{section.name}_{match[2]}")
            statements[position] = statement._replace(text=f"{match[1]}`({label})")
    if not targets:
        return statements
    labelled = []
    for statement in statements:
        if statement.address in targets:
            labelled.append(Statement(-1, targets[statement.address], None))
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
    return opcode, tuple(modifiers), "move" if "MOV" in modifiers else sass_opcodes.classify(opcode)[0]


DIALECTS = {"sass": Sass()}
