"""The registers of the lanes that took one way through the code, and what an instruction does to them."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from codediff.analysis.warps import collectives
from codediff.analysis.warps.memory import WINDOWS, Memory
from codediff.analysis.warps.sample import Mask, Sample
from codediff.analysis.warps.shared import SharedArray
from codediff.ir.ptx import arithmetic
from codediff.ir.ptx.arithmetic import Bits
from codediff.ir.ptx.operands import Address, Float, Group, Integer, Operand, Register, Special, Symbol
from codediff.ir.ptx.statements import Statement

_PLAIN_WRITES = ("st", "atom", "red")  # at one address for each lane


class Missing(enum.IntEnum):
    """Why a value is not at hand. What is made from both kinds is of the larger."""

    SKIPPED = 1  # a loop that was not followed to its end writes it
    UNKNOWN = 2  # nothing that was given tells it


Value = Bits | Missing


@dataclass
class Path:
    lanes: Mask
    registers: dict[str, Value]  # what they hold in other lanes has no meaning

    def join(self, other: "Path") -> None:
        """A lane is on both paths after a branch that could not be decided."""
        both = self.lanes & other.lanes
        is_in_doubt = both.any()
        for name, theirs in other.registers.items():
            ours = self.registers.setdefault(name, theirs)
            if ours is theirs:
                continue
            if isinstance(ours, Missing) or isinstance(theirs, Missing):
                self.registers[name] = _worst(ours, theirs)
            elif is_in_doubt and (both & (ours != theirs)).any():
                self.registers[name] = Missing.UNKNOWN
            else:
                self.registers[name] = np.where(self.lanes, ours, theirs)
        self.lanes = self.lanes | other.lanes


class Evaluator:
    def __init__(self, sample: Sample, memory: Memory) -> None:
        self._sample, self._memory = sample, memory

    def value(self, operand: Operand, path: Path) -> Value:
        match operand:
            case Register(name, _, negated):
                held = path.registers.get(name, Missing.UNKNOWN)
                return held ^ np.uint64(1) if negated and not isinstance(held, Missing) else held
            case Integer(value) | Float(value):
                return np.array([value % 2**64], np.uint64)
            case Special(name):
                return self._sample.specials.get(name, Missing.UNKNOWN)
            case Symbol(name, offset) if name in self._memory.symbols:
                return np.array([self._memory.symbols[name].start + offset], np.uint64)
            case Address(base, offset) if not isinstance(start := self.value(base, path), Missing):
                return np.broadcast_to(start + np.uint64(offset % 2**64), path.lanes.shape)
            case Address(base):
                return self.value(base, path)
        return Missing.UNKNOWN

    def running(self, statement: Statement, path: Path) -> Mask | Missing:
        """The lanes in which its predicate holds."""
        if statement.predicate is None:
            return path.lanes
        holds = self.value(statement.predicate, path)
        return holds if isinstance(holds, Missing) else path.lanes & (holds != 0)

    def execute(self, statement: Statement, path: Path) -> None:
        lanes, count = self.running(statement, path), len(statement.writes)
        if statement.predicate and not isinstance(lanes, Missing) and not lanes.any():
            return
        results = lanes if isinstance(lanes, Missing) else self._results(statement, path, lanes)
        if isinstance(results, Missing) or len(results) != count:
            results = [results if isinstance(results, Missing) else Missing.UNKNOWN] * count
        is_partial = statement.predicate and not isinstance(lanes, Missing) and (lanes != path.lanes).any()
        for name, new in zip(statement.writes, results, strict=True):
            old = path.registers.get(name, new)
            path.registers[name] = _chosen(lanes, new, old, path) if is_partial else new

    def store_to_shared(self, statement: Statement, path: Path, is_sure: bool) -> None:
        """For an instruction that may write shared memory. Unless it is sure to run, what it leaves is not known."""
        lanes, shared = self.running(statement, path), self._memory.shared
        address = statement.address if statement.opcode in _PLAIN_WRITES else None
        addresses = self.value(address, path) if address else Missing.UNKNOWN
        if isinstance(lanes, Missing) or isinstance(addresses, Missing):
            shared.clear()
            return
        space, size = statement.mnemonic[-2:]
        region = self._memory.region_at(space, int(addresses[lanes.argmax()]))
        if region and region.space == "shared":
            if region not in shared:
                shared[region] = SharedArray(self._sample, region.start)
            rows = self._stored(statement, path) if is_sure and statement.opcode == "st" else None
            shared[region].store(addresses, lanes, size, rows)

    def _stored(self, statement: Statement, path: Path) -> Any:
        """A row of bytes for each lane, or None."""
        source = statement.operands[1]
        operands = source.items if isinstance(source, Group) else (source,)
        values = [self._typed(operand, statement, path) for operand in operands]
        known = [value for value in values if not isinstance(value, Missing)]
        width = statement.mnemonic.size // len(values)
        if len(known) < len(values) or width not in (1, 2, 4, 8):
            return None
        columns = [np.broadcast_to(each, path.lanes.shape) for each in known]
        return np.stack(columns, axis=1).astype(f"<u{width}").view(np.uint8)

    def _results(self, statement: Statement, path: Path, lanes: Mask) -> list[Value] | Missing:
        opcode, words = statement.opcode, statement.modifiers
        if not statement.is_known or not statement.operands:
            return Missing.UNKNOWN
        if opcode in ("ld", "ldu"):
            return self._loaded(statement, path, lanes)
        result, *sources = statement.operands
        is_packed = opcode == "mov" and isinstance(sources[0], Group)
        operands = sources[0].items if is_packed and isinstance(sources[0], Group) else sources
        values = [self._typed(operand, statement, path) for operand in operands]
        known = [value for value in values if not isinstance(value, Missing)]
        if opcode == "selp":
            first, second, choice = values
            return [choice if isinstance(choice, Missing) else _chosen(choice != 0, first, second, path)]
        if len(known) < len(values):
            return [next((value for value in known if _decides(statement, value, path)), _worst(*values))]
        if opcode == "cvta":
            window = np.uint64(WINDOWS[statement.mnemonic.space])
            return [known[0] - window if "to" in words else known[0] + window]
        if opcode in collectives.OPCODES:
            return list(collectives.results(statement, known, lanes, self._sample.blocks[-1] + 1))
        if opcode == "mov" and (is_packed or isinstance(result, Group)):
            return _repacked(known, result, 8 * statement.mnemonic.size)
        compute = arithmetic.operation(statement.mnemonic)
        return [compute(*known)] if compute else Missing.UNKNOWN

    def _typed(self, operand: Operand, statement: Statement, path: Path) -> Value:
        """A decimal literal is a float64, whatever the instruction's type."""
        if isinstance(operand, Float) and operand.bits == 64 and statement.modifiers[-1:] == ("f32",):
            wide = np.array([operand.pattern], np.uint64).view(np.float64)
            return wide.astype(np.float32).view(np.uint32).astype(np.uint64)
        return self.value(operand, path)

    def _loaded(self, statement: Statement, path: Path, lanes: Mask) -> list[Value] | Missing:
        address, (space, size) = statement.address, statement.mnemonic[-2:]
        if address is None or "orders" in statement.effects:  # such a load expects another thread's value
            return Missing.UNKNOWN
        if space == "param" and isinstance(address.base, Symbol):
            rows = self._memory.parameter(address.base.name, address.offset, size)
        elif isinstance(addresses := self.value(address, path), Missing):
            return addresses
        else:
            region = self._memory.region_at(space, int(addresses[lanes.argmax()]))
            rows = self._memory.load(region, addresses, lanes, size)
        count = len(result.items) if isinstance(result := statement.operands[0], Group) else 1
        if rows is None or size // count not in (1, 2, 4, 8):
            return Missing.UNKNOWN
        sign = "i" if statement.modifiers[-1][0] == "s" else "u"
        return list(rows.view(f"<{sign}{size // count}").astype(np.uint64).T)


