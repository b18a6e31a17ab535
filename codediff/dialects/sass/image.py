"""Assembles the data sections that nvdisasm prints, which gives what the cubin itself would."""

import functools
import re

from codediff.dialects.sass.text import parse
from codediff.toolchain.image import Image, Relocation, Section, Symbol

_WIDTHS = {"byte": 1, "short": 2, "word": 4, "dword": 8}
_ITEM = re.compile(r"\s*(?:/\*[0-9a-f]+\*/)?\s*(?:\.(byte|short|d?word|zero|size)\s+([^/]*)|([\w.$]+):)")
_NUMBER = re.compile(r"-?0x[0-9a-f]{1,16}|-?\d{1,18}")
_DISTANCE = re.compile(r"\(([\w.$]+) - ([\w.$]+)\)")
_POINTER = re.compile(r"(?:\w+@\w*)?\(*([\w.$]+)(?: \+ (-?0x[0-9a-f]{1,16}|[\w.$]+@srel))?")
_KEPT = (".nv.constant", ".nv.global", ".nv.shared.", ".nv.info.")
_MOST_ZEROS = 2**20  # more than this are counted, and not stored

_Items = list[tuple[int, int, str]]  # each value's offset, its width and its text


@functools.lru_cache(maxsize=4)
def image_of(disassembly: str) -> Image | None:
    """The data sections of a disassembly; None if it has only code."""
    text = parse(disassembly)
    if not any(name.startswith(".nv.info.") for name in text.data):
        return None
    places: dict[str, tuple[str, int]] = {}
    sizes: dict[str, str] = {}
    laid_out = {
        name: _lay_out(name, lines, places, sizes)
        for name, lines in text.data.items()
        if name.startswith(_KEPT)
    }
    for name, code in text.sections.items():
        following = 0
        for statement in reversed(code.statements):
            if statement.address is None:
                places[statement.text] = f".text.{name}", following
            else:
                following = statement.address

    def number(value: str) -> int | None:
        if (distance := _DISTANCE.fullmatch(value)) and distance[1] in places and distance[2] in places:
            return places[distance[1]][1] - places[distance[2]][1]
        if value.endswith("@srel") and value[:-5] in places:
            return places[value[:-5]][1]
        return int(value, 16 if "x" in value else 10) if _NUMBER.fullmatch(value) else None

    symbols = {
        name: Symbol(name, section, offset, number(sizes.get(name, "")) or 0, section.startswith(".text."))
        for name, (section, offset) in places.items()
        if not name.startswith(".L")
    }
    sections = {}
    for name, (items, size) in laid_out.items():
        content, relocations = bytearray(), []
        for offset, width, value in items:
            known = number(value)
            content += bytes(min(offset - len(content), _MOST_ZEROS))
            content += ((known or 0) % 256**width).to_bytes(width, "little")
            if known is None and (pointer := _POINTER.match(value)):
                target = symbols.get(pointer[1]) or Symbol(pointer[1])
                relocations.append(Relocation(offset, target, number(pointer[2] or "") or 0))
        sections[name] = Section(bytes(content).ljust(min(size, _MOST_ZEROS), b"\0"), size, relocations)
    sm = int(re.sub(r"\D", "", text.arch or "0"))
    return Image(sm, '"ET_REL"' not in disassembly, sections, list(symbols.values()))


def _lay_out(
    section: str, lines: list[str], places: dict[str, tuple[str, int]], sizes: dict[str, str]
) -> tuple[_Items, int]:
    """The section's values and its size. Its labels go into `places`, and its symbols' sizes into `sizes`."""
    items: _Items = []
    offset = 0
    for match in filter(None, map(_ITEM.match, lines)):
        values = [value.strip() for value in (match[2] or "").split(",")]
        if match[3]:
            places[match[3]] = section, offset
        elif match[1] == "size":
            sizes[values[0]] = "".join(values[1:2])
        elif match[1] == "zero":
            offset += int(values[0]) if values[0].isdecimal() and len(values[0]) < 19 else 0
        else:
            for value in values:
                items.append((offset, _WIDTHS[match[1]], value))
                offset += _WIDTHS[match[1]]
    return items, offset
