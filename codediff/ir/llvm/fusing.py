"""Fixes which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change.
"""

from collections.abc import Mapping
from typing import NamedTuple

from codediff.ir.llvm import floats
from codediff.ir.llvm.graph import Block, Function, Node, Origin, float_value, literal, reached
from codediff.ir.llvm.memory import origins

_UNFUSED = {
    ("fadd", "float"): "__nv_fadd_rn",
    ("fsub", "float"): "__nv_fsub_rn",
    ("fadd", "double"): "__nv_dadd_rn",
    ("fsub", "double"): "__nv_dsub_rn",
}
_FUSED = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}
_NEITHER = -1


class Sighting(NamedTuple):
    """What one copy of a sum became."""

    type: str
    is_fused: bool
    # Where both operands of a fused sum are products: where the other one is from, if that is known...
    other: Origin | None = None
    at: int | None = None  # ...and, in a subtraction, which operand is the fused one


Sightings = Mapping[Origin, frozenset[Sighting]]


def may_round_otherwise(function: Function) -> bool:
    return any(_is_open_sum(node) for node in function.nodes())


def fix_fusion(function: Function, sightings: Sightings) -> dict[Node, frozenset[Sighting]]:
    """Returns the sums that it has to leave to the compiler, with what they became in the original."""
    reader, loose, plans = _Reader(function, sightings), {}, []
    for block in function.blocks:
        for node in filter(_is_open_sum, block.nodes):
            seen = reader.seen(node)
            choices = {reader.fused_operand(node, sighting) for sighting in seen}
            if len(choices) == 1 and (at := choices.pop()) is not None:
                plans.append((block, node, at))
            elif seen and not any(map(_is_times_zero, node.args)):
                loose[node] = seen
    for block, node, at in plans:
        if at == _NEITHER:
            node.become("call", *node.args, name=_UNFUSED[node.op, node.type])
        else:
            _fuse(block, node, at)
    return loose


class _Reader:
    def __init__(self, function: Function, sightings: Sightings) -> None:
        marks = (node for node in function.nodes() if node.op == "bitcast" and node.type == node.args[0].type)
        function.substitute({node: node.args[0] for node in marks})
        self._sightings, self._shrunk = sightings, floats.simplify(function)
        self._lookalikes = floats.lookalikes(function)

    def _places(self, node: Node) -> tuple[list[Origin], list[Origin]]:
        """Its own; and, since LLVM keeps one of several equal operations, those of its lookalikes."""
        own, alike = (
            [maker.origin for each in nodes for maker in (each, self._shrunk.get(each, each)) if maker.origin]
            for nodes in ([node], self._lookalikes.get(node, []))
        )
        return own, alike

    def seen(self, node: Node) -> frozenset[Sighting]:
        for places in self._places(node):
            # A function that NVVM did not inline is seen without its callers.
            ends = (place[n:] for place in places for n in range(len(place)))
            if found := {s for end in ends for s in self._sightings.get(end, ()) if s.type == node.type}:
                return frozenset(found)
        return frozenset()

    def fused_operand(self, node: Node, seen: Sighting) -> int | None:
        if not seen.is_fused:
            return _NEITHER
        makers = [_unsigned(arg)[0] for arg in node.args]
        visible = [at for at, maker in enumerate(makers) if maker.op == "fmul"]
        if seen.other is None or not all(map(_may_fuse, node.args)):
            return visible[0] if len(visible) == 1 else None
        for places in zip(*map(self._places, makers), strict=True) if seen.other else ():
            is_other = [any(place[-len(seen.other) :] == seen.other for place in own) for own in places]
            if fused := [at for at in visible if is_other[1 - at] and not is_other[at]]:
                return fused[0]
        if (
            len(visible) == 1
            and seen.other
            and not any(
                place[-len(seen.other) :] == seen.other for place in self._places(makers[visible[0]])[1]
            )
        ):
            return visible[0]
        return seen.at if node.op == "fsub" and makers == node.args and seen.at in visible else None


def _fuse(block: Block, node: Node, at: int) -> None:
    product, is_negated = _unsigned(node.args[at])
    operands, subtracts = [*product.args, node.args[1 - at]], node.op == "fsub"
    for place, negates in ((0, is_negated != (subtracts and at == 1)), (2, subtracts and at == 0)):
        if negates:
            operands[place] = node.derive("fsub", node.type, literal(node.type, "-0.0"), operands[place])
            block.nodes.insert(block.nodes.index(node), operands[place])
    node.become("call", *operands, name=_FUSED[node.type])


def _unsigned(node: Node) -> tuple[Node, bool]:
    """The value under any negations, and whether their number is odd."""
    is_negated = False
    while floats.is_negation(node):
        node, is_negated = node.args[-1], not is_negated
    return node, is_negated


def _is_open_sum(node: Node) -> bool:
    return (
        (node.op, node.type) in _UNFUSED and not floats.is_negation(node) and any(map(_may_fuse, node.args))
    )


def _is_times_zero(node: Node) -> bool:
    """As in a real number times a complex one. The sum is then rounded once, fused or not."""
    return node.op == "fmul" and any(float_value(arg) == 0 for arg in node.args)


def _may_fuse(value: Node) -> bool:
    """A function may end in a product, and so may a variable or a local array once loops are unrolled."""
    for node in reached([_unsigned(value)[0]], ("phi", "select", "fpext", "fptrunc", "bitcast")):
        if node.op in ("fmul", "fdiv", "call") or floats.is_negation(node):
            return True
        if node.op == "load" and any(origin.op == "alloca" for origin in origins(node.args[0])):
            return True
    return False
