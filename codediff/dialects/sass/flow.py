"""What a SASS instruction reads and writes, where it jumps, and what it may not be reordered with."""

import functools
import re

from codediff.dialects.base import Access, Effect, Flow
from codediff.dialects.sass.operands import MEMORY, access_bytes, is_understood, result_count, widths
from codediff.dialects.sass.spelling import canonical_form
from codediff.model.code import Instruction

__all__ = ["access_bytes", "flow"]

_NAME = re.compile(r"(?<![\w.$`(])(U?[RP]|B)(\d{1,3})\b(\.64)?|(?<!\w)\.L\d+")
_OFFSET = re.compile(r"(?:\+|(?<=\[))(-?0x[0-9a-f]+)\]$")
_CLOCK = re.compile(r"SR_(?:CLOCK|GLOBALTIMER|PM)")
_WITH_EFFECT: dict[Effect | None, str] = {
    "store": "STG STS STL ST STSM LDGSTS SUST",
    "load": "LDG LDS LDL LD LDSM SULD TEX TLD TLD4 TXD",
    "warp": "SHFL VOTE VOTEU MATCH REDUX CREDUX ELECT MOVM FSWZADD R2UR HMMA IMMA DMMA BMMA QMMA OMMA "
    "BSSY BMOV SSY PBK PCNT PRET",
    "pinned": "ACQBULK PREEXIT USETMAXREG TXQ TMML",
    None: "QSPC",
}
_EFFECTS = {opcode: effect for effect, opcodes in _WITH_EFFECT.items() for opcode in opcodes.split()}
_ORDERING_KINDS = MEMORY | {
    "texture",
    "tensor",
    "control",
    "barrier",
    "warp",
    "other",
}  # fences, unless above
_JUMPS = frozenset({"BRA", "JMP", "BRX", "BRXU", "JMX", "JMXU", "SYNC", "BRK", "CONT"})
_CALLS = frozenset({"CALL", "CAL", "JCAL"})
_ENDS = frozenset({"EXIT", "RET", "KILL"})
_COPIES = frozenset({" MOV R R", " MOV R UR", " UMOV UR UR"})
_CARRY, _BARRIER_RESULT = "CC", "BAR"  # state that no operand names


def _registers(prefix: str, numbers: range) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in numbers)


# The calling convention of functions that are compiled separately. R1 is the stack, and R20 the way back.
_SCRATCH = _registers("R", range(4, 16))
_ARGUMENTS = ("R1", "R20", "R21", *_SCRATCH)
_ARGUMENT_COUNTS = {"vprintf": 4, "malloc": 2, "free": 2}
_LEFT_TO_CALLER = (
    "R1",
    "R2",
    *_registers("R", range(4, 32)),
    *(f"R{n}" for n in range(32, 255) if n % 8 >= 4),
)
_EVERYTHING = (*_registers("R", range(255)), *_registers("UR", range(80)), *_registers("P", range(7)))


def flow(instruction: Instruction) -> Flow:
    found = _operand_flow(instruction[:5])
    return _call(instruction, found) if instruction.opcode in _CALLS else found


@functools.lru_cache(maxsize=65536)
def _operand_flow(fields: tuple[str, tuple[str, ...], tuple[str, ...], str | None, str]) -> Flow:
    instruction = canonical_form(Instruction(*fields))
    opcode, modifiers, operands, predicate = instruction[:4]
    guard = predicate[1:] if predicate and predicate[-1] != "T" else None
    key = " ".join([_NAME.sub(_mask, predicate or ""), opcode, *modifiers, *map(_masked, operands)])
    reads, writes = [guard.lstrip("!")] if guard else [], list[str]()
    if not is_understood(instruction):  # it may read or write any of them, and its neighbours too
        named = [name for operand in operands for name in _names(operand, 4, only_aligned=True)]
        targets = tuple(name for name in named if name[0] == ".")
        changed = tuple(dict.fromkeys(name for name in named if name[0] != "."))
        return Flow(key, (*reads, *named), changed, guard, targets, effect="pinned")
    access = _add_operands(instruction, reads, writes)
    _add_unnamed(instruction, reads, writes)
    labels = tuple(name for name in reads if name[0] == ".")
    if opcode in _JUMPS or opcode in _ENDS:
        may_stay = predicate not in (None, "@PT") or _has_condition(opcode, modifiers, operands)
        is_blind = opcode in _JUMPS and not labels
        handed = _LEFT_TO_CALLER if opcode == "RET" else _EVERYTHING if is_blind else ()
        found = Flow(key, tuple(reads), (), guard, labels, may_stay, "control")
        return found._replace(returns=opcode == "RET", jumps_blindly=is_blind, hands_over=handed)
    is_late = opcode.endswith("GMMA") or opcode == "LDTM"
    found = Flow(key, tuple(reads), tuple(writes), guard, (), True, _effect(instruction), access)
    return found._replace(copies=key in _COPIES, is_late=is_late) if is_late or key in _COPIES else found


