"""Constant folding, value numbering and the merging of blocks. None touches floating-point arithmetic."""

import operator
from collections.abc import Callable, Hashable, Sequence

from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.graph import (
    COMMUTATIVE,
    FLOAT_OPS,
    INTEGER_CASTS,
    INTEGER_OPS,
    Block,
    Function,
    Node,
    const,
    resolved,
)
from codediff.ir.llvm.core.patterns import Rule, Rules
from codediff.ir.llvm.transforms.cleanup import drop_trivial_phis, eliminate_dead_code, sort_blocks
from codediff.support import budget

_IDENTITIES = Rules(
    *(Rule((op, "x", 0), "x") for op in ("add", "sub", "or", "xor", "shl", "ashr", "lshr")),  # x + 0 = x
    *(Rule((op, "x", 1), "x") for op in ("mul", "sdiv", "udiv")),  # x * 1 = x
    *(Rule((op, "x", 0), 0) for op in ("mul", "and")),  # x * 0 = 0
    Rule(("and", "x", -1), "x"),
    Rule(("or", "x", -1), -1),
    Rule(("select", -1, "x", "y"), "x"),
    Rule(("select", 0, "x", "y"), "y"),
    Rule(("select", "condition", "x", "x"), "x"),
    # A value that comes back to its own type is itself.
    *(
        Rule(pattern, lambda node, x: x if x.type == node.type else None)
        for pattern in (
            ("offset", "x", 0),
            ("trunc", ("sext", "x")),
            ("trunc", ("zext", "x")),
            ("ne", ("zext", "x"), 0),
            ("eq", ("zext", "x"), 1),
        )
    ),
)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
}


@verified
def simplify(function: Function) -> None:
    size = None
    while size != (size := (len(function.blocks), sum(len(node.args) + 1 for node in function.nodes()))):
        budget.spend(size[1] // 3)
        _fold(function)
        sort_blocks(function)
        drop_trivial_phis(function)
        _join_blocks(function)
        eliminate_dead_code(function)


def simplified(node: Node, args: Sequence[Node]) -> Node | None:
    """An existing value or a constant that the node equals, were these its operands."""
    if args and args[0].op == args[-1].op == "const":
        if node.op in INTEGER_CASTS:
            return const(node.type, _unsigned(args[0]) if node.op == "zext" else args[0].value)
        if node.op == "icmp" or node.op in INTEGER_OPS:
            number = _computed(node, *args)
            return None if number is None else const(node.type, number)
    return _IDENTITIES.rewritten(node, args)


def _unsigned(node: Node) -> int:
    return node.value % (1 << node.bits)


def _computed(node: Node, left: Node, right: Node) -> int | None:
    a, b = left.value, right.value
    if node.op == "icmp":
        a, b = (_unsigned(left), _unsigned(right)) if node.predicate[0] == "u" else (a, b)
        return int(getattr(operator, node.predicate[-2:])(a, b))
    if node.op in _OPERATORS:
        return _OPERATORS[node.op](a, b)
    if node.op in ("shl", "ashr", "lshr"):
        if not 0 <= b < left.bits:
            return None
        return a << b if node.op == "shl" else (a if node.op == "ashr" else _unsigned(left)) >> b
    return (a // b if node.op.endswith("div") else a % b) if a >= 0 and b > 0 else None


def _fold(function: Function) -> None:
    flow, values = sort_blocks(function), dict[Node, Node]()
    seen: dict[Hashable, list[tuple[Node, Block]]] = {}
    branches = []
    for block in flow.order:
        known = {resolved(node, values): const("i1", truth) for node, truth in flow.conditions(block)}
        for node in (node for node in block.nodes if node.op != "phi"):
            args = [resolved(arg, values) for arg in node.args]
            node.args = [known.get(arg, arg) for arg in args]
            if node.op in COMMUTATIVE and node.args[0].op == "const":
                node.args.reverse()
            if (simpler := simplified(node, node.args)) is not None:
                values[node] = simpler
            elif node.is_pure and (node.bits or node.is_pointer) and node.op not in FLOAT_OPS:
                key = node.op, node.type, node.name, node.predicate, node.scale, node.position, *node.args
                equal = next((old for old, home in seen.get(key, ()) if flow.dominates(home, block)), None)
                if equal is None:
                    seen.setdefault(key, []).append((node, block))
                else:
                    values[node] = equal
                    equal.flags = tuple(flag for flag in equal.flags if flag in node.flags)
        if block.condition and (block.condition.op == "const" or _is_idle(block, flow)):
            branches.append(block)
    for block in branches:
        untaken = block.successors.pop(0 if block.terminator.args.pop().equals(0) else 1)
        untaken.remove_predecessor(block)
    function.substitute(values)


def _is_idle(block: Block, flow: ControlFlow) -> bool:
    """Whether both ways do nothing and meet again, as after Numba's test for a division by zero."""
    first, second = block.successors
    if any(len(way.nodes) > 1 or len(flow.predecessors[way]) > 1 for way in (first, second)):
        return False
    if len(first.successors) != 1 or first.successors != second.successors:
        return False
    phis = first.successors[0].phis
    return all(phi.incoming(first) is phi.incoming(second) for phi in phis)


def _join_blocks(function: Function) -> None:
    predecessors, joined = sort_blocks(function).predecessors, set()
    for block in (block for block in function.blocks if block not in joined):
        while len(block.successors) == 1 and len(predecessors[after := block.successors[0]]) == 1:
            block.nodes[-1:] = after.nodes
            joined.add(after)
            for target in block.successors:
                target.replace_predecessor(after, block)
    function.blocks = [block for block in function.blocks if block not in joined]
