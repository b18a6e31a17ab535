"""What a binary holds beside its instructions: data, the pointers in it, and each kernel's attributes.

A cubin and nvdisasm's full text of it both give an `Image`, so that one can be compared with the other.
"""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

_NO_VALUE, _SIZED = 1, 4  # forms of an attribute
_RESERVED_SHARED = 1024  # from sm_90 on, a linked kernel's section includes the system's share


class Attribute(IntEnum):
    """Numbers in .nv.info sections, as nvdisasm names them."""

    MAX_THREADS = 0x05
    PARAM_CBANK = 0x0A
    EXTERNS = 0x0F
    REQNTID = 0x10
    FRAME_SIZE = 0x11
    MIN_STACK_SIZE = 0x12
    KPARAM_INFO = 0x17
    MAXREG_COUNT = 0x1B
    REGCOUNT = 0x2F
    CTA_PER_CLUSTER = 0x3D
    EXPLICIT_CLUSTER = 0x3E
    MAX_CLUSTER_RANK = 0x3F
    KPARAM_INFO_V2 = 0x45
    BLOCKS_ARE_CLUSTERS = 0x5B


_LAUNCH_RULES = {
    Attribute.MAX_THREADS: "the largest block",
    Attribute.REQNTID: "the required block",
    Attribute.CTA_PER_CLUSTER: "the cluster's dimensions",
    Attribute.MAX_CLUSTER_RANK: "the largest cluster",
    Attribute.EXPLICIT_CLUSTER: "the need for a cluster launch",
    Attribute.BLOCKS_ARE_CLUSTERS: "a grid that counts clusters",
}


class Symbol(NamedTuple):
    name: str
    section: str | None = None  # None where the binary does not define it
    offset: int = 0
    size: int = 0
    is_function: bool = False


class Relocation(NamedTuple):
    """A place where the loader writes a symbol's address."""

    offset: int
    symbol: Symbol
    addend: int = 0
    kind: int = 0


@dataclass
class Section:
    content: bytes  # empty where it is all zeros
    size: int
    relocations: list[Relocation] = field(default_factory=list)


@dataclass
class Image:
    sm: int
    linked: bool
    sections: dict[str, Section]
    symbols: list[Symbol]

    def content(self, section: str) -> bytes:
        return self.sections[section].content if section in self.sections else b""

    def size(self, section: str) -> int:
        return self.sections[section].size if section in self.sections else 0

    def attributes(self, section: str) -> Iterator[tuple[int, bytes]]:
        data, offset = self.content(section), 0
        while offset + 4 <= len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, offset)
            offset += 4
            if form == _SIZED:
                yield attribute, data[offset : offset + size]
                offset += size
            else:
                yield attribute, b"" if form == _NO_VALUE else data[offset - 2 : offset]

    def shared(self, entry: str) -> int:
        """Static shared memory, in bytes."""
        size = self.size(f".nv.shared.{entry}")
        return static_shared(size, self.sm) if self.linked else size

    def parameter_sizes(self, entry: str) -> list[int]:
        sizes = {}
        for attribute, value in self.attributes(f".nv.info.{entry}"):
            if attribute in (Attribute.KPARAM_INFO, Attribute.KPARAM_INFO_V2) and len(value) == 12:
                _, ordinal, _, bits = struct.unpack("<IHHI", value)
                sizes[ordinal] = bits >> 18 if attribute == Attribute.KPARAM_INFO else bits & 0xFFFF
        return [size for _, size in sorted(sizes.items())]

    def launch_attributes(self, entry: str) -> dict[str, str]:
        """A kernel's launch attributes in words: all that the driver is told about how to launch it."""
        rules = dict.fromkeys(_LAUNCH_RULES.values(), "none")
        for attribute, value in self.attributes(f".nv.info.{entry}"):
            if attribute in _LAUNCH_RULES:
                numbers = " × ".join(map(str, words(value)))
                rules[_LAUNCH_RULES[Attribute(attribute)]] = numbers or "set"
        runs = ((size, len(list(run))) for size, run in itertools.groupby(self.parameter_sizes(entry)))
        rules["the parameters' sizes"] = " + ".join(f"{count} × {size} B" for size, count in runs) or "none"
        rules["static shared memory"] = f"{self.shared(entry):,} B"
        return rules


def static_shared(section_size: int, sm: int) -> int:
    """The kernel's own part of a linked binary's shared memory."""
    return section_size - _RESERVED_SHARED if sm >= 90 and section_size >= _RESERVED_SHARED else section_size


def words(data: bytes) -> list[int]:
    return [int.from_bytes(data[start : start + 4], "little") for start in range(0, len(data), 4)]
