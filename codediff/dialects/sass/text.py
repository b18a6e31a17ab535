"""Splits the SASS that nvdisasm, cuobjdump, Triton and CUDA.jl print into sections of instructions."""

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from codediff.dialects.base import UnreadLine
from codediff.dialects.sass.opcodes import classify
from codediff.model.errors import Error
from codediff.support import collector

_NOTE = r'\(\*"[^"\n]*"\*\)'
_COMMENTS = r"(?:[ \t]*/\*[^*]*\*/)*[ \t]*(?://.*)?$"
_START = r"[ \t]*(?:/\*(?P<address>[0-9a-fA-F]{4,16})\*/|(?P<control>(?:--|\d\d):[-\d]:[-\d]:[-Y]:[0-9a-f]))?[ \t]*"
# The second of a dual-issue pair ends in a brace. Some viewers print no semicolons.
_INSTRUCTION = re.compile(
    rf"{_START}(?:\{{[ \t]*)?(?P<text>(?:@!?U?P(?:T|\d)[ \t]+)?(?P<opcode>[A-Z][A-Z0-9_]+)[\w.]*+"
    rf"(?:[ \t](?:[-+\w \t,.|~!@$`()\[\]&?=<>*]++|\{{[\d, ]*\}}|(?<=\(\*)\"[^\"]*\")*+)?)"
    rf"(?P<end>;[ \t]*\}}|;|\}})?{_COMMENTS}"
)
_MALFORMED = re.compile(r",\s*(?:,|$)|^\S+\s+,|\[[^\]]*(?:,|$)|(?:^|,)[^\[]*\]|\([^)]*$|^[^(]*\)")
_LOOKS_LIKE_ONE = re.compile(
    r"[ \t]*(?:/\*[0-9a-fA-F]{4,16}\*/[ \t]*[^\s./]|(?:--|\d\d):[-\d]:|@!?U?P\w+\s)"
    r"|(?![ \t]*(?://|[;#]))(?:.*\w.*;[ \t]*(?:/\*.*)?$|.*\b[A-Z]{2}[\w.]*[ \t]+U?[RP](?:\d+|Z),)"
)
_RAW_WORDS = re.compile(rf"{_START}(?P<text>\.(?:byte|short|d?word)\s[^/]*){_COMMENTS}")
_ENCODING = re.compile(r"[ \t]*/\* 0x([0-9a-f]{16}) \*/[ \t]*(?://.*)?$")
_LABEL = re.compile(r"[ \t]*([\w.$]+):[ \t]*(?://.*)?$")
_SECTION = re.compile(r"[ \t]*(?:\.section[ \t]+([^,\s]+)|Function ?: ?(\S.*))")
_USAGE = re.compile(r"^[ \t]*Function (\S+):[ \t]*\n\s*(REG:.*)", re.MULTILINE)
_ARCH = re.compile(r"(?:\.target[ \t]+|code for |arch = )(sm_\d{2,3}[af]?)\b|EF_CUDA_SM(\d{2,3})\b")
_FRAME = re.compile(r'"([^"]*)", line (\d{1,9})')
_JULIA_FRAME = re.compile(r"; Location (.+):(\d{1,9})$")
_TRITON_LABEL = re.compile(r"(?<![\w.$(])LBB\d+\b")
_INSTRUCTION_BYTES = 16
# Stall, yield and scoreboard bits. From Volta on they are in an instruction's upper word; before, three
# instructions share a word that precedes them.
_SCHEDULE_SHIFT, _SCHEDULE_MASK, _SHARED_WORD_SHIFT = 41, 0x1FFFF, 21

Frames = tuple[tuple[str, int], ...]


class Statement(NamedTuple):
    row: int  # its line in the text
    text: str  # an instruction without its semicolon, or a label without its colon
    address: int | None  # None for a label
    frames: Frames = ()


@dataclass
class Section:
    """The code of one kernel or relocatable function, with the subroutines placed after it."""

    name: str
    is_kernel: bool = True
    registers: int | None = None
    statements: list[Statement] = field(default_factory=list)
    schedules: dict[int, int] = field(default_factory=dict)  # by address
    functions: set[str] = field(default_factory=set)
    closed_by: str | None = None  # what its printer puts at the end, until that is seen


@dataclass
class Disassembly:
    """The disassembly of one module, for one architecture."""

    arch: str | None = None
    sections: dict[str, Section] = field(default_factory=dict)
    data: dict[str, list[str]] = field(default_factory=dict)  # the lines of each section that is not code
    usage: dict[str, str] = field(default_factory=dict)  # each function's line of `cuobjdump -res-usage`

    def check_whole(self) -> None:
        for section in self.sections.values():
            if section.closed_by and section.statements[-1].text != "NOP":  # padding follows the last one
                raise Error(
                    "The SASS ends in the middle of a kernel.", "Disassemble it again, into a whole file."
                )


@functools.lru_cache(maxsize=4)
@collector.relaxed()
def parse(text: str) -> Disassembly:
    reader = _Reader(has_semicolons=";" in text)
    for row, line in enumerate(text.split("\n")):
        reader.read(row, line)
    result = reader.result
    result.sections = {
        name: section
        for name, section in result.sections.items()
        if any(statement.address is not None for statement in section.statements)
    }
    result.usage = dict(_USAGE.findall(text)) if "REG:" in text else {}
    return result


