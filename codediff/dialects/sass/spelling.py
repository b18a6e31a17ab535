"""One spelling for the integer operations that ptxas writes in several.

To keep two pipelines busy, ptxas has the multiplier do some of the moves, additions and shifts. One more
instruction anywhere changes which.
"""

import re
import struct

from codediff.model.code import Instruction

_NUMBER = re.compile(r"-?0x[0-9a-f]{1,8}")
_HALF = re.compile(r"-?\d{1,5}(?:\.\d+)?(?:e-\d\d)?")
_PREDICATE = re.compile(r"!?U?P[\dT]")
_HINTS = frozenset({"MOV", "IADD", "SHL", "U32", "X"})  # IMAD's low word is the same with any of them
_SPELT = frozenset({"IMAD", "IADD3", "IADD", "VIADD", "MOV", "SHF", "LEA", "HFMA2"})
_WORD = 2**32


def canonical_form(instruction: Instruction) -> Instruction:
    """The same operation as a `MOV`, an `IADD3` or a `LEA`; else the instruction as it is."""
    opcode, modifiers, operands = instruction[:3]
    if opcode not in _SPELT or len(operands) < 2:
        return instruction
    result, *sources = operands
    if opcode == "IADD3" and sources[:2] == ["PT", "PT"]:  # carries that nothing takes
        sources = sources[2:]
    if not sources or _PREDICATE.fullmatch(sources[0]):
        return instruction
    values = [_unsigned(source) for source in sources if not _PREDICATE.fullmatch(source)]
    carries = [source for source in sources[len(values) :] if source != "!PT"]
    if opcode == "IMAD" and len(values) == 3 and _HINTS.issuperset(modifiers):
        factor, scale, term = values
        if factor == scale == "RZ" or scale == "0x1":
            return _sum(instruction, result, [factor, term], carries)
        if _NUMBER.fullmatch(scale) and int(scale, 16).bit_count() == 1 and "X" not in modifiers:
            return _spelt(instruction, "LEA", result, factor, term, hex(int(scale, 16).bit_length() - 1))
    elif opcode in ("IADD3", "IADD", "VIADD") and modifiers in ((), ("X",)):
        return _sum(instruction, result, values, carries)
    elif opcode == "MOV" and not modifiers and len(sources) == 1:
        return _sum(instruction, result, values, [])
    elif opcode == "LEA" and not modifiers and len(sources) == len(values) == 3:
        return _spelt(instruction, "LEA", result, *values)
    elif (
        opcode == "SHF" and modifiers == ("L", "U32") and values[2:] == ["RZ"] and values[1].startswith("0x")
    ):
        return _spelt(instruction, "LEA", result, values[0], "RZ", values[1])
    elif opcode == "HFMA2" and modifiers in ((), ("MMA",)) and (constant := _two_halves(sources)):
        return _sum(instruction, result, [constant], [])
    return instruction


def _sum(instruction: Instruction, result: str, terms: list[str], carries: list[str]) -> Instruction:
    if "X" in instruction.modifiers and not carries:  # before Volta, the carry is a flag with no name
        return instruction
    terms = sorted((term for term in terms if term != "RZ"), key=lambda term: re.sub(r"(?<=R)\d+", "", term))
    if len(terms) < 2 and not carries and not "".join(terms).startswith(("-", "~")):
        return _spelt(instruction, "MOV", result, *terms or ["RZ"])
    return _spelt(instruction, "IADD3", result, *terms or ["RZ"], *carries)


def _spelt(instruction: Instruction, opcode: str, *operands: str) -> Instruction:
    return Instruction(opcode, (), operands, instruction.predicate, "integer")


def _unsigned(operand: str) -> str:
    if not _NUMBER.fullmatch(operand):
        return operand
    return hex(value) if (value := int(operand, 16) % _WORD) else "RZ"


def _two_halves(sources: list[str]) -> str | None:
    """The constant that `-RZ * RZ + (high, low)` loads, which is printed as two 16-bit floats."""
    if len(sources) != 4 or sources[:2] != ["-RZ", "RZ"] or not all(map(_HALF.fullmatch, sources[2:])):
        return None
    halves = [float(half) for half in sources[2:]]
    if (
        max(map(abs, halves)) > 65504
        or list(struct.unpack(">ee", packed := struct.pack(">ee", *halves))) != halves
    ):
        return None
    return _unsigned(hex(int.from_bytes(packed, "big")))
