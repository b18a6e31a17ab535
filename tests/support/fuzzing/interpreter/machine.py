"""Runs a kernel's PTX on the CPU, all threads side by side. It traps what a GPU would fault on or get wrong."""

import math

import numpy as np

from codediff.ir.ptx import arithmetic
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.operands import Float, Group, Integer, Register, Special, Symbol
from tests.support.fuzzing.interpreter.collectives import COMBINATIONS, GARBAGE, collective
from tests.support.fuzzing.interpreter.memory import Memory, Trap
from tests.support.fuzzing.interpreter.races import RaceDetector

MOST_INSTRUCTIONS = 300_000
_ATOMICS = {
    **COMBINATIONS,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
    "inc": lambda old, most: 0 if old >= most else old + 1,
    "dec": lambda old, most: most if old == 0 or old > most else old - 1,
}
_ENDED = 2**40


def interpret(module, launch, parameters, memory, address, spans):
    """Changes `memory`, the bytes at `address`, of which the kernel may touch only the `spans`."""
    kernel = parse(module.text).function(module.entry)
    assert not kernel.unknown, kernel.unknown
    required, most = kernel.directive("reqntid"), kernel.directive("maxntid")
    if (required and (*required, 1, 1)[:3] != launch.block) or (most and launch.threads > math.prod(most)):
        raise Trap("the block breaks the kernel's launch bounds")
    if [len(data) for data in parameters] != [parameter.size for parameter in kernel.parameters]:
        raise Trap("the parameters are not the kernel's")
    machine = _Machine(kernel, launch, parameters, Memory(kernel, launch, memory, address, spans))
    with np.errstate(all="ignore"):
        machine.run()
    if (machine.memory.is_constant & machine.memory.is_written).any():
        raise Trap("memory that is written was loaded as constant")
    machine.races.check(machine.memory.is_written)
    memory[:] = machine.memory.bytes[: len(memory)]


