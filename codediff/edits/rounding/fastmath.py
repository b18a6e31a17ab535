"""What `cuda.jit(fastmath=True)` does, also in device functions and to what `float32` has narrowed.

It also writes a power such as `x ** 2.0` or `x ** -1.5` as products and a square root.
"""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.edits.rounding.float32 import EDIT as FLOAT32
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.contraction import FAST_DIVISION
from codediff.ir.llvm.core.graph import Block, Node, float_literal, float_value
from codediff.ir.llvm.transforms.float_simplification import simplify_floats
from codediff.model.guards import Guard

_LARGEST_EXPONENT = 6
_FAST = ("cos", "sin", "tan", "exp", "exp10", "log", "log2", "log10", "pow")
_FAST_CALLS = {f"__nv_{name}f": f"__nv_fast_{name}f" for name in _FAST}


class FastMath(NumbaEdit):
    name = "fastmath"
    is_exact = False

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        nodes = list(draft.function.nodes())
        is_costly = any(node.op in ("fdiv", "call") and node.type == "float" for node in nodes)
        is_narrowed = any(node.op in ("fdiv", "call") for node in nodes) and FLOAT32.offers_for(
            draft, values, subject
        )
        return (True,) if is_costly or is_narrowed or any(map(_exponent, nodes)) else ()

    def fork(self, draft: Draft) -> Draft:
        return draft.fork(is_exact=False, fastmath=True)

    def rewrite(self, draft: Draft, value: Any) -> Sequence[Guard]:
        simplify_floats(draft.function)  # so that an exponent such as `3 / 2` is a literal
        for block in draft.function.blocks:
            for node in list(block.nodes):
                if exponent := _exponent(node):
                    _multiply_out(block, node, exponent)
        for node in draft.function.nodes():
            if node.op == "call":
                node.name = _FAST_CALLS.get(node.name, node.name)
            elif node.op == "fdiv" and node.type == "float":
                node.become("call", *node.args, name=FAST_DIVISION)
        return ()

    def label(self, value: Any) -> str:
        return "fast division and functions"

    def by_hand(self, value: Any) -> str:
        return "Give `fastmath=True` to `cuda.jit`, for the kernel and its device functions, and write `x * x` for `x ** 2.0`."


def _exponent(node: Node) -> float | None:
    """The exponent of a power that a few products and a square root can give."""
    exponent = float_value(node.args[1]) if node.name in ("__nv_pow", "__nv_powf", "__nv_fast_powf") else None
    return (
        exponent if exponent and abs(exponent) <= _LARGEST_EXPONENT and (2 * exponent).is_integer() else None
    )


def _multiply_out(block: Block, power: Node, exponent: float) -> None:
    base, one = power.args[0], float_literal(power.type, 1)
    root = power.derive("call", power.type, base, name="__nv_sqrtf" if power.type == "float" else "__nv_sqrt")
    steps = [root] if exponent % 1 else [power.derive("fmul", power.type, one, one)]
    for _ in range(int(abs(exponent))):
        steps.append(power.derive("fmul", power.type, steps[-1], base))
    at = block.nodes.index(power)
    block.nodes[at:at] = steps
    power.become("fmul" if exponent > 0 else "fdiv", one, steps[-1])


EDIT = FastMath()
