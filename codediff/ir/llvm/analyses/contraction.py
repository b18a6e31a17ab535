"""Which operations the compilers may fuse with an operand, and so round in another way, and what a build did with them.

A sum may be fused with a product. Under fastmath a quotient may be fused with an exponential: ptxas makes
`x * exp(-y)` of `x / exp(y)`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from codediff.ir.llvm.analyses import float_identities
from codediff.ir.llvm.analyses.memory import Effects, origins
from codediff.ir.llvm.core.graph import Function, Node, Origin

NEITHER = -1
FAST_DIVISION = "__nv_fast_fdividef"
_TRANSPARENT = ("phi", "select", "fpext", "fptrunc", "bitcast", "fneg", "insertvalue", "extractvalue")
_EXPONENTIALS = ("__nv_fast_expf", "__nv_fast_exp10f", "__nv_fast_powf", "__nv_exp2f", "__nv_expf")


class Rounding(NamedTuple):
    """What a build did with one copy of an operation."""

    fused: int | None  # the operand that is fused into it, or NEITHER; None if that could not be read
    flushes: bool = False  # subnormals to zero. Under fastmath, that depends on link-time optimisation


class Contractions(NamedTuple):
    """What a build did with the operations that it was asked about."""

    copies: Mapping[Origin, Sequence[Rounding]]  # in the order of the code; an unrolled loop has several
    is_complete: bool  # every fused operation of the build is accounted for

    def of(self, function: Function, nodes: Sequence[Node]) -> dict[Node, list[Rounding]]:
        """The copies of each node. One that the build lacks was dead, or was worked out step by step."""
        by_instruction, alike = defaultdict[int, list[Rounding]](list), float_identities.lookalikes(function)
        for origin, copies in self.copies.items():
            by_instruction[origin[-1]] += copies
        places = {node: self._places_of((node, *alike[node])) for node in nodes}
        strays = (self.copies[origin] for origin in set(self.copies).difference(*places.values()))
        is_complete = self.is_complete and all(copy.fused == NEITHER for copies in strays for copy in copies)
        found = {}
        for node, own in places.items():
            others = set(by_instruction[node.origin[-1]]) if node.origin else {Rounding(None)}
            copies = (
                [copy for place in own for copy in self.copies[place]] or [*others] or [Rounding(NEITHER)]
            )
            # A fused copy that nothing accounts for may be this node's, unless marks were found for all of its own.
            is_marked = bool(others) and len(set(copies)) == 1 and not node.bits
            is_read = (bool(own) or len(others) <= 1) and (is_complete or is_marked)
            found[node] = copies if is_read else [Rounding(None)]
        return found

    def _places_of(self, equal: Sequence[Node]) -> list[Origin]:
        """LLVM keeps one of several equal operations, and may lose the calls that lead to one."""
        for node in equal:
            ends = (node.origin[n:] for n in range(len(node.origin)))
            if places := [end for end in ends if end in self.copies]:
                return places
        return []


def is_quotient(node: Node) -> bool:
    return node.type == "float" and (node.op == "fdiv" or node.name == FAST_DIVISION)


def fusable(function: Function, is_fastmath: bool) -> list[Node]:
    """The sums and quotients whose rounding may depend on where their operands end up."""
    written = Effects(function).written

    def may_be_forwarded(node: Node) -> bool:
        arrays = origins(node.args[0]) if node.op == "load" else ()
        return any(array.op != "param" or array.position in written for array in arrays)

    # A quotient or a function may end in a product, and a load of what was stored may turn out to be anything.
    products = _spread(function, lambda node: node.op in ("fmul", "fdiv", "call") or may_be_forwarded(node))
    exponentials = _spread(function, lambda node: node.name in _EXPONENTIALS or may_be_forwarded(node))
    return [
        node
        for node in function.nodes()
        if (float_identities.is_sum(node) and not products.isdisjoint(node.args))
        or (is_fastmath and is_quotient(node) and node.args[1] in exponentials)
    ]


def _spread(function: Function, is_source: Callable[[Node], bool]) -> set[Node]:
    """Those values, and all that may turn out to be one of them but for its sign."""
    users, waiting = function.use_lists(), list(filter(is_source, function.nodes()))
    found = set(waiting)
    while waiting:
        for user in users[waiting.pop()]:
            if user not in found and (user.op in _TRANSPARENT or float_identities.is_negation(user)):
                found.add(user)
                waiting.append(user)
    return found
