"""What a cleaned PTX instruction reads and writes, where it jumps, and what it may not be reordered with."""

import re

from codediff.dialects.base import Access, Effect, Flow
from codediff.ir.ptx import operands
from codediff.ir.ptx.operands import Address, Register, Special
from codediff.ir.ptx.statements import Statement, read_alone
from codediff.model.code import Instruction

NAME = re.compile(rf"(?<![\w.$]){operands.NAME}")
_TIMERS = ("%clock", "%globaltimer", "%pm")
_PINNED = frozenset(
    {"griddepcontrol", "setmaxnreg", "brkpt", "pmevent", "alloca", "stacksave", "stackrestore"}
)
_WARP_WIDE = frozenset({"shfl", "vote", "match", "redux", "activemask", "elect", "movmatrix", "mma"})


def flow(text: str, instruction: Instruction) -> Flow:
    statement = read_alone(text)
    labels = tuple(name for name in statement.symbols if name.startswith("$L"))
    reads, writes = statement.reads + labels, statement.writes
    names = {*reads, *writes}
    key = NAME.sub(lambda match: "%" if match[0] in names else match[0], text)
    guard = instruction.predicate[1:] if instruction.predicate else None
    if not statement.is_known:  # it may read or write any of them
        changed = tuple(dict.fromkeys((*writes, *statement.reads[bool(guard) :])))
        return Flow(key, reads + writes, changed, guard, effect="pinned")
    if {"jumps", "ends"} & statement.effects:
        is_blind = statement.opcode == "brx"
        targets = () if is_blind else labels
        return Flow(key, reads, (), guard, targets, guard is not None, "control", jumps_blindly=is_blind)
    copies = statement.opcode == "mov" and key.endswith(" %, %;") and not guard
    is_late = bool(writes) and statement.opcode in ("wgmma", "tcgen05")
    access = _access(statement, reads)
    return Flow(
        key, reads, writes, guard, (), True, _effect(statement), access, copies=copies, is_late=is_late
    )


def _effect(statement: Statement) -> Effect | None:
    effects, opcode = statement.effects, statement.opcode
    reads_time = any(
        isinstance(each, Special) and each.name.startswith(_TIMERS) for each in statement.operands
    )
    if opcode in _PINNED or reads_time:
        return "pinned"
    if opcode in _WARP_WIDE or (opcode == "wmma" and effects == {"collective"}):
        return "warp"
    if effects & {"orders", "collective", "calls"} or effects >= {"loads", "stores"}:
        return "fence"
    if "stores" in effects:
        return "store"
    is_argument = statement.mnemonic.space == "param" and "[param_" in "".join(statement.written[1:])
    return "load" if effects and not is_argument else None


def _access(statement: Statement, reads: tuple[str, ...]) -> Access | None:
    mnemonic, address = statement.mnemonic, statement.address
    if "textures" in statement.effects:
        return Access("global")
    if not isinstance(address, Address):
        return None
    if "nc" in mnemonic.modifiers or mnemonic.space == "const":
        return Access("read-only")
    if isinstance(address.base, Register):
        return Access(mnemonic.space, (reads.index(address.base.name),), address.offset, mnemonic.size)
    return Access(mnemonic.space, (), address.offset, mnemonic.size, str(address.base))
