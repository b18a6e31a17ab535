"""Fixes which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change.
"""

from collections.abc import Sequence

from codediff.ir.llvm import floats
from codediff.ir.llvm.graph import Block, Function, Node, float_value, literal, reached
from codediff.ir.llvm.memory import origins
from codediff.ir.llvm.sightings import NEITHER, Matcher, Sighting
from codediff.ir.llvm.variables import drop_unused

_UNFUSED = {
    ("fadd", "float"): "__nv_fadd_rn",
    ("fsub", "float"): "__nv_fsub_rn",
    ("fadd", "double"): "__nv_dadd_rn",
    ("fsub", "double"): "__nv_dsub_rn",
}
_FUSED = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}


def may_round_otherwise(function: Function) -> bool:
    return any(_is_open_sum(node) for node in function.nodes())


def fix_fusion(function: Function, sightings: Sequence[Sighting]) -> dict[Node, set[bool]]:
    """Returns the sums that it has to leave to the compiler, and whether their copies in the original are fused."""
    marks = (node for node in function.nodes() if node.op == "bitcast" and node.type == node.args[0].type)
    function.substitute({node: node.args[0] for node in marks})
    matcher, loose, plans = Matcher(function, floats.simplify(function)), {}, []
    drop_unused(function)
    sums = {node: block for block in function.blocks for node in block.nodes if _is_sum(node)}
    for node, seen in matcher.assign(list(sums), sightings).items():
        choices = (
            {matcher.fused_operand(node, sighting) for sighting in seen} if _is_open_sum(node) else set()
        )
        if len(choices) == 1 and None not in choices:
            plans.append((node, int(choices.pop() or 0)))
        elif choices and not any(map(_is_zero, node.args)):
            loose[node] = {sighting.fused != NEITHER for sighting in seen}
    for node, at in plans:
        if at == NEITHER:
            node.become("call", *node.args, name=_UNFUSED[node.op, node.type])
        else:
            _fuse(sums[node], node, at)
    return loose


def _fuse(block: Block, node: Node, at: int) -> None:
    product, is_negated = floats.unsigned(node.args[at])
    operands, subtracts = [*product.args, node.args[1 - at]], node.op == "fsub"
    for place, negates in ((0, is_negated != (subtracts and at == 1)), (2, subtracts and at == 0)):
        if negates:
            operands[place] = node.derive("fsub", node.type, literal(node.type, "-0.0"), operands[place])
            block.nodes.insert(block.nodes.index(node), operands[place])
    node.become("call", *operands, name=_FUSED[node.type])


def _is_sum(node: Node) -> bool:
    return (node.op, node.type) in _UNFUSED and not floats.is_negation(node)


def _is_open_sum(node: Node) -> bool:
    return _is_sum(node) and any(map(_may_fuse, node.args))


def _is_zero(node: Node) -> bool:
    """As in a real number times a complex one. The sum is then rounded once, fused or not."""
    return any(float_value(part) == 0 for part in (node.args if node.op == "fmul" else [node]))


def _may_fuse(value: Node) -> bool:
    """A function may end in a product, and so may a variable or a local array once loops are unrolled."""
    for node in reached([floats.unsigned(value)[0]], ("phi", "select", "fpext", "fptrunc", "bitcast")):
        if node.op in ("fmul", "fdiv", "call") or floats.is_negation(node):
            return True
        if node.op == "load" and any(origin.op == "alloca" for origin in origins(node.args[0])):
            return True
    return False
