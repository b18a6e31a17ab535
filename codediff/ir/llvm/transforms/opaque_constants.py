"""Keeps an integer that an edit makes constant from reaching a division or a function of floats as one.

A compiler that works out `log(7.0)`, or a fast `x / 7.0`, need not round as the GPU's instructions do.
"""

from collections.abc import Collection

from codediff.ir.llvm.core.graph import FLOAT_OPS, INTEGER_CASTS, INTEGER_OPS, Function, Node, reached

_INTEGER_PATHS = INTEGER_OPS | INTEGER_CASTS | {"phi", "select", "trips", "more", "icmp"}
_FLOAT_PATHS = FLOAT_OPS | {"phi", "select", "fpext", "fptrunc", "bitcast"}
_HIDDEN = "hidden"


def mark_conversions(function: Function, nodes: Collection[Node], fixed: Collection[Node], zero: int) -> bool:
    """Those among the nodes that follow from the `fixed` parameters. The parameter at `zero` must be 0."""
    loops = [block.end.args[0] for block in function.blocks if block.phis and block.end.args]
    counters = {
        node
        for test in loops
        if _follows(test, fixed)
        for node in reached([test], _INTEGER_PATHS)
        if node.op == "phi"
    }
    operands = (arg for node in nodes if node.op in ("call", "fdiv", "frem") for arg in node.args)
    conversions = [node for node in reached(operands, _FLOAT_PATHS) if node.op in ("sitofp", "uitofp")]
    marked = [node for node in conversions if _follows(node.args[0], {*fixed, *counters})]
    for node in marked:
        node.text, node.number = _HIDDEN, zero
    return bool(marked)


def hide_conversions(function: Function) -> None:
    """It comes last, since it would also hide the integers' ranges from the edits."""
    for block in function.blocks:
        for node in [node for node in block.nodes if node.text == _HIDDEN]:
            value = node.args[0]
            zero = node.derive("ptrtoint", value.type, function.params[node.number])
            node.args = [node.derive("add", value.type, value, zero)]
            at = block.nodes.index(node)
            block.nodes[at:at] = zero, node.args[0]


def _follows(node: Node, sources: Collection[Node]) -> bool:
    """From them, and from nothing that differs between threads."""
    inputs = reached([node], _INTEGER_PATHS)
    return any(part in sources for part in inputs) and not any(
        part.op in ("special", "load") for part in inputs
    )
