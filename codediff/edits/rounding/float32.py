"""A Python float has 64 bits, so one literal or argument widens all the float32 arithmetic that it meets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from codediff.edits.base import Subject
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.core.graph import FLOAT_OPS, Function, Node, float_literal, float_value, literal
from codediff.ir.llvm.transforms.cleanup import eliminate_dead_code
from codediff.ir.llvm.transforms.float_simplification import simplify_floats
from codediff.model.guards import Guard

_ARITHMETIC = FLOAT_OPS | {
    "fcmp",
    "phi",
    "select",
    "sitofp",
    "uitofp",
    "fptosi",
    "fptoui",
    "fpext",
    "fptrunc",
}
_MATHS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 exp10 expm1 fabs fdim
    floor fma fmax fmin fmod hypot ldexp lgamma llrint log log10 log1p log2 nearbyint pow powi remainder rint round
    rsqrt sin sinh sqrt tan tanh tgamma trunc"""
_NARROW_CALLS = {f"__nv_{name}": f"__nv_{name}f" for name in _MATHS.split()}
_NARROW_CALLS |= {f"__nv_{name}d": f"__nv_{name}f" for name in ("isnan", "isinf", "signbit")}
_NARROW_CALLS |= {"__nv_isfinited": "__nv_finitef", "llvm.fabs.f64": "llvm.fabs.f32"}


class Float32(NumbaEdit):
    name = "float32"
    is_exact = False

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        simplify_floats(function := draft.function.copy())  # what LLVM narrows by itself does not count
        eliminate_dead_code(function)
        nodes = (node for group in _widened(function) for node in group)
        return (True,) if any(node.op in FLOAT_OPS or node.op == "call" for node in nodes) else ()

    def rewrite(self, draft: Draft, value: Any) -> Sequence[Guard]:
        function, arguments, same = draft.function, dict[Node, Node](), dict[Node, Node]()
        for node in [node for group in _widened(function) for node in group]:
            for at, arg in enumerate(node.args):
                if arg.type == "double" and arg.op == "literal":
                    node.args[at] = _narrow_literal(arg) or arg
                elif arg.type == "double" and arg.op == "param":
                    node.args[at] = arguments.setdefault(arg, node.derive("fptrunc", "float", arg))
            if node.op in ("fpext", "fptrunc"):
                same[node] = node.args[0]
            node.type = "float" if node.type == "double" else node.type
            node.name = _NARROW_CALLS[node.name] if node.op == "call" else node.name
        function.blocks[0].nodes[:0] = arguments.values()
        function.substitute(same)
        return ()

    def label(self, value: Any) -> str:
        return "float32 stays float32"

    def by_hand(self, value: Any) -> str:
        return "Write literals as `float32(0.5)`, and pass scalars as `np.float32(x)`."


def _widened(function: Function) -> Iterator[list[Node]]:
    """Each connected piece of float64 arithmetic that touches float32 values, and no float64 array."""
    groups: dict[Node, list[Node]] = {}
    for node in function.nodes():
        if node.type == "double" or any(arg.type == "double" for arg in node.args):
            groups[node] = [node]
    for node in list(groups):
        for arg in (arg for arg in node.args if arg.type == "double" and arg in groups):
            smaller, larger = sorted((groups[node], groups[arg]), key=len)
            if smaller is not larger:
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
    for group in {id(group): group for group in groups.values()}.values():
        has_data = any(node.op in ("fpext", "fptrunc") for node in group)
        if (
            has_data
            and any(node.op not in ("fpext", "fptrunc") for node in group)
            and all(map(_can_narrow, group))
        ):
            yield group


def _can_narrow(node: Node) -> bool:
    if node.op in ("fpext", "fptrunc") and "float" not in (node.type, node.args[0].type):
        return False
    literals = [arg for arg in node.args if arg.type == "double" and arg.op == "literal"]
    is_known = node.name in _NARROW_CALLS if node.op == "call" else node.op in _ARITHMETIC
    return is_known and all(map(_narrow_literal, literals))


def _narrow_literal(node: Node) -> Node | None:
    """A literal as float32; None if it is out of that range."""
    if node.name == "undef":
        return literal("float", node.name)
    value, limits = float_value(node), np.finfo(np.float32)
    if value is None or 0 < abs(value) < float(limits.tiny) or float(limits.max) < abs(value) < float("inf"):
        return None
    return float_literal("float", value)


EDIT = Float32()
