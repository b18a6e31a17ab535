"""What `cuda.jit(fastmath=True)` does, also in device functions and to what `float32` has narrowed."""

from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.numba.base import NumbaEdit, Values
from codediff.frontends.numba_cuda.draft import Draft
from codediff.model.guards import Guard

_FAST = ("cos", "sin", "tan", "exp", "exp10", "log", "log2", "log10", "pow")
_FAST_CALLS = {f"__nv_{name}f": f"__nv_fast_{name}f" for name in _FAST}


class FastMath(NumbaEdit):
    name = "fastmath"
    is_exact = False
    turn = 70

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        nodes = list(draft.function.nodes())
        is_costly = any(node.op in ("fdiv", "call") and node.type in ("float", "double") for node in nodes)
        return (True,) if is_costly and any(node.type == "float" for node in nodes) else ()

    def fork(self, draft: Draft) -> Draft:
        return draft.fork(is_exact=False, fastmath=True)

    def rewrite(self, draft: Draft, value: Any) -> Sequence[Guard]:
        for node in draft.function.nodes():
            if node.op == "call":
                node.name = _FAST_CALLS.get(node.name, node.name)
            elif node.op == "fdiv" and node.type == "float":
                node.become("call", *node.args, name="__nv_fast_fdividef")
        return ()

    def label(self, value: Any) -> str:
        return "fast float32 division and functions"

    def by_hand(self, value: Any) -> str:
        return "Give `fastmath=True` to `cuda.jit`, for the kernel and its device functions."


EDIT = FastMath()
