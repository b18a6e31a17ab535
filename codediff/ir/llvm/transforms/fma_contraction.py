"""Pins FMA contraction: which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change. So this
runs before the edits, and every copy that they make of a sum inherits its rounding.
"""

from collections.abc import Sequence

from codediff.ir.llvm.analyses import float_identities
from codediff.ir.llvm.analyses.contraction_matching import NEITHER, BuiltSum, Matcher
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.graph import Block, Function, Node, Unpinned, float_value, literal
from codediff.ir.llvm.transforms.cleanup import eliminate_dead_code
from codediff.ir.llvm.transforms.float_simplification import simplify_floats
from codediff.model.errors import Refused

_UNFUSED = {"float": "llvm.nvvm.add.rn.f", "double": "llvm.nvvm.add.rn.d"}
_UNFUSED_FLUSHING = "llvm.nvvm.add.rn.ftz.f"
_FUSED = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}


def may_round_otherwise(function: Function) -> bool:
    matcher = Matcher(function, {})
    return any(matcher.may_fuse(arg) for node in function.nodes() if _is_sum(node) for arg in node.args)


@verified
def pin_contractions(function: Function, built_sums: Sequence[BuiltSum]) -> None:
    """`built_sums` are those of the kernel's own build. A sum whose product is hidden is marked `unpinned`."""
    marks = (node for node in function.nodes() if node.op == "bitcast" and node.type == node.args[0].type)
    function.substitute({node: node.args[0] for node in marks})
    matcher, choices = Matcher(function, simplify_floats(function)), dict[Node, int]()
    eliminate_dead_code(function)
    sums = {node: block for block in function.blocks for node in block.nodes if _is_sum(node)}
    copies = matcher.assign(list(sums), built_sums)
    for node, seen in copies.items():
        if not any(map(matcher.may_fuse, node.args)):
            continue
        if (at := _choice(matcher, node, seen)) is not None:
            if at == NEITHER or at in _products(node):
                choices[node] = at
            else:
                node.unpinned = Unpinned(at)
        elif any(map(_is_zero, node.args)):
            continue
        elif seen:
            raise _refusal(node, "is not rounded in one known way by the kernel's own build")
        else:
            node.unpinned = Unpinned(None)
    for node, at in choices.items():
        if at == NEITHER:
            first, second = node.args
            second = _negated(sums[node], node, second) if node.op == "fsub" else second
            name = _UNFUSED_FLUSHING if copies[node][0].flushes else _UNFUSED[node.type]
            node.become("add_rn", first, second, name=name)
        else:
            _fuse(sums[node], node, at)
    eliminate_dead_code(function)


@verified
def pin_exposed(function: Function) -> list[Node]:
    """Pins the sums whose product the edits have brought to light. Returns those that a build must be checked for."""
    sums = {node: block for block in function.blocks for node in block.nodes if node.unpinned}
    if sums:
        simplify_floats(function)
    for node, block in sums.items():
        at = node.unpinned.operand if node.unpinned and node in block.nodes and _is_sum(node) else NEITHER
        if at is not None and at in _products(node):
            _fuse(block, node, at)
        if at == NEITHER or not _is_sum(node) or (at is None and not _products(node)):
            node.unpinned = None
    eliminate_dead_code(function)
    return [node for node in function.nodes() if node.unpinned]


def check_contractions(function: Function, left: Sequence[Node], built_sums: Sequence[BuiltSum]) -> None:
    """Refuses a build of the function that does not round the unpinned sums as the original does."""
    matcher = Matcher(function, {})
    own, fitting = (find(left, built_sums) for find in (matcher.by_origin, matcher.assign))
    for node in left:
        at = node.unpinned.operand if node.unpinned else None
        if own[node] if at is None else fitting[node] and _choice(matcher, node, fitting[node]) != at:
            raise _refusal(node, "may be rounded in another way with these edits")


def _choice(matcher: Matcher, node: Node, seen: Sequence[BuiltSum]) -> int | None:
    """The operand that every copy is fused with, or NEITHER. A loop's unrolled copies need not agree."""
    found = {at for built in seen for at in matcher.fused_operands(node, built)}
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
    node.become("fma", *operands, name=_FUSED[node.type])


def _negated(block: Block, user: Node, value: Node) -> Node:
    negation = user.derive("fsub", user.type, literal(user.type, "-0.0"), value)
    block.nodes.insert(block.nodes.index(user), negation)
    return negation


def _products(node: Node) -> list[int]:
    """Which of a sum's operands are products."""
    return [at for at, arg in enumerate(node.args) if float_identities.unsigned(arg)[0].op == "fmul"]


def _is_sum(node: Node) -> bool:
    return node.op in ("fadd", "fsub") and node.type in _UNFUSED and not float_identities.is_negation(node)


def _is_zero(node: Node) -> bool:
    """As in a real number times a complex one. The sum is then rounded once, fused or not."""
    return any(float_value(part) == 0 for part in (node.args if node.op == "fmul" else [node]))
