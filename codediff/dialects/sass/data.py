"""The data that SASS instructions only point at. What no instruction can reach is left out."""

import bisect
import re
from collections.abc import Collection, Iterator, Sequence

from codediff.dialects.sass.flow import access_bytes, flow
from codediff.dialects.sass.spelling import canonical_form
from codediff.dialects.sass.text import Section
from codediff.model.code import Instruction, Referent
from codediff.support.cache import digest
from codediff.toolchain.image import Image, Symbol, words
from codediff.toolchain.symbols import full_name

_CONSTANT = re.compile(r"\bc\[0x([1-9a-f][0-9a-f]?)\] ?\[(?:(U?R\w+)\+?)?(-?0x[0-9a-f]{1,8})?\]")
_NUMBER = re.compile(r"0x[0-9a-f]{1,8}")
_USERS_BANK = ".nv.constant3"  # of __constant__ variables; the others hold the compiler's tables and pointers


class Data:
    """Follows one kernel's instructions in order, and tells what each refers to."""

    def __init__(self, image: Image | None, entry: str, unused: Collection[str]) -> None:
        self._image, self._entry, self._unused = image, entry, unused
        self._symbols = {symbol.name: symbol for symbol in image.symbols} if image else {}
        self._objects: dict[str | None, list[Symbol]] = {}
        for symbol in sorted(self._symbols.values(), key=lambda symbol: symbol.offset):
            if symbol.size and not symbol.is_function:
                self._objects.setdefault(symbol.section, []).append(symbol)
        self._referents: dict[Symbol, Referent] = {}
        self._indexed: dict[str, Section] = {}  # banks that are read at places not known before the run
        self._held: dict[str, int | Referent] = {}  # by register, within a basic block

    def start_block(self) -> None:
        self._held.clear()

    def referent(self, instruction: Instruction, symbols: Sequence[str], section: Section) -> Referent | None:
        """The data or function that an instruction refers to. `symbols` are those that its text names."""
        found = [self._of_symbol(self._symbols.get(name) or Symbol(name)) for name in symbols]
        operands = instruction.operands
        if self._image:
            for operand in operands:
                if "c[0x" in operand and (match := _CONSTANT.search(operand)):
                    found += self._in_bank(match, instruction, section)
            if instruction.opcode == "LD" or "ABS" in instruction.modifiers:  # an address may lead there
                self._indexed.setdefault(_USERS_BANK, section)
            if (
                instruction.opcode == "CALL"
                and operands
                and isinstance(held := self._held.get(operands[0]), Referent)
            ):
                found.append(held)
            self._remember(instruction, found)
        if len(found) < 2:
            return found[0] if found else None
        return Referent(
            ", ".join(each.name for each in found),
            digest(*(each.content for each in found)) if self._image else None,
        )

    def indexed_digest(self) -> str | None:
        """A digest of the data that instructions may read at run-time indices; None if there is none."""
        parts = [
            part for bank, section in sorted(self._indexed.items()) for part in self._whole(bank, section)
        ]
        return digest(*parts) if parts else None

    def _remember(self, instruction: Instruction, found: list[Referent]) -> None:
        """Tracks the registers that hold an offset in a constant bank, through which a function's address is loaded."""
        operands = instruction.operands
        for written in flow(instruction).writes if self._held else ():
            self._held.pop(written, None)
        if instruction.opcode == "CALL":
            self._held.clear()
        if instruction.predicate or len(operands) < 2:
            return
        if (plain := canonical_form(instruction)).opcode in ("MOV", "UMOV"):
            if _NUMBER.fullmatch(value := plain.operands[-1].replace("URZ", "0x0").replace("RZ", "0x0")):
                self._held[operands[0]] = int(value, 16)
        elif instruction.kind == "constant" and found:
            self._held[operands[0]] = found[0]

    def _in_bank(self, match: re.Match[str], instruction: Instruction, section: Section) -> list[Referent]:
        assert self._image
        bank = f".nv.constant{int(match[1], 16)}"
        if f"{bank}.{section.name}" in self._image.sections:
            bank = f"{bank}.{section.name}"
        index = 0 if match[2] in (None, "RZ", "URZ") else self._held.get(match[2])
        if not isinstance(index, int):
            self._indexed.setdefault(bank, section)
            return []
        start = (index + int(match[3] or "0", 16)) % 2**16
        end = start + (8 if instruction.kind == "fp64" else access_bytes(instruction))
        if pointers := self._pointers(bank, start - start % 8, end):
            return [self._of_symbol(target, addend) for _, target, addend in pointers]
        objects = self._objects.get(bank, [])
        position = bisect.bisect_right(objects, start, key=lambda symbol: symbol.offset)
        name = full_name(objects[position - 1].name, self._entry) if position and bank == _USERS_BANK else ""
        return [Referent(name, self._image.content(bank)[start:end].ljust(end - start, b"\0").hex())]

    def _whole(self, bank: str, section: Section) -> Iterator[str]:
        assert self._image
        if bank == _USERS_BANK:
            for symbol in self._objects.get(bank, ()):
                if symbol.name not in self._unused:
                    yield digest(symbol.offset, *self._of_symbol(symbol))
            return
        # A jump table holds addresses, which any new instruction shifts.
        places = {address: f"place {n}" for n, address in enumerate(_jump_targets(section))}
        yield digest(*(places.get(word, word) for word in words(self._image.content(bank))))
        for offset, target, addend in self._pointers(bank, 0, self._image.size(bank)):
            yield digest(offset, *self._of_symbol(target, addend))

    def _pointers(self, section: str | None, start: int, end: int) -> list[tuple[int, Symbol, int]]:
        """The pointers that start in these bytes, in order."""
        found = (
            self._image.sections[section].relocations
            if self._image and section in self._image.sections
            else ()
        )
        inside = (pointer for pointer in found if start <= pointer.offset < end)
        return sorted(((p.offset, p.symbol, p.addend) for p in inside), key=lambda pointer: pointer[0])

    def _of_symbol(self, symbol: Symbol, addend: int = 0) -> Referent:
        if symbol not in self._referents:
            content = digest(*self._reached_from(symbol)) if self._image else None
            self._referents[symbol] = Referent(full_name(symbol.name, self._entry), content)
        name, content = self._referents[symbol]
        return Referent(name, digest(content, addend) if addend else content)

    def _reached_from(self, first: Symbol) -> Iterator[object]:
        """A variable's bytes, and those of all that it points at, directly or not."""
        assert self._image
        order, numbers = [first], {first: 0}
        for symbol in order:
            if symbol.section is None or symbol.is_function or ".shared" in symbol.section:
                continue
            end = symbol.offset + symbol.size
            yield symbol.size
            yield self._image.content(symbol.section)[symbol.offset : end].rstrip(b"\0")
            for offset, target, addend in self._pointers(symbol.section, symbol.offset, end):
                if target not in numbers:
                    numbers[target] = len(order)
                    order.append(target)
                yield from (
                    offset - symbol.offset,
                    numbers[target],
                    full_name(target.name, self._entry),
                    addend,
                )


def _jump_targets(section: Section) -> list[int]:
    """The addresses that an indirect jump or call may reach."""
    listed = {
        name
        for s in section.statements
        if "BRANCH_TARGETS" in s.text
        for name in re.findall(r"\.L\w+", s.text)
    }
    addresses, is_target = [], False
    for statement in section.statements:
        if statement.address is None:
            is_target = is_target or statement.text in listed or statement.text in section.functions
        elif is_target:
            addresses.append(statement.address)
            is_target = False
    return addresses