class _Machine:
    def __init__(self, kernel, launch, parameters, memory):
        self.memory, self.code = (
            memory,
            [each for each in kernel.statements if each.kind in ("instruction", "label")],
        )
        self.labels = {each.symbols[0]: at for at, each in enumerate(self.code) if each.kind == "label"}
        self.parameters = {own.name: data for own, data in zip(kernel.parameters, parameters, strict=True)}
        self.count, self.registers = math.prod(launch.extents), {}
        indices = np.indices((*launch.grid[::-1], *launch.block[::-1]), np.uint64).reshape(6, -1)
        self.specials = {}
        for number, axis in enumerate("xyz"):
            self.specials[f"%ctaid.{axis}"], self.specials[f"%tid.{axis}"] = (
                indices[2 - number],
                indices[5 - number],
            )
            self.specials[f"%nctaid.{axis}"] = np.full(self.count, launch.grid[number], np.uint64)
            self.specials[f"%ntid.{axis}"] = np.full(self.count, launch.block[number], np.uint64)
        self.blocks, in_block = np.divmod(np.arange(self.count), launch.threads)
        self.warps, self.lane_ids = self.blocks * 32 + in_block // 32, in_block % 32
        self.specials["%laneid"] = lane = self.lane_ids.astype(np.uint64)
        self.specials["%lanemask_lt"] = (np.uint64(1) << lane) - np.uint64(1)
        self.races = RaceDetector(self.blocks, self.warps)
        self.places = np.zeros(self.count, np.int64)  # of each thread's next instruction
        self.is_waiting = np.zeros(self.count, bool)  # there, for other threads

    def run(self):
        """The threads that are furthest behind go first, so that those which parted meet again."""
        steps = 0
        while (self.places < len(self.code)).any():
            ready = np.where(self.is_waiting, _ENDED, self.places)
            at = int(ready.min())
            if at >= len(self.code):
                raise Trap("threads wait for each other at different barriers or warp operations")
            lanes = np.flatnonzero(ready == at)
            while at < len(self.code):
                statement, at, steps = self.code[at], at + 1, steps + 1
                active = lanes[self.read(statement.predicate, lanes) != 0] if statement.predicate else lanes
                if statement.kind == "label" or statement.effects & {"jumps", "ends", "collective"}:
                    break
                if len(active):
                    self.execute(statement, active)
            self.places[lanes] = at
            if statement.opcode == "bra":
                self.places[active] = self.labels[statement.symbols[0]]
            elif statement.opcode in ("ret", "exit"):
                self.places[active] = _ENDED
            elif "collective" in statement.effects:
                self.places[active], self.is_waiting[active] = at - 1, True
            elif statement.effects & {"jumps", "ends"} and len(active):
                raise Trap(f"it reaches {statement.text}")
            if statement.effects & {"ends", "collective"}:
                self.release()
            if steps > MOST_INSTRUCTIONS:
                raise Trap("it does not end")

    def release(self):
        """Runs each barrier and warp operation for those threads whose partners are all there, or have ended."""
        for at in np.unique(self.places[self.is_waiting]):
            instruction, is_there = self.code[at], self.is_waiting & (self.places == at)
            lanes, late = np.flatnonzero(is_there), np.flatnonzero(~is_there & (self.places < len(self.code)))
            if instruction.opcode != "activemask":
                lanes = lanes[~self.partners(instruction, lanes, late).any(axis=1)]
            if len(lanes):
                self.together(instruction, lanes)
                self.places[lanes], self.is_waiting[lanes] = at + 1, False

    def partners(self, instruction, lanes, others):
        """For each thread, which of the others it runs the instruction with."""
        if _is_block_barrier(instruction):
            return self.blocks[lanes, None] == self.blocks[others]
        in_warp = self.warps[lanes, None] == self.warps[others]
        if instruction.opcode == "activemask":
            return in_warp
        masks = self.read(instruction.operands[-1], lanes).astype(np.int64)
        if not (masks >> self.lane_ids[lanes] & 1).all():
            raise Trap(f"a thread is not in its own mask in {instruction.text}")
        return in_warp & (masks[:, None] >> self.lane_ids[others] & 1 == 1)

    def together(self, instruction, lanes):
        operands, words = instruction.operands, instruction.modifiers
        if _is_block_barrier(instruction):
            self.races.block_barrier(lanes)
            if "red" in words:
                members, votes = self.partners(instruction, lanes, lanes), self.read(operands[-1], lanes) != 0
                yes, no = (members & votes).sum(axis=1), (members & ~votes).sum(axis=1)
                result = yes if "popc" in words else no == 0 if "and" in words else yes > 0
                self.write(operands[0], lanes, result.astype(np.uint64))
        elif instruction.opcode == "bar":
            self.races.warp_barrier(lanes)
        else:
            sources = [self.read(operand, lanes) for operand in operands[1:-1]]
            members = self.partners(instruction, lanes, lanes)
            results = collective(instruction, self.lane_ids[lanes], members, sources)
            for target, result in zip(getattr(operands[0], "items", operands[:1]), results, strict=False):
                self.write(target, lanes, result)

    def read(self, operand, lanes, type_name=""):
        match operand:
            case Register(name, _, negated):
                value = self.register(operand)[lanes]
                return value ^ np.uint64(1) if negated else value
            case Special(name):
                return self.specials[name][lanes]
            case Float(pattern, 64) if type_name == "f32":
                number = np.uint64(pattern).view(np.float64).astype(np.float32).view(np.uint32)
            case Float(number, _) | Integer(number):
                number = bool(number) if type_name == "pred" else number % 2**64
            case Symbol(name, offset):
                number = self.memory.symbols[name] + offset
            case Group(items, "{"):
                return sum(self.read(item, lanes) << np.uint64(n * item.bits) for n, item in enumerate(items))
        return np.full(len(lanes), number, np.uint64)

    def register(self, operand):
        if operand.name not in self.registers:
            self.registers[operand.name] = np.full(self.count, GARBAGE % 2**operand.bits, np.uint64)
        return self.registers[operand.name]

    def write(self, operand, lanes, value):
        if isinstance(operand, Group):
            assert operand.bracket == "{"
            bits = next(item.bits for item in operand.items if isinstance(item, Register))
            for n, item in enumerate(operand.items):
                self.write(item, lanes, value >> np.uint64(n * bits))
        elif isinstance(operand, Register):
            self.register(operand)[lanes] = value & np.uint64(2**operand.bits - 1)

    def execute(self, instruction, lanes):
        opcode, operands, space = instruction.opcode, instruction.operands, instruction.mnemonic.space
        if opcode in ("ld", "st", "atom", "red"):
            return self.access(instruction, lanes)
        if opcode in ("membar", "fence"):  # every access is seen at once
            return None
        sources = [self.read(operand, lanes, instruction.modifiers[-1]) for operand in operands[1:]]
        if opcode == "cvta":
            window = self.memory.windows[space][lanes] if space in self.memory.windows else np.uint64(0)
            result = sources[0] - window if "to" in instruction.modifiers else sources[0] + window
        elif operation := arithmetic.operation(instruction.mnemonic):
            result = operation(*sources)
        else:
            raise NotImplementedError(instruction.text)
        return self.write(operands[0], lanes, result)

    def access(self, instruction, lanes):
        address, type_name = instruction.address, instruction.modifiers[-1]
        data = instruction.operands[0 if instruction.opcode == "ld" else -1]
        items = data.items if isinstance(data, Group) else (data,)
        size = instruction.mnemonic.size // len(items)
        if instruction.mnemonic.space == "param":
            words = np.frombuffer(self.parameters[address.base.name], f"u{size}")
            places = np.full(len(lanes), address.offset // size)
        else:
            addresses = self.read(address.base, lanes) + np.uint64(address.offset % 2**64)
            offsets = self.memory.offsets(instruction, addresses, lanes)
            self.races.access(instruction, offsets, lanes)
            words, places = self.memory.bytes.view(f"u{size}"), offsets // size
        for n, item in enumerate(items):
            if instruction.opcode == "ld":
                loaded = words[places + n].view(f"i{size}") if type_name[0] == "s" else words[places + n]
                self.write(item, lanes, loaded.astype(np.uint64))
            elif instruction.opcode == "st":
                words[places + n] = self.read(item, lanes, type_name).astype(words.dtype)
            else:
                self.atomic(instruction, lanes, words, places)

    def atomic(self, instruction, lanes, words, places):
        type_name = instruction.modifiers[-1]
        update = next(_ATOMICS[word] for word in instruction.modifiers if word in _ATOMICS)
        numbers = words.view({"s": "i", "f": "f"}.get(type_name[0], "u") + str(words.itemsize))
        sources = instruction.operands[instruction.operands.index(instruction.address) + 1 :]
        given = [
            self.read(each, lanes, type_name).astype(words.dtype).view(numbers.dtype) for each in sources
        ]
        before = np.empty(len(lanes), np.uint64)
        for n, place in enumerate(places.tolist()):
            before[n], numbers[place] = words[place], update(numbers[place], *(each[n] for each in given))
        if instruction.opcode == "atom":
            self.write(instruction.operands[0], lanes, before)


def _is_block_barrier(instruction):
    return instruction.opcode in ("bar", "barrier") and "warp" not in instruction.modifiers
