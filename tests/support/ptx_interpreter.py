"""Runs a kernel's PTX on the CPU, all threads side by side. It traps what a GPU would fault on or get wrong."""

import math

import numpy as np

from codediff.ir.ptx import arithmetic
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.operands import Float, Group, Integer, Register, Special, Symbol
from codediff.ir.ptx.statements import scoped

MOST_INSTRUCTIONS = 300_000
_GARBAGE = 0xDEAD_BEEF_F00D_CAFE  # what a register holds before it is written
_ATOMICS = {
    "add": np.add,
    "min": min,
    "max": max,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_ENDED = 2**40


class Trap(Exception):
    pass


def interpret(module, launch, parameters, memory, address, spans):
    """Changes `memory`, the bytes at `address`, of which the kernel may touch only the `spans`."""
    kernel = parse(module.text).function(module.entry)
    assert not kernel.unknown, kernel.unknown
    required, most = kernel.directive("reqntid"), kernel.directive("maxntid")
    if (required and (*required, 1, 1)[:3] != launch.block) or (most and launch.threads > math.prod(most)):
        raise Trap("the block breaks the kernel's launch bounds")
    if [len(data) for data in parameters] != [parameter.size for parameter in kernel.parameters]:
        raise Trap("the parameters are not the kernel's")
    machine = _Machine(kernel, launch, parameters, _Memory(kernel, launch, memory, address, spans))
    with np.errstate(all="ignore"):
        machine.run()
    if (machine.memory.is_constant & machine.memory.is_written).any():
        raise Trap("memory that is written was loaded as constant")
    memory[:] = machine.memory.bytes[: len(memory)]


class _Memory:
    """Global memory, then each block's shared memory, then each thread's local memory."""

    def __init__(self, kernel, launch, memory, address, spans):
        self.address, self.symbols, self.windows, self.sizes = address, {}, {}, {"global": len(memory)}
        declared = [(0, variable) for variable in kernel.module.variables.values()]
        declared += [(each.scope, variable) for each in kernel.statements for variable in each.variables]
        threads, end = np.arange(math.prod(launch.extents), dtype=np.uint64), len(memory)
        for space, owners in (("shared", threads // np.uint64(launch.threads)), ("local", threads)):
            size = 0
            for scope, variable in declared:
                if variable.space == space:
                    self.symbols[scoped(variable.name, scope)] = size
                    size += -(-variable.size // 16) * 16
            self.windows[space] = owners * np.uint64(size) + np.uint64(address + end)
            self.sizes[space] = size
            end += size * (int(owners[-1]) + 1)
        self.bytes = np.concatenate([memory, np.zeros(end - len(memory), np.uint8)])
        self.is_valid, self.is_constant, self.is_written = np.zeros((3, end), bool)
        self.is_valid[len(memory) :] = True
        for low, high in spans:
            self.is_valid[low - address : high - address] = True

    def offsets(self, instruction, addresses, lanes):
        space, size = instruction.mnemonic.space, instruction.mnemonic.size
        within = addresses - np.uint64(self.address) if space == "global" else addresses
        if space in self.sizes and within.max() >= self.sizes[space]:
            raise Trap(f"an address is not in {space} memory in {instruction.text}")
        if space in self.windows:
            addresses = addresses + self.windows[space][lanes]
        offsets = (addresses - np.uint64(self.address)).astype(np.int64)
        if offsets.min() < 0 or offsets.max() + size > len(self.bytes) or (offsets % size).any():
            raise Trap(f"an address is wild or misaligned in {instruction.text}")
        touched = offsets[:, None] + np.arange(size)
        if not self.is_valid[touched].all():
            raise Trap(f"an address is outside every array in {instruction.text}")
        if "nc" in instruction.modifiers:
            self.is_constant[touched] = True
        if "stores" in instruction.effects:
            self.is_written[touched] = True
        return offsets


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

    def run(self):
        """The threads that are furthest behind go first, so that those which parted meet again."""
        places, is_waiting, steps = np.zeros(self.count, np.int64), np.zeros(self.count, bool), 0
        while (places < len(self.code)).any():
            ready = np.where(is_waiting, _ENDED, places)
            at = int(ready.min())
            if at >= len(self.code):
                is_waiting[:] = False
                continue
            lanes = np.flatnonzero(ready == at)
            while at < len(self.code):
                statement, at, steps = self.code[at], at + 1, steps + 1
                active = lanes[self.read(statement.predicate, lanes) != 0] if statement.predicate else lanes
                if statement.kind == "label" or statement.opcode in ("bra", "ret", "exit", "bar", "barrier"):
                    break
                if len(active):
                    self.execute(statement, active)
            places[lanes] = at
            if statement.opcode == "bra":
                places[active] = self.labels[statement.symbols[0]]
            elif statement.opcode in ("ret", "exit"):
                places[active] = _ENDED
            elif statement.opcode in ("bar", "barrier"):
                is_waiting[active] = True
            if steps > MOST_INSTRUCTIONS:
                raise Trap("it does not end")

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
            self.registers[operand.name] = np.full(self.count, _GARBAGE % 2**operand.bits, np.uint64)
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
            words, places = (
                self.memory.bytes.view(f"u{size}"),
                self.memory.offsets(instruction, addresses, lanes) // size,
            )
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
        given = self.read(instruction.operands[-1], lanes, type_name).astype(words.dtype).view(numbers.dtype)
        before = np.empty(len(lanes), np.uint64)
        for n, place in enumerate(places.tolist()):
            before[n], numbers[place] = words[place], update(numbers[place], given[n])
        if instruction.opcode == "atom":
            self.write(instruction.operands[0], lanes, before)
