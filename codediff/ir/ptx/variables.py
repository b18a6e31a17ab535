"""Declarations of variables, parameters and registers."""

import math
import re
from dataclasses import dataclass

from codediff.ir.ptx.opcodes import SPACES, size_of
from codediff.ir.ptx.operands import INTEGER, NAME, integer, split

_ALL_SPACES = (*SPACES, "reg", "tex")
_TYPE = re.compile(r"(?:[busf]|bf|tf)\d{1,3}(?:x2)?|pred|texref|samplerref|surfref")
_QUALIFIER = re.compile(rf"\s*\.(?:attribute\s*\((?:[^()]|\([^()]*\))*\)|align\s+({INTEGER})\b|(\w+))")
_LINKAGES = ("extern", "visible", "weak", "common")
_DECLARATOR = re.compile(
    rf"({NAME})\s*(?:<\s*(\d{{1,9}})\s*>)?\s*((?:\[[^\[\]]*\]\s*)*)(?:=(.*))?", re.DOTALL
)


@dataclass(frozen=True)
class Variable:
    name: str
    space: str  # "global", "const", "param", "shared", "local", "reg" or "tex"
    type: str  # "u64"
    dimensions: tuple[int | None, ...]  # None for `[]`
    element: int  # bytes
    alignment: int | None = None
    linkage: str | None = None  # "extern", "visible", "weak" or "common"
    is_managed: bool = False
    count: int | None = None  # `%r<6>` declares six
    initializer: str | None = None  # as written

    @property
    def size(self) -> int | None:
        """In bytes; None where the declaration does not say, as for dynamic shared memory."""
        sizes = list(self.dimensions)
        if sizes and sizes[0] is None and self.initializer:
            sizes[0] = len(split(self.initializer.strip()[1:-1]))
        known = [size for size in sizes if size is not None]
        return self.element * math.prod(known) if len(known) == len(sizes) else None


def declared(text: str) -> list[Variable] | None:
    """What `.shared .align 4 .b8 tile[64]` declares; None if it is not a declaration that can be read."""
    words, alignment, position = [], None, 0
    while match := _QUALIFIER.match(text, position):
        position = match.end()
        if match[2]:
            words.append(match[2])
        elif match[1] and "ptr" not in words:  # after .ptr it speaks of what is pointed at
            alignment = integer(match[1])
    space = next((word for word in words if word in _ALL_SPACES), None)
    type_name = next(filter(_TYPE.fullmatch, words), None)
    others = set(words) - {type_name, "ptr", "v2", "v4", *_ALL_SPACES, *_LINKAGES}
    if space is None or type_name is None or others:
        return None
    linkage = next((word for word in words if word in _LINKAGES), None)
    is_managed = ".managed" in text[:position]
    found = []
    for part in _declarators(text[position:].rstrip().removesuffix(";")):
        if not (match := _DECLARATOR.fullmatch(part)):
            return None
        written = [size.strip() for size in re.findall(r"\[(.*?)\]", match[3])]
        if any(size and integer(size) is None for size in written):
            return None
        found.append(
            Variable(
                name=match[1],
                space=space,
                type=type_name,
                dimensions=tuple(map(integer, written)),
                element=size_of(words),
                alignment=alignment,
                linkage=linkage,
                is_managed=is_managed,
                count=int(match[2]) if match[2] else None,
                initializer=match[4] and match[4].strip(),
            )
        )
    return found


def _declarators(text: str) -> list[str]:
    """A table may have millions of commas, so a lone initialiser is not split."""
    is_one_table = text.count("=") == 1 and "," not in text.partition("=")[0] and text.rstrip().endswith("}")
    return [text.strip()] if is_one_table else split(text)
