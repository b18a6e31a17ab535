"""A variable that lives in the thread's stack frame, though no register spilled."""

from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, commonest
from codediff.analysis.findings.remedies import in_language
from codediff.analysis.prediction.what_if import WhatIf
from codediff.ir import ptx
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Register, Symbol
from codediff.ir.ptx.statements import Statement, scoped
from codediff.ir.ptx.values import Value, values_of
from codediff.toolchain.symbols import short_name

_MAKES_AN_ADDRESS = frozenset({"mov", "cvta", "cvt", "add", "sub", "or", "mad", "selp"})
_CONSTANT_INDICES = "Index the array only with constants, or with the counters of loops of a constant length."
_IN_NUMBA = (
    f"{_CONSTANT_INDICES} For `a[n] += v` with a variable `n`, write `for k in range(SIZE): a[k] += v if k == n else 0`. "
    "Past about 16 elements, give each thread a column of `cuda.shared.array((SIZE, BLOCK), dtype)` instead."
)
_IN_CPP = (
    f"{_CONSTANT_INDICES} For `a[n] += v` with a variable `n`, write `for (int k = 0; k < SIZE; k++) if (k == n) a[k] += v;` "
    "under `#pragma unroll`. Past about 16 elements, give each thread a column of a `__shared__` array instead."
)


def find(execution: Execution) -> Iterator[Finding]:
    evidence = execution.evidence
    if not (evidence.resources.stack and execution.with_opcode("LDL", "STL")) or execution.is_debug:
        return
    frame = f"in a stack frame of {evidence.resources.stack:,} bytes; that is not a spill"
    own = accesses(execution)
    loads = [statement for statement in own if statement.opcode == "ld"]
    calls = [call for call in _calls_given_an_address(execution) if not _is_library(call)]
    gain = WhatIf.of(execution).code(lambda instruction, _: instruction.kind != "local").gain
    if calls and not any(_is_indexed(execution, statement) for statement in own):
        callee = calls[0].callee
        name = f"`{short_name(callee.name)}`" if isinstance(callee, Symbol) else "a function"
        yield Finding(
            "local_array",
            f"A local variable lives in memory, {frame}. Its address is passed to {name}, which is not "
            "inlined. Let that function be inlined, or pass and return values.",
            execution.source_of(calls[0]),
            by_hand=in_language(
                execution,
                f"Let {name} be inlined, or pass it values and return its results.",
                numba=f"Give {name} the decorator `@cuda.jit(device=True, forceinline=True)`.",
                cpp=f"Declare {name} `__forceinline__`, in the kernel's own file.",
            ),
            gain=gain,
        )
    elif loads and execution.with_opcode("LDL"):
        yield Finding(
            "local_array",
            f"A local array lives in memory, {frame}. An index that is unknown at compile time keeps it out of "
            "registers. Index it with constants or in short fixed loops, or use shared memory.",
            commonest(map(execution.source_of, loads)),
            by_hand=in_language(execution, _CONSTANT_INDICES, numba=_IN_NUMBA, cpp=_IN_CPP),
            gain=gain,
        )


def accesses(execution: Execution) -> list[Statement]:
    """The PTX's accesses to local memory, but for those of `print` and of slow paths."""
    statements = [statement for function in execution.functions for statement in function.instructions]
    library = {execution.source_of(statement) for statement in statements if _is_library(statement)}
    return [
        statement
        for statement in statements
        if statement.opcode in ("ld", "st") and statement.mnemonic.space == "local"
        if not execution.is_slow_path(statement) and execution.source_of(statement) not in library
    ]


def _is_library(statement: Statement) -> bool:
    callee = statement.callee
    return isinstance(callee, Symbol) and (callee.name in ptx.SYSTEM_CALLS or "__internal_" in callee.name)


def _calls_given_an_address(execution: Execution) -> Iterator[Statement]:
    for function in execution.functions:
        passed = {
            name
            for value in _local_addresses(function)
            for reader in value.readers
            if reader.opcode == "st" and reader.mnemonic.space == "param"
            for name in reader.symbols
        }
        yield from (s for s in function.instructions if s.opcode == "call" and passed.intersection(s.symbols))


def _local_addresses(function: Function) -> set[Value]:
    values = values_of(function)
    frames = {scoped(v.name, s.scope) for s in function.statements for v in s.variables if v.space == "local"}
    pending = [
        value for value in values.all if value.statement and frames.intersection(value.statement.symbols)
    ]
    found = set(pending)
    while pending:
        for made in values.made_from(pending.pop()):
            if made not in found and (made.statement is None or made.statement.opcode in _MAKES_AN_ADDRESS):
                found.add(made)
                pending.append(made)
    return found


def _is_indexed(execution: Execution, access: Statement) -> bool:
    """Whether its address is more than the frame's and a constant."""
    values = next(values_of(f) for f in execution.functions if f.start <= access.start < f.end)
    base = access.address and access.address.base
    value = values.read_by.get(access, {}).get(base.name) if isinstance(base, Register) else None
    while value:
        if value.statement is None or len(value.statement.reads) > 1:
            return True
        value = next(iter(values.read_by[value.statement].values()), None)
    return False
