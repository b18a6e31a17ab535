"""Which registers a SASS instruction reads and writes. One name can stand for two, four or more."""

import functools
import re
from typing import Literal

from codediff.dialects.base import Access, Flow
from codediff.model.code import Instruction

_NAME = re.compile(r"(?<![\w.$`(])(U?[RP]|B)(\d{1,3})\b(\.64)?|(?<!\w)\.L\d+")
_OFFSET = re.compile(r"(?:\+|(?<=\[))(-?0x[0-9a-f]+)\]$")
_PREDICATE = re.compile(r"U?P[\dT]+$")
_STORES = frozenset(
    {"STG", "STS", "STL", "ST", "STSM", "STAS", "RED", "REDG", "SUST", "LDGSTS", "UTMALDG", "UTMASTG"}
)
_FENCES = frozenset({"BAR", "MEMBAR", "FENCE", "WARPSYNC", "CALL", "SYNCS", "UCGABAR_ARV", "UCGABAR_WAIT"})
_JUMPS = frozenset({"BRA", "JMP", "BRX", "BRXU", "JMX", "JMXU"})
_ENDS = frozenset({"EXIT", "RET", "KILL", "BPT"})
_NO_RESULT = (
    _STORES
    | _JUMPS
    | _ENDS
    | (_FENCES - {"SYNCS"})
    | {"BSYNC", "BREAK", "NANOSLEEP", "CCTL", "DEPBAR", "R2P"}
)
_MEMORY = frozenset({"global", "shared", "local", "generic", "atomic"})
_WIDE_TYPES = frozenset({"F64", "S64", "U64", "64"})
_ALL_PREDICATES = tuple(f"P{number}" for number in range(7))


def flow(instruction: Instruction) -> Flow:
    opcode, modifiers, operands, predicate, kind = instruction[:5]
    result_width, source_widths, address_width = _widths(opcode, modifiers, kind)
    results = _result_count(opcode, operands)
    guard = predicate[1:] if predicate and predicate[-1] != "T" else None
    reads = [guard.lstrip("!")] if guard else []
    writes: list[str] = []
    masked = [_NAME.sub(_mask, predicate) if predicate else "", opcode, *modifiers]
    access = None
    for position, operand in enumerate(operands):
        if position < results:
            width = result_width
        elif operand.endswith("]"):
            width = address_width
        else:
            width = source_widths[min(position - results, len(source_widths) - 1)]
        text, names = _operand(operand, width)
        masked.append(text)
        if kind in _MEMORY and operand.endswith("]"):
            offset = _OFFSET.search(operand)
            base = tuple(range(len(reads), len(reads) + len(names)))
            space = "generic" if kind == "atomic" or opcode == "LDGSTS" else kind
            access = Access(space, base, int(offset[1], 16) if offset else 0, access_bytes(instruction))
        (writes if position < results else reads).extend(names)
    key = " ".join(masked)
    if opcode in _JUMPS or opcode in _ENDS:
        targets = tuple(name for name in reads if name[0] == ".")
        conditional = guard is not None or (opcode == "BRA" and len(operands) > 1)
        return Flow(key, tuple(reads), (), guard, targets, conditional, "control")
    if opcode in ("P2R", "R2P"):
        chosen = (
            int(operands[-1], 16) if re.fullmatch("0x[0-9a-f]+", operands[-1] if operands else "") else 0x7F
        )
        (reads if opcode == "P2R" else writes).extend(
            p for bit, p in enumerate(_ALL_PREDICATES) if chosen >> bit & 1
        )
    effect: Literal["load", "store", "fence"] | None = "fence" if opcode in _FENCES else None
    if kind in _MEMORY and "CONSTANT" not in modifiers:
        effect = "store" if opcode in _STORES or kind == "atomic" else "load"
    calls = operands[-1].strip("`()") if opcode == "CALL" and operands else None
    copies = key in (" MOV R R", " IMAD MOV U32 R RZ RZ R", " IMAD MOV R RZ RZ R", " UMOV UR UR")
    return Flow(key, tuple(reads), tuple(writes), guard, (), True, effect, access, calls, copies)


def access_bytes(instruction: Instruction) -> int:
    """How much one thread loads or stores."""
    return _access_bytes(instruction.opcode, instruction.modifiers)


