"""Which of a SASS instruction's operands are results, and how many registers each one stands for."""

import functools
import re
from typing import NamedTuple

from codediff.dialects.sass.opcodes import classify
from codediff.model.code import Instruction

MEMORY = frozenset({"global", "shared", "local", "generic", "atomic"})
_NO_RESULT = frozenset(
    """BRA JMP BRX BRXU JMX JMXU EXIT RET KILL BPT CALL CAL JCAL PRET SSY PBK PCNT SYNC BRK CONT BSYNC BREAK BAR
    WARPSYNC NANOSLEEP DEPBAR R2P UR2UP R2B USETMAXREG""".split()  # noqa: SIM905
)
_TEXTURES = frozenset({"TEX", "TLD", "TLD4", "TXD"})
_TEXTURE_EXTRAS = frozenset(
    {"LL", "LB", "LC", "LBA", "LLA", "AOFFI", "PTP", "DC", "MS", "B"}
)  # a register each
_OLD_TEXTURE = re.compile(r"\bR\w+, 0x\w+, (?:ARRAY|[123]D|CUBE)")
_PREDICATE = re.compile(r"U?P[\dT]+$")
_WIDE_TYPES = frozenset({"F64", "S64", "U64", "64"})


class Widths(NamedTuple):
    """How many registers each operand stands for. The last number of a list repeats."""

    results: tuple[int, ...] = (1,)
    sources: tuple[int, ...] = (1,)
    addresses: tuple[int, ...] = (1,)


def is_understood(instruction: Instruction) -> bool:
    """Whether an instruction's operands can be told apart. Textures had other operands before Volta."""
    is_old = instruction.opcode in _TEXTURES and _OLD_TEXTURE.search(", ".join(instruction.operands))
    return classify(instruction.opcode)[1] is not None and not is_old


def access_bytes(instruction: Instruction) -> int:
    """The bytes that one thread loads or stores."""
    return _access_bytes(instruction.opcode, instruction.modifiers)


def result_count(opcode: str, operands: tuple[str, ...]) -> int:
    """How many operands are results. Predicates stand before the first register result, or right after it."""
    if not operands or opcode in _NO_RESULT or operands[0].endswith("]"):
        return 0
    if opcode == "FCHK" or len(operands) == 1:
        return 1
    if opcode in ("VOTE", "VOTEU"):
        return len(operands) - 1
    is_predicate = bool(_PREDICATE.match(operands[0]))
    if opcode in _TEXTURES:
        return 2 + is_predicate
    if is_predicate and operands[1].endswith("]"):
        return 1
    if is_predicate:
        return 3 if opcode in ("IMNMX", "UIMNMX") else 2
    count = 1
    while count < min(3, len(operands) - 1) and _PREDICATE.match(operands[count]):
        count += 1
    return count


def widths(instruction: Instruction) -> Widths:
    if instruction.opcode in _TEXTURES:
        return _texture_widths(instruction)
    if instruction.opcode.endswith("GMMA"):  # its first matrix may be in registers, before the descriptor
        sums = _widths(*instruction[:2], "tensor").results[0]
        return Widths(
            (sums,), (4, sums) if "desc[" not in "".join(instruction.operands[1:2]) else (sums,), (4,)
        )
    return _widths(instruction.opcode, instruction.modifiers, instruction.kind)


