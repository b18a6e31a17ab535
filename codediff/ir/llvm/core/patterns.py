"""The one way to match and replace instructions.

A pattern is one of these:
- a tuple of an operation, or a comparison's predicate, and a pattern for each operand: `("slt", "x", 0)`.
  A commutative operation matches with its operands either way round;
- a name, which matches any value, and the same one wherever it stands again;
- an integer or a float, which matches that constant.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from codediff.ir.llvm.core.graph import COMMUTATIVE, Node, const, float_value

Pattern = tuple[Any, ...] | str | int | float
Bindings = dict[str, Node]


class Rule(NamedTuple):
    """What matches `pattern` equals `result`: a name in it, an integer, or a function of the node and those names.

    A function may return None, and the rule then does not apply.
    """

    pattern: tuple[Any, ...]
    result: str | int | Callable[..., Node | None]


class Rules:
    def __init__(self, *rules: Rule) -> None:
        self._by_operation: dict[str, list[Rule]] = {}
        for rule in rules:
            self._by_operation.setdefault(rule.pattern[0], []).append(rule)

    def rewritten(self, node: Node, args: Sequence[Node] | None = None) -> Node | None:
        """What the first rule that applies makes of the node; as if it had these operands, if any are given."""
        for pattern, result in self._by_operation.get(node.predicate or node.op, ()):
            if (bound := _operands(pattern, args or node.args, {})) is None:
                continue
            if isinstance(result, str):
                return bound[result]
            if new := const(node.type, result) if isinstance(result, int) else result(node, **bound):
                return new
        return None


def match(node: Node, pattern: Pattern, **bound: Node) -> Bindings | None:
    """The value of each name in the pattern, some of which may be given; None if the node does not match."""
    return _match(node, pattern, bound)


def _match(node: Node, pattern: Pattern, bound: Bindings) -> Bindings | None:
    if isinstance(pattern, str):
        return {**bound, pattern: node} if bound.get(pattern, node) is node else None
    if isinstance(pattern, tuple):
        return _operands(pattern, node.args, bound) if (node.predicate or node.op) == pattern[0] else None
    if isinstance(pattern, int):
        return bound if node.equals(pattern) else None
    return bound if repr(float_value(node)) == repr(pattern) else None  # which tells the two zeros apart


def _operands(pattern: tuple[Any, ...], args: Sequence[Node], bound: Bindings) -> Bindings | None:
    for order in (args, args[::-1]) if pattern[0] in COMMUTATIVE else (args,):
        found, at = bound, len(order)
        while at and (more := _match(order[at - 1], pattern[at], found)) is not None:  # constants stand last
            found, at = more, at - 1
        if not at:
            return found
    return None
