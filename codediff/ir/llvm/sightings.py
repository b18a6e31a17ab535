"""Finds a function's sums among those of a build, to tell which product each was fused with.

Line information says which instruction a build's sum came from, but LLVM drops it from what it moves or rewrites,
and such a sum then seems to be from the instruction before. So the operands must fit too, and may decide alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from codediff.ir.llvm import floats
from codediff.ir.llvm.graph import Function, Node, Origin, float_value
from codediff.ir.llvm.memory import Effects, origins

NEITHER = -1
_KINDS = {"fmul": "product", "fadd": "sum", "fsub": "sum"}


class Term(NamedTuple):
    """A value in a build, without its sign or its conversions."""

    kind: str  # "product" or "sum", with parts unless it lies too deep; "number", "param", "load" or "other"
    parts: tuple["Term", ...] = ()
    key: float | None = None  # the number, or the position of the parameter or of the array that is loaded
    origin: Origin = ()


class Sighting(NamedTuple):
    """One copy of a sum in a build."""

    type: str
    origin: Origin
    operands: tuple[Term, Term]
    fused: (
        int | None
    )  # the operand that is fused into it, or NEITHER; None if it is not known which of two is
    is_subtraction: bool = False


class Matcher:
    """`shrunk` is what `floats.simplify` returned."""

    def __init__(self, function: Function, shrunk: dict[Node, Node]) -> None:
        self._shrunk, self._lookalikes = shrunk, floats.lookalikes(function)
        self._written = Effects(function).written

    def assign(self, sums: Sequence[Node], sightings: Iterable[Sighting]) -> dict[Node, list[Sighting]]:
        by_origin = defaultdict[Origin, list[Sighting]](list)
        for sighting in sightings:
            by_origin[sighting.origin].append(sighting)
        found: dict[Node, list[Sighting]] = {}
        for node in sums:
            for places in self._places(node):
                # A function that NVVM did not inline is seen without its callers.
                ends = {place[n:] for place in places for n in range(len(place))}
                there = (sighting for end in ends for sighting in by_origin.get(end, ()))
                found[node] = found.get(node) or self.fitting(node, there)
        claimed = {sighting for own in found.values() for sighting in own}
        strays = [s for own in by_origin.values() for s in own if s not in claimed]
        return {
            node: own or [s for s in strays if self._orders(node, s, True)] for node, own in found.items()
        }

    def fitting(self, node: Node, sightings: Iterable[Sighting]) -> list[Sighting]:
        return [sighting for sighting in sightings if self._orders(node, sighting, False)]

    def fused_operand(self, node: Node, seen: Sighting) -> int | None:
        """None unless it is sure, and a product that can be seen."""
        if seen.fused in (NEITHER, None):
            return seen.fused
        makers = [floats.unsigned(arg)[0] for arg in node.args]
        orders = self._orders(node, seen, True) or self._orders(node, seen, False)
        for kind in (0, 1):  # by the products' own origins, then by those of their lookalikes
            places = [self._places(maker)[kind] for maker in makers]
            scores = {
                order: sum(_is_among(seen.operands[order ^ at].origin, places[at]) for at in (0, 1))
                for order in orders
            }
            orders = [order for order in orders if scores[order] == max(scores.values())]
        if orders[1:] and seen.is_subtraction and node.op == "fsub" and makers == node.args:
            orders = [0]
        at = orders[0] ^ int(seen.fused or 0)
        return at if len(orders) == 1 and makers[at].op == "fmul" else None

    def _places(self, node: Node) -> tuple[list[Origin], list[Origin]]:
        """Its own; and, since LLVM keeps one of several equal operations, those of its lookalikes."""
        own, alike = (
            [maker.origin for each in nodes for maker in (each, self._shrunk.get(each, each)) if maker.origin]
            for nodes in ([node], self._lookalikes.get(node, []))
        )
        return own, alike

    def _orders(self, node: Node, seen: Sighting, is_strict: bool) -> list[int]:
        """0 if the operands fit as they stand, 1 if they fit the other way round."""
        if node.type != seen.type:
            return []
        return [order for order in (0, 1) if self._both_fit(node.args, seen.operands, order, is_strict)]

    def _both_fit(self, nodes: Sequence[Node], terms: Sequence[Term], order: int, is_strict: bool) -> bool:
        return all(self._fits(node, terms[order ^ at], is_strict) for at, node in enumerate(nodes))

    def _fits(self, node: Node, term: Term, is_strict: bool) -> bool:
        """Less strictly, anything may have been moved into branches, or worked out to a number."""
        while floats.is_negation(node) or node.op in ("fpext", "fptrunc"):
            node = node.args[-1]
        if not is_strict and term.kind == "other":
            return True
        if (number := float_value(node)) is not None:
            return term.kind == "number" and math.isclose(abs(number), term.key or 0, rel_tol=1e-6)
        if node.op == "param":
            return (term.kind, term.key) == ("param", node.number)
        if node.op in _KINDS:
            if term.kind != _KINDS[node.op]:
                return not is_strict and term.kind == "number"
            if not term.parts:
                return True
            return any(self._both_fit(node.args, term.parts, order, is_strict) for order in (0, 1))
        arrays = [origin.number if origin.op == "param" else None for origin in self._sources(node)]
        if len(arrays) == 1 and arrays[0] is not None and arrays[0] not in self._written:
            return term.kind == "load" and term.key in (None, arrays[0])
        return True  # a variable, or a value that was stored or returned, may have become anything

    def _sources(self, node: Node) -> set[Node]:
        return origins(node.args[0]) if node.op == "load" else set()


def _is_among(origin: Origin, places: list[Origin]) -> bool:
    return bool(origin) and any(place[-len(origin) :] == origin for place in places)
