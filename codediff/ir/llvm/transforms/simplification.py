"""Tidies a function, so that equal integers are one value. It never touches floating-point arithmetic."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence

from codediff.ir.llvm.analyses.flow import Flow
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Block, Function, Node, const, resolved
from codediff.ir.llvm.transforms.mem2reg import drop_trivial_phis, drop_unused

_COMMUTATIVE = ("add", "mul", "and", "or", "xor")
_NEUTRAL = {
    "add": 0,
    "sub": 0,
    "or": 0,
    "xor": 0,
    "shl": 0,
    "ashr": 0,
    "lshr": 0,
    "mul": 1,
    "sdiv": 1,
    "and": -1,
}
_ABSORBING = {"mul": 0, "and": 0, "or": -1}
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
}


def tidy(function: Function) -> None:
    size = None
    while size != (size := (len(function.blocks), sum(len(node.args) + 1 for node in function.nodes()))):
        _fold(function)
        Flow(function)
        drop_trivial_phis(function)
        _join_blocks(function)
        drop_unused(function)


def simplified(node: Node, args: Sequence[Node]) -> Node | None:
    """An existing value or a constant that the node equals, were these its operands."""
    op = node.op
    if op == "select":
        return args[1] if args[1] is args[2] or args[0].equals(-1) else args[2] if args[0].equals(0) else None
    if op == "offset":
        return args[0] if args[1].equals(0) and args[0].type == node.type else None
    if op in INTEGER_CASTS and args[0].op == "const":
        return const(node.type, _unsigned(args[0]) if op == "zext" else args[0].number)
    if op == "trunc" and args[0].op in ("sext", "zext") and args[0].args[0].type == node.type:
        return args[0].args[0]
    if op != "icmp" and op not in INTEGER_OPS:
        return None
    left, right = args
    if left.op == right.op == "const":
        number = _computed(node, left, right)
        return None if number is None else const(node.type, number)
    if op == "icmp":
        is_flag = left.op == "zext" and left.args[0].type == "i1"
        if is_flag and ((node.name == "ne" and right.equals(0)) or (node.name == "eq" and right.equals(1))):
            return left.args[0]
        return None
    if op in _COMMUTATIVE and left.op == "const":
        left, right = right, left
    if op in _NEUTRAL and right.equals(_NEUTRAL[op]):
        return left
    return right if op in _ABSORBING and right.equals(_ABSORBING[op]) else None


def _unsigned(node: Node) -> int:
    return node.number % (1 << node.bits)


def _computed(node: Node, left: Node, right: Node) -> int | None:
    a, b = left.number, right.number
    if node.op == "icmp":
        a, b = (_unsigned(left), _unsigned(right)) if node.name[0] == "u" else (a, b)
        return int(getattr(operator, node.name[-2:])(a, b))
    if node.op in _OPERATORS:
        return _OPERATORS[node.op](a, b)
    if node.op in ("shl", "ashr", "lshr"):
        if not 0 <= b < left.bits:
            return None
        return a << b if node.op == "shl" else (a if node.op == "ashr" else _unsigned(left)) >> b
    return (a // b if node.op.endswith("div") else a % b) if a >= 0 and b > 0 else None


def _fold(function: Function) -> None:
    flow, values = Flow(function), dict[Node, Node]()
    seen: dict[Hashable, list[tuple[Node, Block]]] = {}
    branches = []
    for block in flow.blocks:
        known = {resolved(node, values): const("i1", truth) for node, truth in flow.conditions(block)}
        for node in (node for node in block.nodes if node.op != "phi"):
            args = [resolved(arg, values) for arg in node.args]
            node.args = [known.get(arg, arg) for arg in args]
            if node.op in _COMMUTATIVE and node.args[0].op == "const":
                node.args.reverse()
            if (simpler := simplified(node, node.args)) is not None:
                values[node] = simpler
            elif node.is_pure and (node.bits or node.is_pointer):
                key = node.op, node.type, node.name, node.number, *node.args
                equal = next((old for old, home in seen.get(key, ()) if flow.dominates(home, block)), None)
                if equal is None:
                    seen.setdefault(key, []).append((node, block))
                else:
                    values[node] = equal
                    equal.flags = tuple(flag for flag in equal.flags if flag in node.flags)
        if block.end.args and (block.end.args[0].op == "const" or _is_idle(block, flow)):
            branches.append(block)
    for block in branches:
        untaken = block.end.blocks.pop(0 if block.end.args.pop().equals(0) else 1)
        untaken.drop_edge_from(block)
    function.substitute(values)


def _is_idle(block: Block, flow: Flow) -> bool:
    """Both ways do nothing and meet again, as after Numba's test for a division by zero."""
    first, second = block.end.blocks
    if any(len(way.nodes) > 1 or len(flow.sources[way]) > 1 for way in (first, second)):
        return False
    if len(first.end.blocks) != 1 or first.end.blocks != second.end.blocks:
        return False
    phis = first.end.blocks[0].phis
    return all(phi.args[phi.blocks.index(first)] is phi.args[phi.blocks.index(second)] for phi in phis)


def _join_blocks(function: Function) -> None:
    sources, joined = Flow(function).sources, set()
    for block in (block for block in function.blocks if block not in joined):
        while len(block.end.blocks) == 1 and len(sources[after := block.end.blocks[0]]) == 1:
            block.nodes[-1:] = after.nodes
            joined.add(after)
            for target in block.end.blocks:
                rename_source(target, {after: block})
    function.blocks = [block for block in function.blocks if block not in joined]


def rename_source(block: Block, names: Mapping[Block, Block]) -> None:
    for phi in block.phis:
        phi.blocks = [names.get(source, source) for source in phi.blocks]
