"""An address space in which each of a kernel's arrays has a region of its own, and what can be read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codediff.analysis.warps.sample import Mask
from codediff.analysis.warps.shared import SharedArray
from codediff.ir.ptx.arithmetic import Bits
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Symbol
from codediff.ir.ptx.statements import scoped

# The bytes at these offsets from an array's first element, a row for each; None if they cannot be read.
Reader = Callable[[np.ndarray[Any, Any], int], np.ndarray[Any, Any] | None]

_ARRAY_BITS = 44  # of an offset in a global region
_VARIABLE_BITS = 20  # in the other spaces, whose addresses must fit 32 bits
# Where the generic space shows each of the others.
WINDOWS = {"global": 0, "shared": 1 << 60, "local": 2 << 60, "const": 3 << 60, "param": 4 << 60}


@dataclass(frozen=True)
class ArrayArgument:
    name: str | None
    size: int = 0  # bytes
    misalignment: int = 0  # bytes past the boundary at which an allocation starts
    read: Reader | None = None
    element: int = 0  # bytes of an integer element; 0 for other types
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # in bytes


Argument = bytes | ArrayArgument | None  # None where its value is not known


@dataclass(eq=False)
class Region:
    space: str
    start: int  # the first element's address in that space
    name: str | None = None
    read: Reader | None = None  # None once the kernel has written to it
    size: int = 0  # bytes; 0 where that is not known
    element: int = 0


class Memory:
    def __init__(self, function: Function, arguments: Sequence[Argument] | None) -> None:
        self._regions: dict[tuple[str, int], Region] = {}
        self._parameters: dict[str, bytes] = {}
        self.symbols: dict[str, Region] = {}
        self.shared: dict[Region, SharedArray] = {}  # those that have been stored to
        given = arguments or _pointers_only(function)
        for parameter, argument in zip(function.parameters, given, strict=False):
            if isinstance(argument, ArrayArgument):
                region = self._add("global", argument.name, argument.misalignment)
                region.size, region.element = argument.size, argument.element
                region.read, argument = argument.read, region.start.to_bytes(8, "little")
            if argument is not None:
                self._parameters[parameter.name] = argument
        own = {scoped(v.name, s.scope): v for s in function.statements for v in s.variables}
        for name in dict.fromkeys(name for s in function.instructions for name in s.symbols):
            variable = own.get(name) or function.module.variables.get(name)
            if variable and variable.space in ("global", "shared", "local", "const"):
                self.symbols[name] = self._add(variable.space, None)

    def _add(self, space: str, name: str | None, misalignment: int = 0) -> Region:
        """It starts in the middle of its region, since strides may be negative."""
        number, bits = len(self._regions) + 1, _ARRAY_BITS if space == "global" else _VARIABLE_BITS
        region = Region(space, (2 * number + 1 << bits - 1) + misalignment, name)
        self._regions[space, number] = region
        return region

    def region_at(self, space: str, address: int) -> Region | None:
        if space == "generic":
            space = next((name for name, start in WINDOWS.items() if start == address >> 60 << 60), "")
            address %= 1 << 60
        return self._regions.get((space, address >> (_ARRAY_BITS if space == "global" else _VARIABLE_BITS)))

    def parameter(self, name: str, offset: int, size: int) -> Any:
        """A parameter's bytes, as a row."""
        data = self._parameters.get(name, b"")[offset : offset + size]
        return np.frombuffer(data, np.uint8)[None] if len(data) == size else None

    def load(self, region: Region | None, addresses: Bits, active: Mask, size: int) -> Any:
        """A row of bytes for each lane, or None."""
        found = None
        if region in self.shared:
            found = self.shared[region].load(addresses, active, size)
        elif region and region.read:
            found = region.read(addresses[active].view(np.int64) - region.start, size)
        if found is None:
            return None
        rows = np.zeros((len(active), size), np.uint8)
        rows[active] = found
        return rows

    def forget_contents(self) -> None:
        for region in self._regions.values():
            region.read = None
        self.shared.clear()


def _pointers_only(function: Function) -> list[Argument]:
    """Without arguments, each parameter that is used as a pointer stands for a fresh allocation."""
    converted = {name for s in function.instructions if s.opcode == "cvta" for name in s.reads}
    pointers = {
        s.address.base.name
        for s in function.instructions
        if s.address and isinstance(s.address.base, Symbol) and converted.intersection(s.writes)
    }
    return [ArrayArgument(None) if p.name in pointers and p.size == 8 else None for p in function.parameters]
