"""Removes what cannot matter: blocks that are never reached, dead instructions, and phis with one value."""

from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core.graph import Function, Node, reached, resolved


def sort_blocks(function: Function) -> ControlFlow:
    """Puts the blocks in reverse postorder, and drops those that nothing reaches."""
    flow = ControlFlow(function)
    for block in (block for block in function.blocks if block not in flow.rank):
        for successor in (successor for successor in block.successors if successor in flow.rank):
            successor.remove_predecessor(block)
    function.blocks = list(flow.order)
    return flow


def eliminate_dead_code(function: Function) -> None:
    live = reached(node for node in function.nodes() if node.has_effect)
    for block in function.blocks:
        block.nodes = [node for node in block.nodes if node in live]


def drop_trivial_phis(function: Function) -> None:
    same: dict[Node, Node] = {}
    phis, known = [node for node in function.nodes() if node.op == "phi"], -1
    while known < len(same):
        known = len(same)
        for phi in (phi for phi in phis if phi not in same):
            if len(values := {resolved(arg, same) for arg in phi.args} - {phi}) == 1:
                same[phi] = values.pop()
    function.substitute(same)
