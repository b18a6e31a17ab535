"""Reads a cubin's ELF sections, which takes milliseconds where disassembly takes half a second."""

import functools
import io
import re
import struct
from collections.abc import Iterator

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from codediff.model.binary import Resources
from codediff.model.errors import Error
from codediff.support.cache import digest
from codediff.toolchain.image import Attribute, Image, Relocation, Section, Symbol, words

_FUNCTION, _ENTRY_FLAG = 2, 0x10  # in a symbol's type, and in its `other` byte
_UNKNOWN_STACK = 0xFFFFFFFF
# Sections that the driver loads. Most names go on with their function's symbol.
_LOADED = re.compile(r"\.(text|nv\.(constant\d+|global\.init|global|shared|local|info(?=\.)))\b")
_LIST_SYMBOLS = {Attribute.EXTERNS: None, Attribute.PARAM_CBANK: 1}  # how many of their words are symbols
# pyelftools passes on whatever a damaged offset or length causes.
_DAMAGE = (ELFError, ValueError, LookupError, ArithmeticError, struct.error, AssertionError)


class Cubin:
    def __init__(self, data: bytes) -> None:
        try:
            self.image, self._kernels = _read(bytes(data))
        except _DAMAGE as error:
            raise Error(
                f"This is not a whole cubin: {error}.", "Build it with ptxas or `nvcc -cubin`."
            ) from None
        self.sm, self.linked = self.image.sm, self.image.linked

    @property
    def kernels(self) -> list[str]:
        return [name for name in self._kernels if self.code(name)]

    @property
    def functions(self) -> list[str]:
        """The functions that have a section of their own, kernels included."""
        return [symbol.name for symbol in self.image.symbols if symbol.is_function and self.code(symbol.name)]

    @property
    def tool(self) -> str | None:
        match = re.search(rb"(ptxas|nvlink)\0[^\0]*, V([\d.]+)", self.image.content(".note.nv.tkinfo"))
        return f"{match[1].decode()} {match[2].decode()}" if match else None

    def code(self, entry: str) -> bytes:
        return self.image.content(f".text.{entry}")

    def code_digest(self) -> str:
        """A digest of the instructions, whatever the symbols are called."""
        return self._digest_of(r"\.text\.")

    def data_digest(self) -> str:
        """A digest of the constants and initialised globals, which instructions only point at."""
        return self._digest_of(r"\.nv\.(constant[23]|global\.init)\b")

    def _digest_of(self, pattern: str) -> str:
        sections = self.image.sections
        return digest(*sorted(sections[name].content for name in sections if re.match(pattern, name)))

    def identity(self, entry: str) -> str:
        """A digest that is equal for binaries whose code, data, relocations and attributes are equal.

        A symbol counts by what it points at, since Numba's names change with every compile.
        """
        image = self.image
        kinds = {name: match[1] for name in image.sections if (match := _LOADED.match(name))}
        contents = {
            name: digest(kind, image.size(name), image.content(name))
            for name, kind in kinds.items()
            if kind != "nv.info"
        }

        def meaning(symbol: Symbol) -> str:
            if symbol.section is None:
                return symbol.name
            return digest(contents.get(symbol.section, ""), symbol.offset, symbol.size)

        meanings = [meaning(symbol) for symbol in image.symbols]
        owned: dict[str, list[str]] = {}  # each function's sections; the module's own are under ""
        for name, kind in kinds.items():
            relocations = (
                digest(r.offset, r.kind, r.addend, meaning(r.symbol))
                for r in image.sections[name].relocations
            )
            body = contents.get(name) or digest(*self._attributes_by_meaning(name, meanings))
            owned.setdefault(name[len(kind) + 2 :], []).append(digest(body, *sorted(relocations)))
        owners = {owner: digest(*sorted(sections)) for owner, sections in owned.items()}
        figures = sorted(digest(*figure) for figure in self._attributes_by_symbol(meanings))
        return digest(self.sm, owners.get(entry, ""), *sorted(owners.values()), *figures)

    def _attributes_by_meaning(self, section: str, meanings: list[str]) -> Iterator[str]:
        for attribute, value in self.image.attributes(section):
            if attribute in _LIST_SYMBOLS:
                indices = words(value)[: _LIST_SYMBOLS[Attribute(attribute)]]
                symbols = sorted(meanings[index] for index in indices if index < len(meanings))
                yield digest(attribute, *symbols, value[4 * len(indices) :])
            elif attribute != Attribute.MAXREG_COUNT:  # a cap that the code stays under changes nothing
                yield digest(attribute, value)

    def _attributes_by_symbol(self, keys: list[str]) -> Iterator[tuple[str, int, int]]:
        """Each function's registers and stack, with the function as its place in `keys`."""
        for attribute, value in self.image.attributes(".nv.info"):
            if len(value) == 8 and words(value)[0] < len(keys):
                yield keys[words(value)[0]], attribute, words(value)[1]

    def resources(self, entry: str) -> Resources:
        """A kernel's registers and memory. A cubin does not record spills."""
        stated = self._attributes_by_symbol([symbol.name for symbol in self.image.symbols])
        figures = {attribute: value for name, attribute, value in stated if name == entry}
        stack = figures.get(Attribute.MIN_STACK_SIZE, _UNKNOWN_STACK)
        return Resources(
            registers=figures.get(Attribute.REGCOUNT),
            stack=figures.get(Attribute.FRAME_SIZE) if stack == _UNKNOWN_STACK else stack,
            shared=self.image.shared(entry),
            constant=self.image.size(".nv.constant3"),
        )

    def block_bound(self, entry: str) -> int | None:
        """The most threads that the kernel's launch bounds allow."""
        for attribute, value in self.image.attributes(f".nv.info.{entry}"):
            if attribute in (Attribute.MAX_THREADS, Attribute.REQNTID) and len(value) == 12:
                x, y, z = words(value)
                return x * y * z
        return None

    def parameter_sizes(self, entry: str) -> list[int]:
        return self.image.parameter_sizes(entry)


