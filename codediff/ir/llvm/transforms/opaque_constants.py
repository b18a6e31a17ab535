"""Keeps an integer that an edit makes constant from reaching a division or a function of floats as one.

A compiler that works out `log(7.0)`, or a fast `x / 7.0`, need not round as the GPU's instructions do.
"""

from collections.abc import Collection

from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import (
    FLOAT_OPS,
    INTEGER_CASTS,
    INTEGER_OPS,
    PINNED_OPS,
    Function,
    Node,
    reached,
)

_INTEGER_PATHS = INTEGER_OPS | INTEGER_CASTS | {"phi", "select", "trips", "more", "icmp"}
_FLOAT_PATHS = FLOAT_OPS | PINNED_OPS | {"phi", "select", "fpext", "fptrunc", "bitcast"}


def mark_conversions(function: Function, nodes: Collection[Node], fixed: Collection[Node], zero: int) -> bool:
    """Marks the conversions for these nodes that follow from the `fixed` parameters. The parameter at `zero` must be 0."""
    tests = [block.condition for block in function.blocks if block.phis and block.condition]
    counters = {
        node
        for test in tests
        if _follows(test, fixed)
        for node in reached([test], _INTEGER_PATHS)
        if node.op == "phi"
    }
    operands = (arg for node in nodes if node.op in ("call", "fdiv", "frem") for arg in node.args)
    conversions = [node for node in reached(operands, _FLOAT_PATHS) if node.op in ("sitofp", "uitofp")]
    marked = [node for node in conversions if _follows(node.args[0], {*fixed, *counters})]
    for node in marked:
        node.hidden_by = function.params[zero]
    return bool(marked)


@verified
def hide_conversions(function: Function) -> None:
    """Adds the hidden zero to each marked conversion's operand. This comes last,
    since it would also hide the integers' ranges from the edits."""
    for block in function.blocks:
        for node in list(block.nodes):
            if node.hidden_by:
                builder, value = Builder(function, block, node), node.args[0]
                zero = node.hidden_by
                zero = (
                    builder.add("ptrtoint", value.type, zero)
                    if zero.is_pointer
                    else builder.resized(zero, value.type)
                )
                node.args = [builder.binary("add", value, zero)]


def _follows(node: Node, sources: Collection[Node]) -> bool:
    """Whether the value follows from the sources, and from nothing that differs between threads."""
    inputs = reached([node], _INTEGER_PATHS)
    return any(part in sources for part in inputs) and not any(
        part.op in ("special", "load") for part in inputs
    )
