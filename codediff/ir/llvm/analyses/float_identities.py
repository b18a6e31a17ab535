"""Which floating-point values LLVM takes for equal, or for each other's negation."""

from collections.abc import Hashable

from codediff.ir.llvm.core.graph import Function, Node
from codediff.ir.llvm.core.patterns import match


def lookalikes(function: Function) -> dict[Node, list[Node]]:
    """The operations that LLVM may take for one: they have the same operands, or loads from the same address."""
    groups: dict[Hashable, list[Node]] = {}
    found: dict[Node, list[Node]] = {}
    for node in function.nodes():
        if node.type in ("float", "double", "i16") and (node.is_pure or node.op == "load"):
            operands = [found[arg][0] if arg in found else arg for arg in node.args]
            key = (
                node.op,
                node.type,
                node.name,
                frozenset(operands) if node.op in ("fadd", "fmul") else tuple(operands),
            )
            found[node] = groups.setdefault(key, [])
            found[node].append(node)
    return found


def is_sum(node: Node) -> bool:
    return node.op in ("fadd", "fsub") and not is_negation(node)


def is_negation(node: Node) -> bool:
    return node.op == "fneg" or bool(match(node, ("fsub", -0.0, "x")))


def unsigned(node: Node) -> tuple[Node, bool]:
    """The value under any negations, and whether their number is odd."""
    is_negated = False
    while is_negation(node):
        node, is_negated = node.args[-1], not is_negated
    return node, is_negated
