"""Pins FMA contraction: which products are fused into which sums, so that an edited kernel rounds as the original does.

NVVM and ptxas fuse `a * b + c` or not by where the two operations end up, which any edit may change. So this
runs before the edits, and every copy that they make of a sum inherits its rounding. What cannot be written out
is left to the compilers and checked in each build, so that only the edits that change it are refused.
"""

from collections.abc import Callable, Collection, Sequence

from codediff.ir.llvm.analyses import float_identities
from codediff.ir.llvm.analyses.contraction import NEITHER, Contractions, Rounding, fusable, is_quotient
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.graph import Function, Node, literal
from codediff.ir.llvm.transforms.cleanup import eliminate_dead_code
from codediff.ir.llvm.transforms.float_simplification import simplify_floats
from codediff.model.errors import Refused

_UNFUSED = {"float": "llvm.nvvm.add.rn.f", "double": "llvm.nvvm.add.rn.d"}
_UNFUSED_FLUSHING = "llvm.nvvm.add.rn.ftz.f"
_FUSED = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}


@verified
def pin_contractions(
    function: Function, is_fastmath: bool, read_original: Callable[[Collection[Node]], Contractions]
) -> None:
    """`read_original` tells what the kernel's own build does with some operations."""
    marks = (node for node in function.nodes() if node.op == "bitcast" and node.type == node.args[0].type)
    function.substitute({node: node.args[0] for node in marks})
    simplify_floats(function)
    eliminate_dead_code(function)
    if not (nodes := fusable(function, is_fastmath)):
        return
    added: dict[Node, list[Node]] = {}
    for node, copies in read_original(nodes).of(function, nodes).items():
        if (operands := _fused_operands(copies)) is None:
            raise _refusal(node, "is rounded by the kernel's own build in a way that codediff cannot read")
        if operands == (NEITHER,):
            added[node] = _keep_apart(node, copies[0].flushes)
        else:
            node.unpinned = operands
    _insert(function, added)
    _fuse_products(function)


@verified
def pin_exposed(function: Function) -> list[Node]:
    """Pins the sums whose product the edits have brought to light. Returns what a build must be checked for."""
    if any(node.unpinned for node in function.nodes()):
        simplify_floats(function)
        _fuse_products(function)
    return [node for node in function.nodes() if node.unpinned]


def check_contractions(function: Function, unpinned: Sequence[Node], built: Contractions) -> None:
    """Refuses a build of the function that does not round the unpinned operations as the original does."""
    for node, copies in built.of(function, unpinned).items():
        if _fused_operands(copies) != node.unpinned:
            raise _refusal(node, "may be rounded in another way with these edits")


def _fused_operands(copies: Sequence[Rounding]) -> tuple[int, ...] | None:
    """One for all the copies if they agree, else one for each."""
    operands = tuple(copy.fused for copy in copies if copy.fused is not None)
    return None if len(operands) < len(copies) else operands[:1] if len(set(operands)) == 1 else operands


def _refusal(node: Node, fault: str) -> Refused:
    kind, line = "quotient" if is_quotient(node) else "sum", f" at line {node.place[1]}" if node.place else ""
    return Refused(
        f"The {kind}{line} {fault}, so results might change in the last bit.",
        f"{'Leave' if is_quotient(node) else 'Write it with cuda.fma, leave'} an edit before NVVM out, "
        "or add an inexact one such as fastmath.",
    )


def _keep_apart(node: Node, flushes: bool) -> list[Node]:
    """Makes the node one that nothing is fused into. Returns the new instructions that it needs."""
    first, second = node.args
    if is_quotient(node):  # adding -0 changes no divisor, and ptxas does not look through it
        node.args[1] = node.derive(
            "add_rn", node.type, second, literal(node.type, "-0.0"), name=_UNFUSED_FLUSHING
        )
        return [node.args[1]]
    negations = [_negated(node, second)] if node.op == "fsub" else []
    name = _UNFUSED_FLUSHING if flushes else _UNFUSED.get(node.type, node.name)
    node.become("add_rn", first, *(negations or [second]), name=name)
    return negations


def _fuse_products(function: Function) -> None:
    """Writes out each unpinned sum whose copies are all fused with one operand, where that is a product."""
    added: dict[Node, list[Node]] = {}
    for node in function.nodes():
        if len(node.unpinned) != 1 or not float_identities.is_sum(node):
            continue
        at, subtracts = node.unpinned[0], node.op == "fsub"
        product, is_negated = float_identities.unsigned(node.args[at])
        if product.op == "fmul":
            operands, added[node] = [*product.args, node.args[1 - at]], []
            for place, negates in ((0, is_negated != (subtracts and at == 1)), (2, subtracts and at == 0)):
                if negates:
                    operands[place] = _negated(node, operands[place])
                    added[node].append(operands[place])
            node.become("fma", *operands, name=_FUSED.get(node.type, node.name))
            node.unpinned = ()
    _insert(function, added)
    eliminate_dead_code(function)


def _negated(user: Node, value: Node) -> Node:
    if user.bits:  # a 16-bit float
        return user.derive("fneg", user.type, value, name=user.name)
    return user.derive("fsub", user.type, literal(user.type, "-0.0"), value)


def _insert(function: Function, before: dict[Node, list[Node]]) -> None:
    for block in function.blocks:
        block.nodes = [each for node in block.nodes for each in (*before.get(node, ()), node)]
