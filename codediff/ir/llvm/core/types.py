"""LLVM's types, which are kept as their spellings, and where their parts lie in memory."""

import functools
import re
from collections.abc import Mapping

GENERIC, GLOBAL, SHARED, CONSTANT, LOCAL = 0, 1, 3, 4, 5  # NVVM's address spaces
FLOATS = {"half": 2, "bfloat": 2, "float": 4, "double": 8}  # with their sizes in bytes
_SEQUENCE = re.compile(r"[\[<](\d+) x (.*)[\]>]")  # an array or a vector
_PIECE = re.compile(r'"[^"]*"|[\[\](){}<>,]')


@functools.cache
def bits(type: str) -> int:
    """An integer type's width; 0 for any other type."""
    return int(type[1:]) if re.fullmatch(r"i\d+", type) else 0


def is_pointer(type: str) -> bool:
    return type.endswith("*") or is_opaque_pointer(type)


def is_opaque_pointer(type: str) -> bool:
    return type.startswith("ptr")


def address_space(pointer: str) -> int:
    found = re.search(r"addrspace\((\d+)\)\*?$", pointer)
    return int(found[1]) if found else GENERIC


def pointer_to(type: str, space: int = GENERIC) -> str:
    return f"{type} addrspace({space})*" if space else f"{type}*"


def retyped(pointer: str, type: str) -> str:
    """A pointer like this one, to that type."""
    return pointer if is_opaque_pointer(pointer) else pointer_to(type, address_space(pointer))


def is_aggregate(type: str) -> bool:
    return type.startswith(("{", "<{", "[", "%")) and not type.endswith(("*", ")"))


def scalar_size(type: str) -> int:
    """A type's size in bytes; 0 unless it is a number or a pointer."""
    if width := bits(type):
        return 1 << ((width - 1) // 8).bit_length()
    return 8 if is_pointer(type) else FLOATS.get(type, 0)


def split_list(text: str) -> list[str]:
    """The items of a list, which commas part unless they stand in brackets or quotes."""
    items, start, depth = [], 0, 0
    for piece in _PIECE.finditer(text):
        depth += (piece[0] in "[({<") - (piece[0] in "])}>")
        if piece[0] == "," and not depth:
            items.append(text[start : piece.start()].strip())
            start = piece.end()
    return [*items, text[start:].strip()] if text.strip() else []


class Layout:
    """The sizes and offsets that NVVM gives types. `named` has the bodies of a module's named structs."""

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self._named = named or {}
        self.size, self.members = functools.cache(self._size), functools.cache(self._members)

    def element(self, type: str) -> str | None:
        """The type of an array's or a vector's items; None for a struct."""
        sequence = _SEQUENCE.fullmatch(type)
        return sequence[2] if sequence else None

    def alignment(self, type: str) -> int:
        type = self._named.get(type, type)
        if not is_aggregate(type):
            return self.size(type)
        members = [self.element(type) or ""] if type[0] == "[" else [each for _, each in self.members(type)]
        return 1 if type.startswith("<{") else max(map(self.alignment, members), default=1)

    def _members(self, type: str) -> list[tuple[int, str]]:
        """Each member's byte offset and type."""
        type, found, at = self._named.get(type, type), [], 0
        if sequence := _SEQUENCE.fullmatch(type):
            return [(n * self.size(sequence[2]), sequence[2]) for n in range(int(sequence[1]))]
        is_packed = type.startswith("<{")
        for member in split_list(type[2:-2] if is_packed else type[1:-1]):
            at += 0 if is_packed else -at % self.alignment(member)
            found.append((at, member))
            at += self.size(member)
        return found

    def _size(self, type: str) -> int:
        if size := scalar_size(type):
            return size
        if sequence := _SEQUENCE.fullmatch(type):
            return int(sequence[1]) * self.size(sequence[2])
        if not is_aggregate(type):
            return 0
        end = max((at + self.size(member) for at, member in self.members(type)), default=0)
        return end + -end % self.alignment(type)