class _Reader:
    def __init__(self, has_semicolons: bool) -> None:
        self.result, self._has_semicolons = Disassembly(), has_semicolons
        self._section: Section | None = None
        self._data: list[str] | None = None
        self._address = -_INSTRUCTION_BYTES
        self._frames: Frames = ()
        self._are_frames_used = True
        self._last_word: int | None = None  # an encoding on a line of its own
        self._shared_word: int | None = None

    def read(self, row: int, line: str) -> None:
        if match := _ENCODING.match(line):
            self._last_word = int(match[1], 16)
            if self._section and self._shared_word is None:
                self._section.schedules[self._address] = self._last_word >> _SCHEDULE_SHIFT & _SCHEDULE_MASK
        elif (match := _INSTRUCTION.match(line)) and (match["end"] or classify(match["opcode"])[1]):
            is_cut = self._has_semicolons and not match["end"]
            if is_cut or self._data is not None or _is_malformed(match["text"]):
                raise UnreadLine(row, line)
            self._add(row, match)
        elif "//## File" in line or line.startswith("; Location"):
            chain = (_FRAME if "//## File" in line else _JULIA_FRAME).findall(line)
            earlier = () if self._are_frames_used else self._frames
            self._frames = (*earlier, *((file, int(number)) for file, number in chain))
            self._are_frames_used = False
        elif match := _SECTION.match(line):
            self._open(row, line, match)
        elif self._data is not None:
            self._data.append(line)
        elif match := _LABEL.match(line):
            self._label(row, match[1])
        elif match := _RAW_WORDS.match(line):  # what the disassembler could not decode
            self._add(row, match)
        elif match := _ARCH.search(line):
            self.result.arch = match[1] or self.result.arch or f"sm_{match[2]}"
        elif _LOOKS_LIKE_ONE.match(line[:1000]):
            raise UnreadLine(row, line)
        elif self._section:
            _read_directive(self._section, line.strip())

    def _open(self, row: int, line: str, match: re.Match[str]) -> None:
        self._section, self._data, self._address, self._frames = None, None, -_INSTRUCTION_BYTES, ()
        if match[1] and not match[1].startswith(".text."):
            self._data = self.result.data.setdefault(match[1], [])
            return
        name = (match[2] or match[1].removeprefix(".text.")).strip()
        if name in self.result.sections:
            raise Error(f"Line {row + 1} starts {name} a second time.", "Give each module as a file.")
        is_cuobjdumps = line.lstrip().startswith("Function : ")
        self._start(Section(name, bool(match[2]), closed_by="......" if is_cuobjdumps else None))

    def _start(self, section: Section) -> Section:
        self._section = self.result.sections[section.name] = section
        return section

    def _label(self, row: int, name: str) -> None:
        name = f".{name}" if _TRITON_LABEL.fullmatch(name) else name
        section = self._section or self._start(Section("kernel" if name[0] == "." else name))
        section.statements.append(Statement(row, name, None))
        if name in section.functions:
            self._frames = ()
        if name == section.closed_by:
            section.closed_by = None

    def _add(self, row: int, match: re.Match[str]) -> None:
        section, text = self._section or self._start(Section("kernel")), match["text"].rstrip()
        address = int(match["address"], 16) if match["address"] else self._address + _INSTRUCTION_BYTES
        if "\t" in text or "  " in text:
            text = " ".join(text.split())
        if "LBB" in text:
            text = _TRITON_LABEL.sub(r"`(.\g<0>)", text)
        section.statements.append(Statement(row, text, address, self._frames))
        if address % 32 == 8:
            self._shared_word = self._last_word
        if match["control"]:
            section.schedules[address] = _tritons_schedule(match["control"])
        elif self._shared_word is not None:
            shift = _SHARED_WORD_SHIFT * max(0, address % 32 // 8 - 1)
            section.schedules[address] = self._shared_word >> shift & _SCHEDULE_MASK
        self._address, self._are_frames_used = address, True


@functools.lru_cache(maxsize=65536)
def _is_malformed(text: str) -> bool:
    return bool(_MALFORMED.search(re.sub(_NOTE, "", text).rstrip()[:1000]))


def _tritons_schedule(control: str) -> int:
    """The scheduling bits, from Triton's `wait mask:read scoreboard:write scoreboard:yield:stall`."""
    waits, read, write, yields, stall = control.split(":")
    scoreboards = int(write.replace("-", "7")) | int(read.replace("-", "7")) << 3
    return int(stall, 16) | (yields != "Y") << 4 | scoreboards << 5 | int(waits.replace("-", "0")) << 11


def _read_directive(section: Section, line: str) -> None:
    if match := re.match(r"\.type\s+([\w.$]+),@function", line):
        section.functions.add(match[1])
    elif match := re.match(r"\.size\s+([\w.$]+),\(([\w.$]+) - ", line):
        section.closed_by = match[2] if match[1] == section.name else section.closed_by
    elif match := re.search(r'SHI_REGISTERS=(\d{1,3})"', line):
        section.registers = int(match[1])
    elif "STO_CUDA_ENTRY" in line:
        section.is_kernel = True
    elif section.closed_by and line.startswith(section.closed_by):
        section.closed_by = None
