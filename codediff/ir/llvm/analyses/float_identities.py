"""The simplifications of floating-point arithmetic that LLVM makes before it fuses anything. None changes a value."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from codediff.ir.llvm.core.graph import (
    FLOAT_OPS,
    Function,
    Node,
    float_literal,
    float_value,
    literal,
    resolved,
)

_OPERATORS: dict[str, Callable[..., Any]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
}
_TYPES: dict[str, Any] = {"float": np.float32, "double": np.float64}
_EXACT_INTEGER = 2**24


def simplify(function: Function) -> dict[Node, Node]:
    """Returns, for each cast that became an operation in float32, the float64 operation that it replaces."""
    values: dict[Node, Node] = {}
    for node in function.nodes():
        if node.type in _TYPES and node.op != "phi":
            node.args = [resolved(arg, values) for arg in node.args]
            if simpler := _constant(node) or _without_neutral(node):
                values[node] = simpler
    function.substitute(values)
    uses, shrunk = Counter(arg for node in function.nodes() for arg in node.args), {}
    for node in function.nodes():
        if node.op == "fptrunc" and node.type == "float":
            wide = node.args[0]
            operands = [narrow for arg in wide.args if (narrow := _as_float32(arg))]
            if wide.op in ("fadd", "fsub", "fmul") and uses[wide] == 1 and len(operands) == 2:
                shrunk[node] = wide
                node.become(wide.op, *operands)
    return shrunk


def lookalikes(function: Function) -> dict[Node, list[Node]]:
    """The operations that LLVM may take for one: they have the same operands, or loads from the same address."""
    groups: dict[Hashable, list[Node]] = {}
    found: dict[Node, list[Node]] = {}
    for node in function.nodes():
        if node.type in _TYPES and (node.is_pure or node.op == "load"):
            operands = [found[arg][0] if arg in found else arg for arg in node.args]
            key = (
                node.op,
                node.type,
                node.name,
                frozenset(operands) if node.op in ("fadd", "fmul") else tuple(operands),
            )
            found[node] = groups.setdefault(key, [])
            found[node].append(node)
    return found


def is_negation(node: Node) -> bool:
    return node.op == "fneg" or (node.op == "fsub" and _is(node.args[0], -0.0))


def unsigned(node: Node) -> tuple[Node, bool]:
    """The value under any negations, and whether their number is odd."""
    is_negated = False
    while is_negation(node):
        node, is_negated = node.args[-1], not is_negated
    return node, is_negated


def _is(node: Node, number: float) -> bool:
    return repr(float_value(node)) == repr(number)  # which tells the two zeros apart


def _constant(node: Node) -> Node | None:
    if node.op == "sitofp" and node.args[0].op == "const" and abs(node.args[0].number) <= _EXACT_INTEGER:
        return float_literal(node.type, node.args[0].number)
    numbers = [number for arg in node.args if (number := float_value(arg)) is not None]
    if len(numbers) < len(node.args) or node.op not in (*_OPERATORS, "fpext", "fptrunc"):
        return None
    with np.errstate(all="ignore"):
        rounded = [_TYPES[node.type](number) for number in numbers]
        result = float(_OPERATORS[node.op](*rounded) if node.op in _OPERATORS else rounded[0])
    return float_literal(node.type, result) if math.isfinite(result) else None


def _without_neutral(node: Node) -> Node | None:
    if node.op == "fptrunc" and node.args[0].op == "fpext" and node.args[0].args[0].type == node.type:
        return node.args[0].args[0]  # as after every `x ** 2` in float32
    if node.op not in FLOAT_OPS or len(node.args) < 2:
        return None
    for value, other in (node.args, node.args[::-1]) if node.op in ("fadd", "fmul") else (node.args,):
        if _is(other, {"fadd": -0.0, "fsub": 0.0}.get(node.op, 1.0)) and node.op != "frem":
            return value
        if node.op == "fmul" and _is(other, -1.0):
            node.become("fsub", literal(node.type, "-0.0"), value)
            break
    return None


def _as_float32(node: Node) -> Node | None:
    if node.op == "fpext" and node.args[0].type == "float":
        return node.args[0]
    value = float_value(node)
    if value is None or not abs(value) <= float(np.finfo(np.float32).max):
        return None
    return float_literal("float", value) if float(np.float32(value)) == value else None
