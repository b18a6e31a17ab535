"""What the comparisons on the way to a place say about its integers."""

from typing import NamedTuple

from codediff.ir.llvm.analyses.control_flow import Condition
from codediff.ir.llvm.core.graph import Node

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


class Fact(NamedTuple):
    """`low + gap <= high`; or, with no gap, that the two differ."""

    low: Node
    gap: int | None
    high: Node
    if_unsigned: bool = False  # it holds, with 0 <= low, only where high is not negative


Facts = tuple[Fact, ...]


def unextended(node: Node) -> Node:
    return node.args[0] if node.op == "sext" and node.args[0].bits > 1 else node


def facts_of(conditions: tuple[Condition, ...]) -> Facts:
    found: list[Fact] = []
    for node, truth in conditions:
        if node.op != "icmp" or node.args[0].bits < 2:
            continue
        test = node.predicate[-2:] if truth else _NEGATED[node.predicate[-2:]]
        a, b = map(unextended, reversed(node.args) if test[0] == "g" else node.args)
        if test == "eq":
            found += Fact(a, 0, b), Fact(b, 0, a)
        else:
            found.append(Fact(a, None if test == "ne" else int(test[1] == "t"), b, node.predicate[0] == "u"))
    return tuple(found)
