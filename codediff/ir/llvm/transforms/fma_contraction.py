"""Fixes which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change.
"""

from collections.abc import Sequence

from codediff.ir.llvm.analyses import float_identities
from codediff.ir.llvm.analyses.contraction_matching import NEITHER, Matcher, Sighting
from codediff.ir.llvm.core.graph import Block, Function, Node, float_value, literal
from codediff.ir.llvm.transforms.mem2reg import drop_unused
from codediff.model.errors import Refused

_UNFUSED = {"float": "llvm.nvvm.add.rn.f", "double": "llvm.nvvm.add.rn.d"}
_UNFUSED_FLUSHING = "llvm.nvvm.add.rn.ftz.f"
_FUSED = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}

# The sums that are left to the compiler: each with the operand that hides its product, or with None if the
# original has no such sum, as in code that never runs.
Unfixed = dict[Node, int | None]


def may_round_otherwise(function: Function) -> bool:
    matcher = Matcher(function, {})
    return any(matcher.may_fuse(arg) for node in function.nodes() if _is_sum(node) for arg in node.args)


def fix_fusion(function: Function, sightings: Sequence[Sighting]) -> Unfixed:
    marks = (node for node in function.nodes() if node.op == "bitcast" and node.type == node.args[0].type)
    function.substitute({node: node.args[0] for node in marks})
    matcher, choices = Matcher(function, float_identities.simplify(function)), dict[Node, int]()
    drop_unused(function)
    sums = {node: block for block in function.blocks for node in block.nodes if _is_sum(node)}
    left: Unfixed = {}
    copies = matcher.assign(list(sums), sightings)
    for node, seen in copies.items():
        if not any(map(matcher.may_fuse, node.args)):
            continue
        products = [at for at, arg in enumerate(node.args) if float_identities.unsigned(arg)[0].op == "fmul"]
        if (at := _choice(matcher, node, seen)) is not None:
            if at == NEITHER or at in products:
                choices[node] = at
            else:
                left[node] = at
        elif any(map(_is_zero, node.args)):
            continue
        elif seen:
            raise _refusal(node, "is not rounded in one known way by the kernel's own build")
        elif products:
            left[node] = None
    for node, at in choices.items():
        if at == NEITHER:
            first, second = node.args
            second = _negated(sums[node], node, second) if node.op == "fsub" else second
            name = _UNFUSED_FLUSHING if copies[node][0].flushes else _UNFUSED[node.type]
            node.become("call", first, second, name=name)
        else:
            _fuse(sums[node], node, at)
    return left


def check_fusion(function: Function, left: Unfixed, sightings: Sequence[Sighting]) -> None:
    """That a build of the function does with the sums that `fix_fusion` left what the original does."""
    matcher = Matcher(function, {})
    own, fitting = (find(list(left), sightings) for find in (matcher.by_origin, matcher.assign))
    for node, at in left.items():
        if own[node] if at is None else fitting[node] and _choice(matcher, node, fitting[node]) != at:
            raise _refusal(node, "may be rounded in another way with these edits")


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
    product, is_negated = float_identities.unsigned(node.args[at])
    operands, subtracts = [*product.args, node.args[1 - at]], node.op == "fsub"
    for place, negates in ((0, is_negated != (subtracts and at == 1)), (2, subtracts and at == 0)):
        if negates:
            operands[place] = _negated(block, node, operands[place])
    node.become("call", *operands, name=_FUSED[node.type])


def _negated(block: Block, user: Node, value: Node) -> Node:
    negation = user.derive("fsub", user.type, literal(user.type, "-0.0"), value)
    block.nodes.insert(block.nodes.index(user), negation)
    return negation


def _is_sum(node: Node) -> bool:
    return node.op in ("fadd", "fsub") and node.type in _UNFUSED and not float_identities.is_negation(node)


def _is_zero(node: Node) -> bool:
    """As in a real number times a complex one. The sum is then rounded once, fused or not."""
    return any(float_value(part) == 0 for part in (node.args if node.op == "fmul" else [node]))
