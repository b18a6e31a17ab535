"""Fixes which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change.
"""

from collections.abc import Mapping, Sequence

from codediff.ir.llvm import floats
from codediff.ir.llvm.graph import Block, Function, Node, float_value, literal
from codediff.ir.llvm.sightings import NEITHER, Matcher, Sighting
from codediff.ir.llvm.variables import drop_unused
from codediff.model.errors import Refused

_UNFUSED = {
    ("fadd", "float"): "__nv_fadd_rn",
    ("fsub", "float"): "__nv_fsub_rn",
    ("fadd", "double"): "__nv_dadd_rn",
    ("fsub", "double"): "__nv_dsub_rn",
}
_FUSED = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}


def may_round_otherwise(function: Function) -> bool:
    matcher = Matcher(function, {})
    return any(matcher.may_fuse(arg) for node in function.nodes() if _is_sum(node) for arg in node.args)


def fix_fusion(function: Function, sightings: Sequence[Sighting]) -> dict[Node, int]:
    """Returns the sums that it has to leave to the compiler, each with the operand that hides its product."""
    marks = (node for node in function.nodes() if node.op == "bitcast" and node.type == node.args[0].type)
    function.substitute({node: node.args[0] for node in marks})
    matcher, choices = Matcher(function, floats.simplify(function)), {}
    drop_unused(function)
    sums = {node: block for block in function.blocks for node in block.nodes if _is_sum(node)}
    for node, seen in matcher.assign(list(sums), sightings).items():
        if not seen or not any(map(matcher.may_fuse, node.args)):
            continue
        if (at := _choice(matcher, node, seen)) is not None:
            choices[node] = at
        elif not any(map(_is_zero, node.args)):
            raise _refusal(node, "is not rounded in one known way by the kernel's own build")
    hidden = {
        n: at for n, at in choices.items() if at != NEITHER and floats.unsigned(n.args[at])[0].op != "fmul"
    }
    for node, at in choices.items():
        if at == NEITHER:
            node.become("call", *node.args, name=_UNFUSED[node.op, node.type])
        elif node not in hidden:
            _fuse(sums[node], node, at)
    return hidden


def check_fusion(function: Function, hidden: Mapping[Node, int], sightings: Sequence[Sighting]) -> None:
    """That a build of the function fuses what `fix_fusion` had to leave."""
    matcher = Matcher(function, {})
    seen = matcher.assign(list(hidden), sightings)
    for node, at in hidden.items():
        if seen[node] and _choice(matcher, node, seen[node]) != at:
            raise _refusal(node, "would be rounded in another way with these edits")


def _choice(matcher: Matcher, node: Node, seen: Sequence[Sighting]) -> int | None:
    """The operand that every copy is fused with, or NEITHER. A loop's unrolled copies need not agree."""
    found = {at for sighting in seen for at in matcher.fused_operands(node, sighting)}
    possible = {at for at in found if at == NEITHER or matcher.may_fuse(node.args[at])}
    return possible.pop() if len(possible) == 1 else None


def _refusal(node: Node, fault: str) -> Refused:
    return Refused(
        f"The sum{f' at line {node.place[1]}' if node.place else ''} {fault}, so results might change in the last bit.",
        "Write it with cuda.fma, leave an edit before NVVM out, or add an inexact one such as fastmath.",
    )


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


def _is_zero(node: Node) -> bool:
    """As in a real number times a complex one. The sum is then rounded once, fused or not."""
    return any(float_value(part) == 0 for part in (node.args if node.op == "fmul" else [node]))
