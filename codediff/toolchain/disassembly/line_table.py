"""Reads a cubin's DWARF line table, with the rows by which NVIDIA's compilers record inlined calls.

pyelftools skips the operands of NVIDIA's extended opcode, which say where a row was inlined.
"""

import io
import posixpath
import struct
from collections.abc import Iterator
from typing import NamedTuple

from elftools.common.construct_utils import SLEB128, ULEB128
from elftools.construct import ConstructError
from elftools.dwarf.constants import (
    DW_LNE_end_sequence,
    DW_LNE_set_address,
    DW_LNS_advance_line,
    DW_LNS_advance_pc,
    DW_LNS_const_add_pc,
    DW_LNS_copy,
    DW_LNS_set_file,
)

from codediff.support.text import from_utf8
from codediff.toolchain.image import Image, Relocation

_DW_LNE_NVIDIA_INLINED_CALL = 0x90  # its first operand is the number of the caller's row, or 0
_SMALLEST_INSTRUCTION = 8  # bytes
_HEADER = struct.Struct("<IHIBBbBB")
DAMAGE = (ConstructError, LookupError, ValueError, ArithmeticError)  # what reading a damaged table raises

Frames = tuple[tuple[str, int], ...]  # a file and a line, then those of the calls that it was inlined into


class _Header(NamedTuple):
    length: int
    version: int
    header_length: int
    instruction_length: int
    default_is_stmt: int
    line_base: int
    line_range: int
    opcode_base: int


def frames_by_address(image: Image, table: str = ".debug_line") -> dict[tuple[str, int], Frames]:
    """By section and offset, the frames that start there. A table of an unknown form gives none."""
    if table not in image.sections:
        return {}
    section, found = image.sections[table], dict[tuple[str, int], Frames]()
    stream, relocations = io.BytesIO(section.content), {one.offset: one for one in section.relocations}
    while stream.tell() + _HEADER.size <= len(section.content):
        found.update(_unit(stream, relocations))
    return found


def ptx_lines(image: Image, entry: str) -> tuple[list[str], dict[int, int]]:
    """The PTX that a cubin with line information holds, and the line of it for each address of a kernel."""
    code, table = f".text.{entry}", frames_by_address(image, ".nv_debug_line_sass")
    starts = {address: frames[0][1] for (section, address), frames in table.items() if section == code}
    texts = (image.content(name) for name in image.sections if name.startswith(".nv_debug_ptx_txt"))
    text = next((text for text in texts if f".entry {entry}".encode() in text), b"")
    numbers, number = {}, 0
    for address in range(0, image.size(code), _SMALLEST_INSTRUCTION):
        numbers[address] = number = starts.get(address, number)
    return from_utf8(text).split("\0"), numbers


def _unit(stream: io.BytesIO, relocations: dict[int, Relocation]) -> Iterator[tuple[tuple[str, int], Frames]]:
    start, header = stream.tell(), _Header(*_HEADER.unpack(stream.read(_HEADER.size)))
    end = min(start + 4 + header.length, len(stream.getbuffer()))
    if header.version not in (2, 3):
        stream.seek(end)
        return
    operand_counts, files = stream.read(header.opcode_base - 1), _file_names(stream)
    stream.seek(start + 10 + header.header_length)
    rows: list[Frames] = [()]  # of this sequence, numbered from 1
    section, address, file, line, caller = "", 0, 1, 1, 0
    while stream.tell() < end:
        opcode = stream.read(1)[0]
        if opcode >= header.opcode_base:
            steps, lines = divmod(opcode - header.opcode_base, header.line_range)
            address, line = address + steps * header.instruction_length, line + header.line_base + lines
        elif opcode == DW_LNS_advance_pc:
            address += _unsigned(stream) * header.instruction_length
        elif opcode == DW_LNS_const_add_pc:
            address += (255 - header.opcode_base) // header.line_range * header.instruction_length
        elif opcode == DW_LNS_advance_line:
            line += SLEB128("").parse_stream(stream)
        elif opcode == DW_LNS_set_file:
            file = _unsigned(stream)
        elif opcode:
            for _ in range(operand_counts[opcode - 1]):
                _unsigned(stream)
        else:
            size, relocation = _unsigned(stream), relocations.get(stream.tell() + 1)
            extended, *operands = stream.read(size)
            if extended == DW_LNE_end_sequence:
                rows, section, address, file, line, caller = [()], "", 0, 1, 1, 0
            elif extended == DW_LNE_set_address and relocation:
                section = relocation.symbol.section or ""
                address = relocation.symbol.offset + relocation.addend + int.from_bytes(operands, "little")
            elif extended == _DW_LNE_NVIDIA_INLINED_CALL:
                caller = _unsigned(io.BytesIO(bytes(operands)))
        if opcode >= header.opcode_base or opcode == DW_LNS_copy:
            rows.append(((files[file - 1] if files else "", line), *rows[caller]))
            yield (section, address), rows[-1]


def _file_names(stream: io.BytesIO) -> list[str]:
    folders, files = ["", *iter(lambda: _string(stream), "")], []
    while name := _string(stream):
        folder, _time, _size = (_unsigned(stream) for _ in range(3))
        files.append(posixpath.join(folders[folder], name))
    return files


def _string(stream: io.BytesIO) -> str:
    return b"".join(iter(lambda: stream.read(1).strip(b"\0"), b"")).decode(errors="replace")


def _unsigned(stream: io.BytesIO) -> int:
    return int(ULEB128("").parse_stream(stream))
