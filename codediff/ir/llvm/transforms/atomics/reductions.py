"""The atomic operations whose terms may be gathered in any order, and the code that gathers them."""

import math
from typing import NamedTuple

from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Node, const, float_literal
from codediff.ir.llvm.transforms.warps import as_integer

_SUMS = {"sub": "add", "fsub": "fadd"}  # a difference is a sum of negated terms
_NUMBA_CALLEE = "___numba_atomic_"
# The comparison of the old value with a term under which the term replaces it. Numba's ignore a term that is NaN.
_INTEGER_EXTREMES = {"max": "slt", "min": "sgt", "umax": "ult", "umin": "ugt"}
_FLOAT_EXTREMES = {"fmax": "olt", "fmin": "ogt", "nanmax": "ult", "nanmin": "ugt"}
_FLOAT_IDENTITIES = {
    "fadd": -0.0,
    "fmax": -math.inf,
    "fmin": math.inf,
    "nanmax": math.nan,
    "nanmin": math.nan,
}


class Reduction(NamedTuple):
    operation: str
    type: str
    callee: str  # empty for an `atomicrmw`

    @property
    def is_exact(self) -> bool:
        """Whether every order gives the same bits."""
        return self.operation != "fadd"

    @property
    def size(self) -> int:
        return types.scalar_size(self.type)

    @property
    def identity(self) -> Node:
        """The term that changes nothing."""
        if not (bits := types.bits(self.type)):
            return float_literal(self.type, _FLOAT_IDENTITIES[self.operation])
        half = 1 << bits - 1
        return const(self.type, {"and": -1, "umin": -1, "max": -half, "min": half - 1}.get(self.operation, 0))

    def term(self, builder: Builder, atomic: Node) -> Node:
        value = atomic.args[1]
        is_negated = atomic.operation in _SUMS
        return builder.binary(atomic.operation, self.identity, value) if is_negated else value

    def combined(self, builder: Builder, old: Node, term: Node) -> Node:
        if predicate := _INTEGER_EXTREMES.get(self.operation):
            return builder.select(builder.icmp(predicate, old, term), term, old)
        if predicate := _FLOAT_EXTREMES.get(self.operation):
            tests = (old, predicate), (term, "ord")
            replaces = builder.all_of(builder.add("fcmp", "i1", left, term, predicate=p) for left, p in tests)
            return builder.select(replaces, term, old)
        return builder.binary(self.operation, old, term)

    def matters(self, builder: Builder, term: Node) -> Node:
        """Whether a term is not the identity. Only then is its address known to be one that the kernel touches."""
        return builder.icmp("ne", as_integer(builder, term), as_integer(builder, self.identity))

    def apply(self, builder: Builder, base: Node, offset: Node, term: Node) -> Node:
        """The atomic itself, so many bytes from `base`."""
        pointer = builder.offset(base, offset, 1, types.retyped(base.type, self.type))
        flags = () if self.callee else ("monotonic",)
        return builder.add(
            "atomic", self.type, pointer, term, operation=self.operation, name=self.callee, flags=flags
        )


def reduction_of(node: Node) -> Reduction | None:
    """None unless it is an atomic that commutes with its like, and orders no other access."""
    if node.op != "atomic" or set(node.flags) - {"monotonic"}:
        return None
    operation, callee = _SUMS.get(node.operation, node.operation), node.name
    if node.type in ("i32", "i64"):
        is_known = not callee and operation in ("add", "and", "or", "xor", *_INTEGER_EXTREMES)
    elif operation == "fadd":
        bits = 8 * types.scalar_size(node.type)
        if callee.startswith(_NUMBA_CALLEE):  # a loop of compare-and-swap
            callee = f"llvm.nvvm.atomic.load.add.f{bits}.p0f{bits}"
        is_known = bits >= 32
    else:
        is_known = operation in _FLOAT_EXTREMES and callee.startswith(_NUMBA_CALLEE)
    return Reduction(operation, node.type, callee) if is_known else None