@functools.lru_cache(maxsize=1024)
def _access_bytes(opcode: str, modifiers: tuple[str, ...]) -> int:
    if opcode in ("LDSM", "STSM"):
        return 4 * int(modifiers[-1]) if modifiers[-1:] in (("2",), ("4",)) else 4
    sizes = (re.fullmatch(r"[USF]?(8|16|64|128|256)", modifier) for modifier in modifiers)
    return next((int(size[1]) // 8 for size in sizes if size), 4)


def _result_count(opcode: str, operands: tuple[str, ...]) -> int:
    """Predicate results stand before the first register result, or right after it."""
    if not operands or opcode in _NO_RESULT or operands[0].endswith("]"):
        return 0
    if opcode == "FCHK" or len(operands) == 1:
        return 1
    if opcode in ("VOTE", "VOTEU"):
        return len(operands) - 1
    if _PREDICATE.match(operands[0]):
        return 3 if opcode in ("IMNMX", "UIMNMX") else 2
    count = 1
    while count < min(3, len(operands) - 1) and _PREDICATE.match(operands[count]):
        count += 1
    return count


@functools.lru_cache(maxsize=1024)
def _widths(opcode: str, modifiers: tuple[str, ...], kind: str) -> tuple[int, tuple[int, ...], int]:
    """Registers for the result, for each source (the last repeats), and for an address."""
    wide = [modifier in _WIDE_TYPES for modifier in modifiers if re.fullmatch(r"B?[FSU]\d\d?|64", modifier)]
    if kind in _MEMORY or kind == "constant":
        data = max(1, _access_bytes(opcode, modifiers) // 4)
        return data, (data,), 2 if "SYS" in modifiers and "STRONG" not in modifiers else 1  # sm_75 omits .64
    if kind == "fp64" or opcode in ("FADD2", "FMUL2", "FFMA2"):
        return 2, (2,), 1
    if opcode in ("IMAD", "UIMAD") and ("WIDE" in modifiers or "HI" in modifiers):
        return 1 + ("WIDE" in modifiers), (1, 1, 2), 1
    if opcode in ("F2F", "FRND") and wide:
        return 1 + wide[0], (1 + wide[-1],), 1
    if opcode in ("F2I", "I2F"):
        is_float, is_integer = 1 + ("F64" in modifiers), 1 + ("S64" in modifiers or "U64" in modifiers)
        return (is_integer, (is_float,), 1) if opcode == "F2I" else (is_float, (is_integer,), 1)
    if opcode in ("CS2R", "LEPC"):
        return 1 if "32" in modifiers else 2, (1,), 1
    if kind == "tensor":
        return _matrix_widths(opcode, modifiers)
    if any(wide) and opcode not in ("SHF", "USHF", "MUFU"):
        return 2, (2,), 1
    return 1, (1,), 1


def _matrix_widths(opcode: str, modifiers: tuple[str, ...]) -> tuple[int, tuple[int, ...], int]:
    shape, half_sums = modifiers[0] if modifiers else "", modifiers[1:2] == ("F16",)
    if match := re.fullmatch(r"64x(\d{1,3})x\d+", shape):
        sums = int(match[1]) // (4 if half_sums else 2)
        return sums, (sums,), 1
    sums = 2 if half_sums or shape == "8816" else 4
    inputs = (4, 2) if shape in ("16816", "16832") or "TF32" in modifiers or opcode == "DMMA" else (2, 1)
    return sums, (*inputs, sums), 1


@functools.lru_cache(maxsize=65536)
def _operand(operand: str, width: int) -> tuple[str, tuple[str, ...]]:
    """The masked text, and every register or label that it names."""
    names = []
    for match in _NAME.finditer(operand):
        if match[1] in ("R", "UR"):
            count = 2 if match[3] or operand[: match.start()].endswith("desc[") else width
            names += [f"{match[1]}{int(match[2]) + step}" for step in range(count)]
        else:
            names.append(match[0])
    return _NAME.sub(_mask, operand), tuple(names)


def _mask(match: re.Match[str]) -> str:
    return match[1] + (match[3] or "") if match[1] else ".L"
