"""A CPU's assembly. On x86-64, in either syntax, the diff follows registers; elsewhere it compares text."""

import platform
import re

from pygments.lexer import Lexer

from codediff.dialects.assembler import Assembler
from codediff.dialects.base import Access, Flow
from codediff.dialects.lexers import NativeLexer
from codediff.model.code import Code, Line

_NAME = re.compile(
    r"(?<![\w.])(?:([xyz]mm)(\d+)|(r\d+)([dwb]?)|[re]?([abcd])[xlh]|[re]?(si|di|bp|sp)l?|(k[0-7])|\.L\d+)\b"
)
_FAMILIES = (
    ("nop", "nop", "Does nothing"),
    ("j", "control", "Jumps, always or on the flags"),
    ("call", "control", "Calls a function"),
    ("ret|ud2", "control", "Returns from the function, or traps"),
    ("push|pop", "local", "Saves a register on the stack, or restores one"),
    ("v?cvt", "convert", "Converts between number types"),
    ("cmov", "move", "Copies if the flags say so"),
    (
        "v?p?(mov|broadcast|shuf|perm|unpck|extr|ins|blend|gather)|vzero",
        "move",
        "Copies, loads, stores or rearranges",
    ),
    (r"vfn?m(add|sub)\d+[sp]s$", "fp32", "Computes a × b + c in float32, on one value (ss) or a vector (ps)"),
    (r"vfn?m(add|sub)\d+[sp]d$", "fp64", "Computes a × b + c in float64, on one value (sd) or a vector (pd)"),
    (r"v?[^vp]\w+[sp]s$", "fp32", "Float32 arithmetic, on one value (ss) or a vector (ps)"),
    (r"v?[^vp]\w+[sp]d$", "fp64", "Float64 arithmetic, on one value (sd) or a vector (pd)"),
    ("lea", "integer", "Computes an address, and touches no memory"),
    ("cmp|test|set", "integer", "Compares into the flags, or reads them"),
    ("", "integer", "Integer arithmetic or logic"),
)
_OVERWRITES = re.compile(r"mov|lea|set|pop|cvt|v(?!fn?m|pternlog|perm[it]2)|k|(and|ror|s[ah][lr])[nx]")
_NO_RESULT = re.compile(r"cmp[bwlq]?$|test|v?u?comis|push|j|call|ret|bt[wlq]?$|v?ptest|kortest")
_SETS_FLAGS = re.compile(
    r"(cmp|test|add|adc|sub|sbb|and|x?or|inc|dec|neg|s[ah][lr]|i?mul|bt)[bwlq]?$|v?u?comis|v?ptest|kortest"
)
_READS_FLAGS = re.compile(r"j(?!mp)|cmov|set|adc|sbb")


class Native(Assembler):
    FAMILIES = _FAMILIES
    COMMENT = re.compile(r"(#\s|//).*")

    def lexer(self) -> Lexer:
        return NativeLexer()

    def flow(self, line: Line) -> Flow:
        if line.instruction is None:
            return super().flow(line)
        if platform.machine() != "x86_64":  # with its registers unknown, no move is known to be harmless
            return Flow(line.text, effect="fence")
        key = _NAME.sub(lambda name: name[1] or (".L" if name[0][0] == "." else _size(name[0])), line.text)
        opcode, operands = line.instruction.opcode, list(line.instruction.operands)
        if "%" in line.text or "$" in line.text:  # AT&T puts the result last
            operands.reverse()
        in_memory = ["(" in operand or "[" in operand for operand in operands]
        has_result = bool(operands) and not _NO_RESULT.match(opcode)
        writes = _names(operands[:1]) if has_result and not in_memory[0] else []
        is_zeroing = "xor" in opcode and len(set(operands)) == 1
        reads = [] if is_zeroing else _names(operands[bool(writes and _OVERWRITES.match(opcode)) :])
        reads += ["flags"] * bool(_READS_FLAGS.match(opcode))
        writes += ["flags"] * bool(_SETS_FLAGS.match(opcode))
        if re.match(r"i?div[lq]?$|mul[lq]?$|call|ret|cq[to]", opcode):  # these use fixed registers
            reads += ["a", "d", "mm0"] + ["di", "si", "c", "mm1"] * opcode.startswith("call")
            writes = ["a", "d", "mm0"] if opcode.startswith("call") else ["a", "d"]
        if line.instruction.kind == "control":
            targets = tuple(name for name in reads if name[0] == ".")
            return Flow(
                key,
                tuple(reads),
                tuple(writes),
                None,
                targets,
                not opcode.startswith(("jmp", "ret")),
                "control",
            )
        if not any(in_memory) or opcode.startswith("lea"):
            return Flow(key, tuple(reads), tuple(writes))
        return Flow(
            key,
            tuple(reads),
            tuple(writes),
            effect="store" if has_result and in_memory[0] else "load",
            access=Access("generic"),
        )

    def figures(self, code: Code, lines: tuple[Line, ...]) -> dict[str, int | None]:
        """The widest vector that arithmetic is done on; 0 for scalar code."""
        widths = [
            {"x": 128, "y": 256, "z": 512}[register]
            for line in lines
            if line.instruction
            and re.match(
                r"v?(p(add|sub|mul|min|max)|(add|sub|mul|div|sqrt|min|max|fn?m\w+)p[sd])",
                line.instruction.opcode,
            )
            for register in re.findall(r"\b([xyz])mm\d", line.text)
        ]
        is_x86 = any(re.search(r"\b(r[sb]p|r[ads][xi])\b", line.text) for line in lines)
        return {"vector_width": max(widths, default=0) if is_x86 else None}


def _names(operands: list[str]) -> list[str]:
    """The registers in these operands, with one name for all widths of a register."""
    found = _NAME.finditer(" ".join(operands))
    return [f"mm{m[2]}" if m[1] else m[3] or m[5] or m[6] or m[0] for m in found]


def _size(register: str) -> str:
    if register[0] == "k":
        return "k"
    if register[-1] in "blh":
        return "r8"
    if register[0] == "e" or register[-1] == "d":
        return "r32"
    return "r64" if register[0] == "r" and register[-1] != "w" else "r16"


DIALECTS = {"native": Native()}
