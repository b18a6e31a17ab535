"""Fixes which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from codediff.ir.llvm.graph import Function, Node, Origin, float32_literal, float_value, literal, reached
from codediff.ir.llvm.memory import origins

_ROUNDED = {
    ("fadd", "float"): "__nv_fadd_rn",
    ("fsub", "float"): "__nv_fsub_rn",
    ("fadd", "double"): "__nv_dadd_rn",
    ("fsub", "double"): "__nv_dsub_rn",
}
_FMA = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}


class Sighting(NamedTuple):
    """What one copy of a sum became."""

    type: str
    is_fused: bool
    other: Origin | None = None  # if it is fused and its other operand is a product too, where that is from


Sightings = Mapping[Origin, frozenset[Sighting]]


def sightings_of(origin: Origin, sightings: Sightings) -> frozenset[Sighting]:
    """A function that NVVM did not inline is seen without its callers."""
    return next((sightings[origin[n:]] for n in range(len(origin)) if origin[n:] in sightings), frozenset())


def fix_fusion(function: Function, sightings: Sightings) -> list[Origin]:
    """Returns the sums that it had to leave to the compiler, though they may be fused."""
    casts, loose, plans = _shrink(function), [], []
    for block in function.blocks:
        for node in block.nodes:
            if not _is_open_sum(node):
                continue
            places = (node.origin, casts.get(node, ()))
            seen = {s for place in places for s in sightings_of(place, sightings) if s.type == node.type}
            choices = {_fused_operand(node, s, casts) if s.is_fused else -1 for s in seen}
            if len(choices) == 1 and (at := choices.pop()) is not None:
                plans.append((block, node, at, _product(node.args[at]) if at >= 0 else None))
            elif seen:
                loose += filter(None, places)
    for block, node, at, product in plans:
        if product is None:
            node.become("call", *node.args, name=_ROUNDED[node.op, node.type])
            continue
        (a, b), addend = product[0].args, node.args[1 - at]
        operands, subtracts = [a, b, addend], node.op == "fsub"
        for place, is_negated in ((0, product[1] != (subtracts and at == 1)), (2, subtracts and at == 0)):
            if is_negated:
                operands[place] = node.derive("fsub", node.type, literal(node.type, "-0.0"), operands[place])
                block.nodes.insert(block.nodes.index(node), operands[place])
        node.become("call", *operands, name=_FMA[node.type])
    return loose


def _shrink(function: Function) -> dict[Node, Origin]:
    """LLVM does one float64 operation between float32 values in float32, with the same result, and then fuses it."""
    uses = Counter(arg for node in function.nodes() for arg in node.args)
    casts = {}
    for node in function.nodes():
        if node.op == "fptrunc" and node.type == "float":
            wide = node.args[0]
            operands = [narrow for arg in wide.args if (narrow := _as_float32(arg))]
            if wide.op in ("fadd", "fsub", "fmul") and uses[wide] == 1 and len(operands) == 2:
                casts[node] = wide.origin
                node.become(wide.op, *operands)
    return casts


def _as_float32(node: Node) -> Node | None:
    if node.op == "fpext" and node.args[0].type == "float":
        return node.args[0]
    value = float_value(node)
    if (
        value is None
        or not abs(value) <= float(np.finfo(np.float32).max)
        or float(np.float32(value)) != value
    ):
        return None
    return float32_literal(value)


def _is_negation(node: Node) -> bool:
    return node.op == "fneg" or (node.op == "fsub" and str(float_value(node.args[0])) == "-0.0")


def _product(node: Node) -> tuple[Node, bool] | None:
    """The multiplication that a value is, and whether it is negated."""
    is_negated = False
    while True:
        if _is_negation(node):
            node, is_negated = node.args[-1], not is_negated
        elif node.op != "fmul":
            return None
        elif ones := [at for at, arg in enumerate(node.args) if float_value(arg) == 1]:
            node = node.args[1 - ones[0]]
        else:
            return node, is_negated


def _may_fuse(value: Node) -> bool:
    """A function may end in a product, and so may a variable or a local array once loops are unrolled."""
    for node in reached([value], ("phi", "select", "fpext", "fptrunc")):
        if node.op in ("fmul", "fdiv", "call") or (_is_negation(node) and node.args[-1].op != "fadd"):
            return True
        if node.op == "load" and any(origin.op == "alloca" for origin in origins(node.args[0])):
            return True
    return False


def _fused_operand(node: Node, seen: Sighting, casts: Mapping[Node, Origin]) -> int | None:
    products = [_product(arg) for arg in node.args]
    visible = [at for at, product in enumerate(products) if product]
    if seen.other is None or not all(map(_may_fuse, node.args)):
        return visible[0] if len(visible) == 1 else None
    makers = [product[0] if product else arg for product, arg in zip(products, node.args, strict=True)]
    ends = [[place[-len(seen.other) :] for place in (m.origin, casts.get(m, ()))] for m in makers]
    fused = [at for at in visible if seen.other and seen.other in ends[1 - at] and seen.other not in ends[at]]
    return fused[0] if fused else None


def may_round_otherwise(function: Function) -> bool:
    return any(_is_open_sum(node) for node in function.nodes())


def _is_open_sum(node: Node) -> bool:
    return (node.op, node.type) in _ROUNDED and not _is_negation(node) and any(map(_may_fuse, node.args))
