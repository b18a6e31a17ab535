"""Finds a function's sums among those of a build, to tell which product each was fused with.

Line information says which instruction a build's sum came from, but LLVM drops it from what it moves or rewrites,
and such a sum then seems to be from the instruction before. So the operands must fit too, and may decide alone.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from codediff.ir.llvm.analyses import float_identities
from codediff.ir.llvm.analyses.memory import Effects, origins
from codediff.ir.llvm.core.graph import Function, Node, Origin, float_value, reached

NEITHER = -1
_DEPTH = 4  # of the operations that an operand is known by
_KINDS = {"fmul": "product", "fadd": "sum", "fsub": "sum"}


class Term(NamedTuple):
    """A value in a build, without its sign or its conversions."""

    kind: str  # "product" or "sum", with parts unless it lies too deep; "number", "param", "load" or "other"
    parts: tuple["Term", ...] = ()
    key: float | None = None  # the number, or the position of the parameter or of the array that is loaded
    origin: Origin = ()


class BuiltSum(NamedTuple):
    """One copy of a sum in a build."""

    type: str
    origin: Origin
    operands: tuple[Term, Term]
    fused: int | None  # the operand that is fused into it, or NEITHER; None if either may be
    is_subtraction: bool = False
    flushes: bool = False  # subnormals to zero. Under fastmath, that depends on link-time optimisation


class Matcher:
    """`shrunk` is what `simplify_floats` returned."""

    def __init__(self, function: Function, shrunk: dict[Node, Node]) -> None:
        self._shrunk, self._lookalikes = shrunk, float_identities.lookalikes(function)
        self._written = Effects(function).written

    def assign(self, sums: Sequence[Node], built_sums: Sequence[BuiltSum]) -> dict[Node, list[BuiltSum]]:
        found = self.by_origin(sums, built_sums)
        claimed = {built for own in found.values() for built in own}
        strays = [built for built in built_sums if built not in claimed]
        for node in (node for node in sums if not found[node]):
            fitting = [built for built in strays if self._orders(node, built, True)]
            # With no product in sight, almost anything fits, and a sum of no products fits best.
            plain = [s for s in fitting if not any(term.kind == "product" for term in s.operands)]
            found[node] = plain or fitting
        return found

    def by_origin(self, sums: Sequence[Node], built_sums: Sequence[BuiltSum]) -> dict[Node, list[BuiltSum]]:
        by_origin = defaultdict[Origin, list[BuiltSum]](list)
        for built in built_sums:
            by_origin[built.origin].append(built)
        found: dict[Node, list[BuiltSum]] = {}
        for node in sums:
            for places in self._places(node):
                # A function that NVVM did not inline is seen without its callers.
                ends = {place[n:] for place in places for n in range(len(place))}
                there = (built for end in ends for built in by_origin.get(end, ()))
                found[node] = found.get(node) or [s for s in there if self._orders(node, s, False)]
        return found

    def fused_operands(self, node: Node, seen: BuiltSum) -> list[int]:
        """Just one, or NEITHER, if it is sure."""
        if seen.fused is None or seen.fused == NEITHER:
            return [0, 1] if seen.fused is None else [NEITHER]
        makers = [float_identities.unsigned(arg)[0] for arg in node.args]
        orders = self._orders(node, seen, True) or self._orders(node, seen, False)
        places = [self._places(maker) for maker in makers]
        own, alike = ([set(each[kind]) for each in places] for kind in (0, 1))
        near = [{p for part in _near(maker, _DEPTH) for p in self._places(part)[1]} for maker in makers]
        tops = [{term.origin} for term in seen.operands]
        # The products' own origins decide; else those of their lookalikes; else those of what they are made of.
        for ours, theirs in ((own, tops), (alike, tops), (near, list(map(_origins, seen.operands)))):
            scores = {
                order: sum(_is_among(origin, ours[at]) for at in (0, 1) for origin in theirs[order ^ at])
                for order in orders
            }
            orders = [order for order in orders if scores[order] == max(scores.values())]
        loads = [
            (at, origin.position)
            for at, n in enumerate(makers)
            for origin in _arrays(n)
            if origin.op == "param"
        ]
        found = [(term.kind, term.key) for term in seen.operands]
        kept = [order for order in orders if any(found[order ^ at] == ("load", key) for at, key in loads)]
        orders = kept or orders  # a load that is still one is no product
        if orders[1:] and seen.is_subtraction and node.op == "fsub" and makers == node.args:
            orders = [0]
        return [order ^ seen.fused for order in orders]

    def may_fuse(self, value: Node) -> bool:
        """A function may end in a product, and a variable or a load of what was stored may turn out to be one."""
        return any(
            node.op in ("fmul", "fdiv", "call")
            or float_identities.is_negation(node)
            or (node.op == "load" and self._constant_array(node) is None)
            for node in reached(
                [float_identities.unsigned(value)[0]], ("phi", "select", "fpext", "fptrunc", "bitcast")
            )
        )

    def _places(self, node: Node) -> tuple[list[Origin], list[Origin]]:
        """Its own; and, since LLVM keeps one of several equal operations, those of its lookalikes."""
        own, alike = (
            [maker.origin for each in nodes for maker in (each, self._shrunk.get(each, each)) if maker.origin]
            for nodes in ([node], self._lookalikes.get(node, []))
        )
        return own, alike

    def _orders(self, node: Node, seen: BuiltSum, is_strict: bool) -> list[int]:
        """0 if the operands fit as they stand, 1 if they fit the other way round."""
        if node.type != seen.type:
            return []
        return [order for order in (0, 1) if self._both_fit(node.args, seen.operands, order, is_strict)]

    def _both_fit(self, nodes: Sequence[Node], terms: Sequence[Term], order: int, is_strict: bool) -> bool:
        return all(self._fits(node, terms[order ^ at], is_strict) for at, node in enumerate(nodes))

    def _fits(self, node: Node, term: Term, is_strict: bool) -> bool:
        """Less strictly, anything may have been moved into branches, or worked out to a number."""
        while float_identities.is_negation(node) or node.op in ("fpext", "fptrunc"):
            node = node.args[-1]
        if not is_strict and term.kind == "other":
            return True
        if (number := float_value(node)) is not None:
            return term.kind == "number" and math.isclose(abs(number), term.key or 0, rel_tol=1e-6)
        if node.op == "param":
            return (term.kind, term.key) == ("param", node.position)
        if node.op == "fadd" and term.kind == "product" and Term("number", key=2) in term.parts:
            first, second = (self._lookalikes.get(arg, arg) for arg in node.args)
            return first is second
        if node.op in _KINDS:
            if term.kind != _KINDS[node.op]:
                return not is_strict and term.kind == "number"
            if not term.parts:
                return True
            return any(self._both_fit(node.args, term.parts, order, is_strict) for order in (0, 1))
        if (array := self._constant_array(node)) is not None:
            return term.kind == "load" and term.key in (None, array)
        return True  # a variable, or a value that was stored or returned, may have become anything

    def _constant_array(self, node: Node) -> int | None:
        """The parameter, for a load from one array that is never written."""
        first, *others = _arrays(node) or [node]
        is_constant = first is not node and first.op == "param" and first.position not in self._written
        return first.position if is_constant and not others else None


def _arrays(node: Node) -> set[Node]:
    return origins(node.args[0]) if node.op == "load" else set()


def _near(node: Node, depth: int) -> set[Node]:
    parts = (_near(arg, depth - 1) for arg in node.args if depth and arg.type in ("float", "double"))
    return {node}.union(*parts)


def _origins(term: Term) -> set[Origin]:
    return {term.origin}.union(*map(_origins, term.parts))


def _is_among(origin: Origin, places: set[Origin]) -> bool:
    return bool(origin) and any(place[-len(origin) :] == origin for place in places)
