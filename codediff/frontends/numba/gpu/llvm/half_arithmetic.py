"""Makes operations of the IR of Numba's float16 and bfloat16 arithmetic, so that its fusion can be pinned.

Numba calls a C++ function for each, with its operands in memory, and link-time optimisation inlines that.
"""

from collections.abc import Collection

from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Function, Node, const

_CLASSES = {"f16": "6__half", "bf16": "13__nv_bfloat16"}
_UPDATES = {"fadd": "_ZpLR{}RKS__nbst", "fsub": "_ZmIR{}RKS__nbst", "fmul": "_ZmLR{}RKS__nbst"}  # as in `+=`
_SYMBOLS = {
    "fadd": ("_ZplRK{}S1__nbst", "_ZL6__hadd{}S__nbst", _UPDATES["fadd"]),
    "fsub": ("_ZmiRK{}S1__nbst", "_ZL6__hsub{}S__nbst", _UPDATES["fsub"]),
    "fmul": ("_ZmlRK{}S1__nbst", "_ZL6__hmul{}S__nbst", _UPDATES["fmul"]),
    "fneg": ("_ZngRK{}_nbst", "_ZL6__hneg{}_nbst"),
}


def lift(function: Function, formats: Collection[str]) -> None:
    """`formats` are those of "f16" and "bf16" that the GPU has arithmetic for."""
    known = {
        symbol.format(_CLASSES[format]): (op, format, symbol in _UPDATES.values())
        for format in formats
        for op, symbols in _SYMBOLS.items()
        for symbol in symbols
    }
    statuses: dict[Node, Node] = {}
    for block in function.blocks:
        for call in [node for node in block.nodes if node.op == "call" and node.name in known]:
            (op, format, updates), (result, *operands) = known[call.name], call.args
            builder = Builder(function, block, call)
            loaded = [builder.load(operand, "i16") for operand in operands]
            value = builder.add(op, "i16", *loaded, name=format, origin=call.origin)
            for target in (result, *operands[:updates]):
                builder.store(value, target)
            statuses[call] = const(call.type, 0)
    function.substitute(statuses)