@functools.lru_cache(maxsize=1024)
def _access_bytes(opcode: str, modifiers: tuple[str, ...]) -> int:
    if opcode in ("LDSM", "STSM"):
        return 4 * int(modifiers[-1]) if modifiers[-1:] in (("2",), ("4",)) else 4
    sizes = (
        re.fullmatch(r"(?:[USF]|BF)?(8|16|32|64|128|256)(?:x([248]))?", modifier) for modifier in modifiers
    )
    return next((int(size[1]) // 8 * int(size[2] or 1) for size in sizes if size), 4)


@functools.lru_cache(maxsize=1024)
def _widths(opcode: str, modifiers: tuple[str, ...], kind: str) -> Widths:
    wide = [modifier in _WIDE_TYPES for modifier in modifiers if re.fullmatch(r"B?[FSU]\d\d?|64", modifier)]
    data, address = max(1, _access_bytes(opcode, modifiers) // 4), 2 if "E" in modifiers else 1
    dimensions = next((int(m[0]) + ("ARRAY" in m) for m in modifiers if re.match(r"[1-5]D", m)), 1)
    if opcode.startswith("UTMA"):  # a block of the shared address, the barrier's and the coordinates
        return Widths(addresses=(2 + dimensions, 2))
    if opcode.startswith(("UBLK", "UTC")):
        return Widths(addresses=(2,))
    if opcode.startswith("SU"):
        data = 4 if "P" in modifiers else data
        return Widths((data,), (1,) if opcode == "SULD" else (data, 1), (dimensions,))
    if opcode == "SYNCS":
        return Widths((2,), (2 if "64" in modifiers else 1,))
    if opcode in ("LDTM", "STTM"):
        repeats = next((int(m[1:]) for m in modifiers if re.fullmatch(r"x\d{1,3}", m)), 1)
        count = repeats * (4 if "16dp256bit" in modifiers else 2 if "16dp128bit" in modifiers else 1)
        return Widths((count,), (count,))
    if kind in MEMORY or kind == "constant" or opcode in ("QSPC", "CCTL"):
        data = min(data, 4)  # 256 bits are two operands
        return Widths((data,), (data,), (1, address) if opcode == "LDGSTS" else (address,))
    if kind == "fp64" or opcode in ("FADD2", "FMUL2", "FFMA2", "RET", "CALL", "BRX", "BRXU", "JMX", "JMXU"):
        return Widths((2,), (2,))
    if opcode in ("IMAD", "UIMAD") and ("WIDE" in modifiers or "HI" in modifiers):
        return Widths((1 + ("WIDE" in modifiers),), (1, 1, 2))
    if opcode in ("F2F", "FRND") and wide:
        return Widths((1 + wide[0],), (1 + wide[-1],))
    if opcode in ("F2I", "I2F"):
        floats, integers = (1 + ("F64" in modifiers),), (1 + ("S64" in modifiers or "U64" in modifiers),)
        return Widths(integers, floats) if opcode == "F2I" else Widths(floats, integers)
    if opcode in ("CS2R", "CS2UR", "LEPC"):
        return Widths((1 if "32" in modifiers else 2,))
    if kind == "tensor":
        return _matrix_widths(opcode, modifiers)
    if any(wide) and opcode not in ("SHF", "USHF", "MUFU"):
        return Widths((1 if opcode == "MATCH" else 2,), (2,))
    return Widths()


def _matrix_widths(opcode: str, modifiers: tuple[str, ...]) -> Widths:
    """The registers of a tensor-core instruction's fragments. A warp's 32 threads share each matrix."""
    shapes = (re.fullmatch(r"(8|16|64)x?(8|\d+(?=x))x?(\d{1,3})", modifier) for modifier in modifiers)
    rows, columns, depth = map(int, next((shape.groups() for shape in shapes if shape), (16, 8, 16)))
    sum_type = next((modifier for modifier in modifiers if modifier in ("F16", "F32")), None)
    sum_bits = 64 if opcode == "DMMA" else 16 if sum_type == "F16" else 32
    if opcode.endswith("GMMA"):
        return Widths((min(columns, 256) * sum_bits // 64,))
    bits = {"DMMA": 64, "HMMA": 16, "BMMA": 1, "OMMA": 4}.get(opcode, 4 if {"S4", "U4"} & {*modifiers} else 8)
    bits = 32 if "TF32" in modifiers else bits
    first, second = rows * depth * bits // (2 if "SP" in modifiers else 1), columns * depth * bits
    sums = rows * columns * sum_bits // 1024
    if opcode == "HMMA" and rows == 8:  # Volta's, which works in steps
        return Widths((2,), (2,))
    return Widths((sums,), (max(1, first // 1024), max(1, second // 1024), sums, 1))


def _texture_widths(instruction: Instruction) -> Widths:
    """The registers of a texture instruction's operands.

    The first result takes the channels past the second. The coordinates come first, then the rest.
    """
    opcode, modifiers, operands = instruction[:3]
    shape = next(
        (operand for operand in operands if re.fullmatch(r"(?:ARRAY_)?(?:[123]D|CUBE)", operand)), "3D"
    )
    dimensions = 3 if "CUBE" in shape else int(shape[-2])
    mask = operands[-1] if operands and re.fullmatch("0x[0-9a-f]", operands[-1]) else "0xf"
    channels = int(mask, 16).bit_count()
    results = (
        *((1,) if operands and _PREDICATE.match(operands[0]) else ()),
        max(1, channels - 2),
        min(2, channels),
    )
    coordinates, extras = dimensions + ("ARRAY" in shape), len(_TEXTURE_EXTRAS.intersection(modifiers))
    if opcode == "TXD":
        return Widths(results, (coordinates + extras, 2 * dimensions, 2))
    if "SCR" in modifiers:  # shared evenly between the two operands
        total = coordinates + extras
        return Widths(results, (-(-total // 2), max(1, total // 2), 2))
    sources = [coordinates, *([extras] if extras else []), 2]  # the last is the handle
    return Widths(results, tuple(sources))
