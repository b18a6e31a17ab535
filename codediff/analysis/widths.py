"""How wide a GPU kernel's loads and stores are, and the shapes of its tensor-core instructions."""

import re
from collections import Counter, defaultdict
from typing import Any

from codediff.dialects.sass.flow import access_bytes
from codediff.model.code import Document, Instruction

_MEMORY = ("global", "shared", "local", "generic")
_BULK = ("UTMA", "UBLK")
_NEVER = ("@!PT", "@!UPT")
_AMD_WIDTH = re.compile(
    r"(2(?:st64|addr(?:_stride64)?)?)?_(?:[bui](\d+)|(?:dword(?:x(\d+))?)|[us]?(byte|short))"
)
# The shapes that SASS runs together, as M, N and K.
_SHAPE = re.compile(r"(16|8)(8)(\d+)|(\d+)x(\d+)x(\d+)")
_TYPE = re.compile(r"(B?F|TF|[SU])\d+|E\dM\d")
_INPUTS = {"H": "F16", "D": "F64", "B": "B1"}  # what an opcode's letter says, where no modifier does

Widths = dict[str, dict[str, int]]


def of(document: Document) -> dict[str, Any]:
    """The attributes of `Figures` that count accesses by width; none for a CPU."""
    language = document.code.language
    if language not in ("sass", "gcn"):
        return {}
    found = [line.instruction for line in document.lines if line.instruction]
    running = [instruction for instruction in found if instruction.predicate not in _NEVER]
    in_memory = [instruction for instruction in running if instruction.kind in _MEMORY]
    read = _in_sass if language == "sass" else _in_gcn
    accesses = [
        (i.kind, *access) for i in in_memory if not i.opcode.startswith(_BULK) and (access := read(i))
    ]
    shapes = Counter(_shape(i) for i in running if i.kind == "tensor" and re.search("(?i)mma|mfma", i.opcode))
    return {
        "widths": _by_space(accesses),
        "load_widths": _by_space([access for access in accesses if not access[2]]),
        "store_widths": _by_space([access for access in accesses if access[2]]),
        "bulk_copies": sum(instruction.opcode.startswith(_BULK) for instruction in in_memory),
        "tensor_shapes": dict(shapes.most_common()),
    }


def _in_sass(instruction: Instruction) -> tuple[int, bool]:
    """An access's width in bits, and whether it stores."""
    return 8 * access_bytes(instruction), instruction.opcode.startswith("ST")


def _in_gcn(instruction: Instruction) -> tuple[int, bool] | None:
    if not (match := _AMD_WIDTH.search(instruction.opcode)):
        return None  # it manages a cache
    pair, bits, words, name = match.groups()
    each = int(bits) if bits else {"byte": 8, "short": 16}.get(name) or 32 * int(words or 1)
    return 2 * each if pair else each, "store" in instruction.opcode or "write" in instruction.opcode


def _by_space(accesses: list[tuple[str, int, bool]]) -> Widths:
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for space, bits, _ in accesses:
        counts[space][bits] += 1
    return {space: {str(bits): found[bits] for bits in sorted(found)} for space, found in counts.items()}


def _shape(instruction: Instruction) -> str:
    """A tensor instruction's shape, as in `HMMA 16x8x16 F16 to F32`. AMD's opcodes spell it out themselves."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if not opcode.isupper():
        return opcode
    match = next(filter(None, map(_SHAPE.fullmatch, modifiers)), None)
    shape = "x".join(filter(None, match.groups())) if match else ""
    types = list(filter(_TYPE.fullmatch, modifiers))
    sums = (
        types.pop(0) if types and opcode[0] in "HQO" else {"I": "S32", "B": "S32", "D": "F64"}.get(opcode[0])
    )
    inputs = "/".join(dict.fromkeys(types)) or _INPUTS.get(opcode[0])
    return " ".join(filter(None, (opcode, shape, inputs and sums and f"{inputs} to {sums}")))
