"""The functions of NVVM and Numba that the IR has operations of its own for."""

import functools
import re
from collections.abc import Mapping

BARRIER = "llvm.nvvm.barrier0"
BARRIER_COUNT = "llvm.nvvm.barrier0.popc"  # also counts the threads whose operand is not 0
SPECIAL = "llvm.nvvm.read.ptx.sreg."  # the register's name follows
_REGISTERS = re.compile(r"n?(?:tid|ctaid)\.[xyz]|warpsize|laneid")
_ATOMIC = re.compile(r"llvm\.nvvm\.atomic\.load\.(\w+)\.(f?)[\w.]+|___numba_atomic_(\w+?)_([a-z]+)(?:_hack)?")


@functools.cache
def meaning(callee: str) -> tuple[str, Mapping[str, str]]:
    """The operation that a call of the function is, and that operation's attributes."""
    if callee.startswith(SPECIAL) and _REGISTERS.fullmatch(register := callee.removeprefix(SPECIAL)):
        return "special", {"name": register}
    if atomic := _ATOMIC.fullmatch(callee):
        operation, is_float = atomic[1] or atomic[4], atomic[2] or atomic[3] in ("float", "double")
        prefix = "f" if is_float and not operation.startswith("nan") else ""
        return "atomic", {"name": callee, "operation": prefix + operation}
    if callee.startswith("llvm.nvvm.add.rn."):
        return "add_rn", {"name": callee}
    return "call", {"name": callee}
