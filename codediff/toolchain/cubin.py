"""Reads a cubin's ELF sections, which takes a millisecond where disassembly takes half a second."""

import io
import re
import struct
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile

from codediff.model.binary import Resources
from codediff.model.errors import Error
from codediff.support.cache import digest

# Attribute numbers in .nv.info sections, as nvdisasm names them.
_MAX_THREADS, _REQNTID, _FRAME_SIZE, _MIN_STACK_SIZE, _KPARAM_INFO, _REGCOUNT = (
    0x05,
    0x10,
    0x11,
    0x12,
    0x17,
    0x2F,
)
_SIZED_ATTRIBUTE = 4
_ENTRY_FLAG = 0x10
_RESERVED_SHARED = 1024  # from sm_90 on, a linked kernel's section includes the system's share
_UNKNOWN_STACK = 0xFFFFFFFF


class Cubin:
    def __init__(self, data: bytes) -> None:
        try:
            elf = ELFFile(io.BytesIO(data))
            if elf["e_machine"] != "EM_CUDA":
                raise ValueError("it is not for an NVIDIA GPU")
            self._sizes: dict[str, int] = {}
            self._sections: dict[str, bytes] = {}
            for section in elf.iter_sections():
                start, size = section["sh_offset"], section["sh_size"]
                self._sizes[section.name] = size
                self._sections[section.name] = (
                    b"" if section["sh_type"] == "SHT_NOBITS" else data[start : start + size]
                )
            self._symbols = [
                (symbol.name, symbol["st_info"]["type"], self._sections[".symtab"][24 * index + 5])
                for index, symbol in enumerate(elf.get_section_by_name(".symtab").iter_symbols())
            ]
            flags, abi = elf["e_flags"], elf["e_ident"]["EI_ABIVERSION"]
            self.linked = elf["e_type"] == "ET_EXEC"
        except Exception as error:  # pyelftools has many ways to refuse a damaged file
            raise Error(
                f"This is not a whole cubin: {error}.", "Build it with ptxas or `nvcc -cubin`."
            ) from None
        self.sm: int = (flags >> 8 if abi >= 8 else flags) & 0xFF

    @property
    def entries(self) -> list[str]:
        """The kernels or, if there are none, the device functions."""
        code = [
            (name, other) for name, kind, other in self._symbols if kind == "STT_FUNC" and self.code(name)
        ]
        return [name for name, other in code if other & _ENTRY_FLAG] or [name for name, _ in code]

    @property
    def tool(self) -> str | None:
        match = re.search(rb"(ptxas|nvlink)\0[^\0]*, V([\d.]+)", self._sections.get(".note.nv.tkinfo", b""))
        return f"{match[1].decode()} {match[2].decode()}" if match else None

    def code(self, entry: str) -> bytes:
        return self._sections.get(f".text.{entry}", b"")

    def code_digest(self) -> str:
        """Equal for equal instructions, whatever the symbols are called."""
        return digest(*sorted(data for name, data in self._sections.items() if name.startswith(".text.")))

    def data_digest(self) -> str:
        """Equal for equal constants and initialised globals, which instructions only point at."""
        data = re.compile(r"\.nv\.(constant[23]|global\.init)\b")
        return digest(*sorted(content for name, content in self._sections.items() if data.match(name)))

    def identity(self, entry: str) -> str:
        """Equal for binaries that run alike."""
        return digest(self.code_digest(), self.data_digest(), self.resources(entry))

    def resources(self, entry: str) -> Resources:
        """All that a cubin tells; it does not record spills."""
        indices = {index for index, symbol in enumerate(self._symbols) if symbol[0] == entry}
        figures = {}
        for attribute, value in self._attributes(".nv.info"):
            if len(value) == 8 and struct.unpack("<II", value)[0] in indices:
                figures[attribute] = struct.unpack("<II", value)[1]
        stack = figures.get(_MIN_STACK_SIZE, _UNKNOWN_STACK)
        shared = self._sizes.get(f".nv.shared.{entry}", 0)
        if self.sm >= 90 and self.linked and shared >= _RESERVED_SHARED:
            shared -= _RESERVED_SHARED
        return Resources(
            registers=figures.get(_REGCOUNT),
            stack=figures.get(_FRAME_SIZE) if stack == _UNKNOWN_STACK else stack,
            shared=shared,
            constant=self._sizes.get(".nv.constant3", 0),
        )

    def block_bound(self, entry: str) -> int | None:
        """The most threads that the kernel's launch bounds allow."""
        for attribute, value in self._attributes(f".nv.info.{entry}"):
            if attribute in (_MAX_THREADS, _REQNTID) and len(value) == 12:
                x, y, z = struct.unpack("<III", value)
                return int(x * y * z)
        return None

    def parameter_sizes(self, entry: str) -> list[int]:
        sizes = {}
        for attribute, value in self._attributes(f".nv.info.{entry}"):
            if attribute == _KPARAM_INFO and len(value) == 12:
                _, ordinal, _, bits = struct.unpack("<IHHI", value)
                sizes[ordinal] = bits >> 18
        return [size for _, size in sorted(sizes.items())]

    def _attributes(self, section: str) -> Iterator[tuple[int, bytes]]:
        data, offset = self._sections.get(section, b""), 0
        while offset + 4 <= len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, offset)
            offset += 4
            if form == _SIZED_ATTRIBUTE:
                yield attribute, data[offset : offset + size]
                offset += size
