"""The simplifications of floating-point arithmetic that LLVM makes before it fuses anything. None changes a value."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.graph import Function, Node, float_literal, float_value, literal, resolved
from codediff.ir.llvm.core.patterns import Rule, Rules

_OPERATORS: dict[str, Callable[..., Any]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
}
_TYPES: dict[str, Any] = {"float": np.float32, "double": np.float64}
_EXACT_INTEGER = 2**24
_IDENTITIES = Rules(
    Rule(("fadd", "x", -0.0), "x"),
    Rule(("fsub", "x", 0.0), "x"),
    Rule(("fmul", "x", 1.0), "x"),
    Rule(("fdiv", "x", 1.0), "x"),
    Rule(("fmul", "x", -1.0), lambda node, x: node.become("fsub", literal(node.type, "-0.0"), x)),
    # float32(float64(x)) is x, as after every `x ** 2` in float32.
    Rule(("fptrunc", ("fpext", "x")), lambda node, x: x if x.type == node.type else None),
)


@verified
def simplify_floats(function: Function) -> None:
    values: dict[Node, Node] = {}
    for node in function.nodes():
        if node.type in _TYPES and node.op != "phi":
            node.args = [resolved(arg, values) for arg in node.args]
            if simpler := _constant(node) or _IDENTITIES.rewritten(node):
                values[node] = simpler
    function.substitute(values)
    users = function.use_lists()
    for node in function.nodes():
        if node.op == "fptrunc" and node.type == "float":
            wide = node.args[0]
            operands = [narrow for arg in wide.args if (narrow := _as_float32(arg))]
            if wide.op in ("fadd", "fsub", "fmul") and len(users[wide]) == 1 and len(operands) == 2:
                node.become(wide.op, *operands)
                node.origin, node.unpinned = wide.origin, wide.unpinned


def _constant(node: Node) -> Node | None:
    if node.op == "sitofp" and node.args[0].op == "const" and abs(node.args[0].value) <= _EXACT_INTEGER:
        return float_literal(node.type, node.args[0].value)
    numbers = [number for arg in node.args if (number := float_value(arg)) is not None]
    if len(numbers) < len(node.args) or node.op not in (*_OPERATORS, "fpext", "fptrunc"):
        return None
    with np.errstate(all="ignore"):
        rounded = [_TYPES[node.type](number) for number in numbers]
        result = float(_OPERATORS[node.op](*rounded) if node.op in _OPERATORS else rounded[0])
    return float_literal(node.type, result) if math.isfinite(result) else None


def _as_float32(node: Node) -> Node | None:
    if node.op == "fpext" and node.args[0].type == "float":
        return node.args[0]
    value = float_value(node)
    if value is None or not abs(value) <= float(np.finfo(np.float32).max):
        return None
    return float_literal("float", value) if float(np.float32(value)) == value else None