@functools.lru_cache(maxsize=8)
def _read(data: bytes) -> tuple[Image, list[str]]:
    """The image, and the kernels' symbols. Tables are unpacked here, since pyelftools is slow on long ones."""
    elf = ELFFile(io.BytesIO(data))
    if elf["e_machine"] != "EM_CUDA" or elf.elfclass != 64:
        raise ValueError("it is not 64-bit code for an NVIDIA GPU")
    headers = list(elf.iter_sections())
    sections: dict[str, Section] = {}
    for header in headers:
        start, size = header["sh_offset"], header["sh_size"]
        is_zeros = header["sh_type"] == "SHT_NOBITS" or re.match(r"\.nv\.(shared|local|global$)", header.name)
        sections[header.name] = Section(b"" if is_zeros else data[start : start + size], size)
    symbols, kernels, strings = [], [], sections[".strtab"].content
    for start, kind, other, index, offset, size in struct.iter_unpack("<IBBHQQ", sections[".symtab"].content):
        name = strings[start : strings.index(0, start)].decode(errors="replace")
        section = headers[index].name if 0 < index < len(headers) else None
        symbols.append(Symbol(name, section, offset, size, kind & 0xF == _FUNCTION))
        if symbols[-1].is_function and other & _ENTRY_FLAG:
            kernels.append(name)
    for header in headers:
        if header["sh_type"] in ("SHT_REL", "SHT_RELA") and not re.search("debug(?!_line)", header.name):
            layout = "<QIIq" if header["sh_type"] == "SHT_RELA" else "<QII"
            sections[headers[header["sh_info"]].name].relocations += [
                Relocation(offset, symbols[index], sum(addend), kind)
                for offset, kind, index, *addend in struct.iter_unpack(layout, sections[header.name].content)
            ]
    flags = elf["e_flags"] >> 8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else elf["e_flags"]
    return Image(flags & 0xFF, elf["e_type"] == "ET_EXEC", sections, symbols), kernels
