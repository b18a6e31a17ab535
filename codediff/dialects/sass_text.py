"""Splits the output of nvdisasm, cuobjdump and CUDA.jl into sections of instructions."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from codediff.model.errors import Error
from codediff.support import collector

_INSTRUCTION = re.compile(
    r"[ \t]*(?:/\*([0-9a-f]{4,16})\*/[ \t]*)?(?:\{[ \t]*)?((?:@!?U?P\w+[ \t]+)?[A-Z][A-Z0-9_]+(?![\w:])[^;/]*);"
)
_UPPER_WORD = re.compile(r"[ \t]*/\* 0x([0-9a-f]{16}) \*/")
_LABEL = re.compile(r"[ \t]*([\w.$]+):[ \t]*(?://.*)?$")
_SECTION = re.compile(r"[ \t]*(?:\.section[ \t]+([^,\s]+)|Function : (\S+))")
_ARCH = re.compile(r"(?:\.target[ \t]+|code for |arch = )(sm_\d{2,3}[af]?)\b|EF_CUDA_SM(\d{2,3})\b")
_FRAME = re.compile(r'"([^"]*)", line (\d{1,9})')
_JULIA_FRAME = re.compile(r"; Location (.+):(\d{1,9})$")
_INSTRUCTION_BYTES = 16
_SCHEDULE_SHIFT = 41  # stall, yield, barrier and reuse bits fill the top of the upper word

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
    arch: str | None
    is_kernel: bool = True
    registers: int | None = None
    statements: list[Statement] = field(default_factory=list)
    schedules: dict[int, int] = field(default_factory=dict)  # by address
    functions: set[str] = field(default_factory=set)
    closed_by: str | None = None  # what its printer puts at the end, until that is seen


@collector.paused()
def sections(text: str, arch: str | None = None) -> list[Section]:
    """The sections for one architecture: `arch` if the text has several, else the first."""
    found: list[Section] = []
    current: Section | None = None
    own_arch, in_data, address = None, False, -_INSTRUCTION_BYTES
    frames: Frames = ()
    frames_used = True
    for index, line in enumerate(text.split("\n")):
        if match := _INSTRUCTION.match(line):
            if in_data:
                continue
            if current is None:
                found.append(current := Section("kernel", own_arch))
            address = int(match[1], 16) if match[1] else address + _INSTRUCTION_BYTES
            current.statements.append(Statement(index, match[2].rstrip(), address, frames))
            frames_used = True
        elif match := _UPPER_WORD.match(line):
            if current:
                current.schedules[address] = int(match[1], 16) >> _SCHEDULE_SHIFT
        elif "//## File" in line or line.startswith("; Location"):
            chain = (_FRAME if "//## File" in line else _JULIA_FRAME).findall(line)
            frames = (*(() if frames_used else frames), *((file, int(number)) for file, number in chain))
            frames_used = False
        elif match := _SECTION.match(line):
            in_data = not (match[2] or match[1].startswith(".text."))
            current, address, frames = None, -_INSTRUCTION_BYTES, ()
            if not in_data:
                name = match[2] or match[1].removeprefix(".text.")
                found.append(
                    current := Section(name, own_arch, bool(match[2]), closed_by=match[2] and "......")
                )
        elif (match := _LABEL.match(line)) and not in_data:
            if current is None:
                found.append(current := Section("kernel" if match[1][0] == "." else match[1], own_arch))
            current.statements.append(Statement(index, match[1], None))
            frames = () if match[1] in current.functions else frames
            current.closed_by = None if match[1] == current.closed_by else current.closed_by
        elif match := _ARCH.search(line):
            own_arch = match[1] or own_arch or f"sm_{match[2]}"
        elif current:
            _read_directive(current, line.strip())
    found = [section for section in found if any(s.address is not None for s in section.statements)]
    wanted = [section for section in found if arch and (section.arch or "").rstrip("af") == arch.rstrip("af")]
    return wanted or [section for section in found if section.arch == found[0].arch]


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


def outline(text: str, arch: str | None = None) -> tuple[str | None, list[str]]:
    """The architecture and the kernels' symbols."""
    found = sections(text, arch)
    for section in found:
        if section.closed_by and section.statements[-1].text != "NOP":  # padding follows the last instruction
            raise Error(
                "The SASS ends in the middle of a kernel.", "Disassemble it again, into a whole file."
            )
    symbols = [section.name for section in found if section.is_kernel] or [section.name for section in found]
    return found[0].arch if found else None, list(dict.fromkeys(symbols))