def _worst(*values: Value) -> Missing:
    return max(value for value in values if isinstance(value, Missing))


def _chosen(choice: Any, first: Value, second: Value, path: Path) -> Value:
    if not isinstance(first, Missing) and not isinstance(second, Missing):
        return np.where(choice, first, second)
    if not (path.lanes & choice).any():
        return second
    return _worst(first, second) if (path.lanes & ~choice).any() else first


def _decides(statement: Statement, value: Bits, path: Path) -> bool:
    """Whether this operand is the result, whatever the other is. So a sign test drops an unknown length."""
    if statement.opcode == "and" or (statement.opcode == "mul" and statement.modifiers[-1][0] in "su"):
        return not (path.lanes & (value != 0)).any()
    return statement.mnemonic.text == "or.pred" and not (path.lanes & (value == 0)).any()


def _repacked(parts: list[Bits], result: Operand, bits: int) -> list[Value]:
    """`mov` joins registers into one, or splits one."""
    width = bits // len(parts)
    whole = sum((part & 2**width - 1) << n * width for n, part in enumerate(parts)) if bits <= 64 else None
    if whole is None:
        return []
    items = result.items if isinstance(result, Group) else (result,)
    width = bits // len(items)
    return [
        np.asarray(whole >> n * width & 2**width - 1, np.uint64)
        for n, item in enumerate(items)
        if isinstance(item, Register)
    ]
