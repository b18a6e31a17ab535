"""What a PTX kernel declares, loads and stores, by space and type."""

import math
import re
from typing import Any

from codediff.dialects.base import split_operands
from codediff.dialects.ptx import access_bytes
from codediff.dialects.ptx_opcodes import SPACES, space_of
from codediff.model.code import Document

_ALL_SPACES = (*SPACES, "reg", "generic")
_TYPE = r"(?:[busf]|bf|tf)\d{1,3}(?:x2)?|pred"
_DECLARATION = re.compile(
    rf"\.({'|'.join(SPACES)}|reg)\b(?:\s+\.align\s+\d+|\s+\.attribute\([^)]*\))*(?:\s*\.v(\d))?\s*\.({_TYPE})\b"
    r"(?:\s*\.(?:ptr|global|shared|const|local|align\s+\d+))*([^=;)]*)"
)


def ptx_usage(document: Document) -> dict[str, Any]:
    """Declarations count elements; loads and stores count instructions, whatever their vector width."""
    usage: dict[str, Any] = {"bytes": dict.fromkeys(_ALL_SPACES, 0)}
    usage |= {table: {space: {} for space in _ALL_SPACES} for table in ("declared", "loads", "stores")}

    def count(table: str, space: str, type_name: str, amount: int) -> None:
        usage[table][space][type_name] = usage[table][space].get(type_name, 0) + amount

    for line in document.lines:
        if line.instruction and line.instruction.opcode in ("ld", "ldu", "st"):
            modifiers = line.instruction.modifiers
            table = "stores" if line.instruction.opcode == "st" else "loads"
            count(table, space_of(modifiers), modifiers[-1] if modifiers else "", 1)
        elif line.role == "directive":
            for declaration in re.split(r"(?=\.param\b)", line.text.partition("=")[0]):
                if match := _DECLARATION.search(declaration):
                    space, vector, type_name, names = match.groups()
                    elements = int(vector or 1) * sum(map(_elements, filter(None, split_operands(names))))
                    count("declared", space, type_name, elements)
                    usage["bytes"][space] += elements * access_bytes((type_name,))
    return usage


def _elements(name: str) -> int:
    """`%r<6>` is six, `tile[4][8]` thirty-two, and an `.extern` array of no size none."""
    return math.prod(int(size or 0) for size in re.findall(r"[\[<](\d{0,18})[\]>]", name))
