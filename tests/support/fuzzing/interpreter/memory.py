"""The interpreter's memory. It traps an access that a GPU would fault on, or that leaves every array."""

import math

import numpy as np

from codediff.ir.ptx.statements import scoped

_UNWRITTEN = 0xCD  # each byte of shared and local memory at the start


class Trap(Exception):
    pass


class Memory:
    """The arrays, the module's own variables, then each block's shared memory, then each thread's local memory."""

    def __init__(self, kernel, launch, memory, address, spans):
        self.address, self.symbols, self.windows, self.sizes = address, {}, {}, {}
        declared = [(0, variable) for variable in kernel.module.variables.values()]
        declared += [(each.scope, variable) for each in kernel.statements for variable in each.variables]
        declared.sort(key=lambda pair: pair[1].size is None)  # dynamic shared memory comes last
        threads, end = np.arange(math.prod(launch.extents), dtype=np.uint64), _padded(len(memory))
        for _, variable in declared:
            if variable.space == "global" and not variable.initializer:
                self.symbols[variable.name] = address + end
                end += _padded(variable.size)
        self.sizes["global"] = end
        for space, owners in (("shared", threads // np.uint64(launch.threads)), ("local", threads)):
            size = 0
            for scope, variable in declared:
                if variable.space == space:
                    self.symbols[scoped(variable.name, scope)] = size
                    size += _padded(variable.size or 0)
            size += _padded(launch.shared) if space == "shared" else 0
            self.windows[space] = owners * np.uint64(size) + np.uint64(address + end)
            self.sizes[space] = size
            end += size * (int(owners[-1]) + 1)
        self.bytes = np.concatenate([memory, np.full(end - len(memory), _UNWRITTEN, np.uint8)])
        self.bytes[len(memory) : self.sizes["global"]] = 0
        self.is_valid, self.is_constant, self.is_written = np.zeros((3, end), bool)
        self.is_valid[_padded(len(memory)) :] = True
        for low, high in spans:
            self.is_valid[low - address : high - address] = True

    def offsets(self, instruction, addresses, lanes):
        """Where in `bytes` each thread's access starts."""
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


def _padded(size):
    return -(-size // 16) * 16