def _call(instruction: Instruction, found: Flow) -> Flow:
    if labels := tuple(name for name in found.reads if name[0] == "."):  # ptxas's jump out of a long loop
        return found._replace(targets=labels, falls_through=bool(instruction.predicate), effect="control")
    callee = instruction.operands[-1].strip("`()") if instruction.operands else ""
    count = _ARGUMENT_COUNTS.get(instruction.referent.name if instruction.referent else callee)
    arguments = _ARGUMENTS[: 3 + count] if count else _ARGUMENTS
    return found._replace(writes=_SCRATCH, effect="fence", calls=callee, hands_over=arguments)


def _has_condition(opcode: str, modifiers: tuple[str, ...], operands: tuple[str, ...]) -> bool:
    """Whether a jump depends on an operand, or on whether the warp has diverged."""
    if opcode in ("BRA", "JMP"):
        return len(operands) > 1 or bool({"DIV", "CONV"}.intersection(modifiers))
    return bool(operands) and bool(re.match(r"!?U?P\d|CC\.", operands[0]))


def _add_operands(instruction: Instruction, reads: list[str], writes: list[str]) -> Access | None:
    opcode, modifiers, operands, _, kind = instruction[:5]
    results, sizes = result_count(opcode, operands), widths(instruction)
    if "256" in modifiers and opcode == "LDG":
        results = 2
    access, sources, addresses = None, 0, 0
    for position, operand in enumerate(operands):
        if position < results:
            writes += _names(operand, sizes.results[min(position, len(sizes.results) - 1)])
        elif operand[:1] not in "-|~c" and "]" in operand:
            names = _names(operand, sizes.addresses[min(addresses, len(sizes.addresses) - 1)])
            offset = _OFFSET.search(operand)
            base = tuple(range(len(reads), len(reads) + len(names)))
            access = Access(kind, base, int(offset[1], 16) if offset else 0, access_bytes(instruction))
            reads += names
            addresses += 1
        else:
            reads += _names(
                operand, 1 if "[" in operand else sizes.sources[min(sources, len(sizes.sources) - 1)]
            )
            sources += 1
    if opcode in ("LDGSTS", "LDSM", "STSM") or kind in ("texture", "atomic"):  # no plain range of addresses
        return Access("shared" if opcode.endswith("SM") else "global" if kind == "texture" else "generic")
    if kind not in MEMORY:
        return None
    return Access("read-only") if "CONSTANT" in modifiers else access


def _add_unnamed(instruction: Instruction, reads: list[str], writes: list[str]) -> None:
    opcode, modifiers, operands = instruction[:3]
    if opcode in ("P2R", "R2P", "UP2UR", "UR2UP"):
        chosen = int(operands[-1], 16) if operands and re.fullmatch("0x[0-9a-f]+", operands[-1]) else 0x7F
        predicates = (f"{'UP' if opcode[0] == 'U' else 'P'}{bit}" for bit in range(7) if chosen >> bit & 1)
        (reads if opcode in ("P2R", "UP2UR") else writes).extend(predicates)
    elif opcode in ("BAR", "B2R"):
        (writes if opcode == "BAR" else reads).append(_BARRIER_RESULT)
    elif opcode in ("BREAK", "BMOV"):
        writes += [name for name in reads if name[0] == "B"]
    if operands and operands[0].endswith(".CC"):
        writes.append(_CARRY)
    elif operands and operands[0].startswith("CC."):
        reads.append(_CARRY)
    if "X" in modifiers and (opcode.startswith("ISET") or "P" not in "".join(operands[-1:])):  # before Volta
        reads.append(_CARRY)


def _effect(instruction: Instruction) -> Effect | None:
    opcode, modifiers, operands, _, kind = instruction[:5]
    if opcode in ("S2R", "CS2R", "S2UR", "CS2UR") and _CLOCK.search("".join(operands)):
        return "pinned"
    # Volatile, acquiring and releasing accesses all look like this.
    if "STRONG" in modifiers or "MMIO" in modifiers or "CV" in modifiers:
        return "fence"
    return _EFFECTS.get(opcode, "fence" if kind in _ORDERING_KINDS else None)


@functools.lru_cache(maxsize=65536)
def _names(operand: str, width: int, only_aligned: bool = False) -> tuple[str, ...]:
    """Every register or label that an operand names."""
    names: list[str] = []
    for match in _NAME.finditer(operand):
        if match[1] not in ("R", "UR"):
            names.append(match[0])
            continue
        number, before, after = int(match[2]), operand[: match.start()], operand[match.end() :]
        if match[3] or (before.endswith("desc[") and not before.endswith("gdesc[")):
            count = 2
        elif re.match(r"\.[UF]32\b", after) or before.endswith("tmem["):
            count = 1
        else:
            count = min(width, number & -number or width) if only_aligned else width
        names += _registers(match[1], range(number, number + count))
    return tuple(names)


@functools.lru_cache(maxsize=65536)
def _masked(operand: str) -> str:
    return _NAME.sub(_mask, operand)


def _mask(match: re.Match[str]) -> str:
    return match[1] + (match[3] or "") if match[1] else ".L"
