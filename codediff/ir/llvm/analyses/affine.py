"""Integers as sums of other values, each with a factor."""

from codediff.ir.llvm.core.graph import Node

Sum = dict[Node | None, int]  # None stands for 1


def plus(first: Sum, second: Sum, factor: int) -> Sum:
    total = dict(first)
    for node, own in second.items():
        total[node] = total.get(node, 0) + own * factor
    return {node: own for node, own in total.items() if own}
