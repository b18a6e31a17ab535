"""Which arrays a function reads and writes, and whether its threads synchronise."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.graph import Function, Node
from codediff.support import budget

ERROR_CODE = "__numba_cuda_mlir_error_code"  # the global in which that compiler's kernels report an exception
_COLLECTIVE_CALL = re.compile(r"llvm\.nvvm\.(barrier|bar\.|shfl\.|vote\.|match\.)")
_HARMLESS_CALL = re.compile(r"__nv_|vprintf$|llvm\.nvvm\.read\.ptx\.sreg\.|llvm\.(ct|bitreverse|convert)")
_ACTS_ON_OTHERS = re.compile(
    r"\b(ld|st|atom|red|cp|fence|membar|m?bar\w*|call|nanosleep|shfl|vote|match|\w*mask)\b"
)


class Access(NamedTuple):
    node: Node
    at: int  # the pointer's place among its operands
    writes: bool

    @property
    def pointer(self) -> Node:
        return self.node.args[self.at]


def is_collective(node: Node) -> bool:
    """Whether it is a barrier or a warp operation."""
    return node.op == "call" and bool(_COLLECTIVE_CALL.match(node.name))


def is_barrier(node: Node) -> bool:
    """Whether all the threads of a block meet here."""
    return node.op == "call" and node.name.startswith("llvm.nvvm.barrier")


def is_unknown(node: Node) -> bool:
    """Whether it may touch any memory or wait for other threads: a fence, linked code, most inline assembly."""
    if node.op == "call":
        return not (node.is_pure or is_collective(node) or _HARMLESS_CALL.match(node.name))
    if node.op == "other" and node.name == "asm":
        return (
            any(arg.is_pointer for arg in node.args)
            or "[" in node.text
            or bool(_ACTS_ON_OTHERS.search(node.text))
        )
    return node.op == "other"


def accesses(function: Function) -> Iterator[Access]:
    for node in function.nodes():
        if node.op in ("load", "store"):
            yield Access(node, len(node.args) - 1, node.op == "store")
        elif node.op == "atomic":
            yield Access(node, 0, True)


def origins(pointer: Node) -> set[Node]:
    """All that a pointer may be derived from."""
    found, seen, waiting = set(), {pointer}, [pointer]
    while waiting:
        node = waiting.pop()
        if node.op in ("offset", "addrspacecast", "phi", "select"):
            parts = {arg for arg in node.args if arg.is_pointer} - seen
            seen |= parts
            waiting += parts
        elif node.op != "literal" or node.name not in ("null", "undef"):  # Numba clears its variables
            found.add(node)
    budget.spend(len(seen) // 10)
    return found


def is_private(origin: Node) -> bool:
    """Whether it is local, shared or constant memory or the error code, where no argument lies."""
    if origin.op == "global":
        return origin.name == ERROR_CODE or types.address_space(origin.type) in (
            types.SHARED,
            types.CONSTANT,
            types.LOCAL,
        )
    return origin.op == "alloca" or (
        origin.op == "literal" and bool(re.search(r"addrspace\([345]\)\*", origin.type + origin.name))
    )


class Effects:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.read: set[int] = set()  # parameters, by position
        self.written: set[int] = set()
        self.reads_elsewhere = self.writes_elsewhere = False  # such as in a global device array
        touched = [(access.pointer, access.writes) for access in accesses(function)]
        for node in function.nodes():
            if node.op in ("ptrtoint", "call"):
                touched += ((arg, True) for arg in node.args if arg.is_pointer)
        for pointer, writes in touched:
            for origin in origins(pointer):
                if origin.op == "param":
                    (self.written if writes else self.read).add(origin.position)
                elif not is_private(origin):
                    self.reads_elsewhere = True
                    self.writes_elsewhere |= writes

    @functools.cached_property
    def is_understood(self) -> bool:
        return not self.writes_elsewhere and not any(map(is_unknown, self._function.nodes()))

    @functools.cached_property
    def synchronises(self) -> bool:
        return any(node.op == "atomic" or is_collective(node) for node in self._function.nodes())
