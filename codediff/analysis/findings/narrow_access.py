"""A Triton load or store that takes its elements one by one, because an argument may be misaligned."""

import re
from collections import defaultdict
from collections.abc import Iterator

from codediff.analysis.accesses import Access
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding, listed
from codediff.analysis.warps.sites import feeding
from codediff.ir.ptx.operands import Register

_WIDEST = 128  # bits
_PARAMETER = re.compile(r"%([\w.$-]+): (!tt\.ptr<[^>]*>|[^\s,)]+)((?: \{[^}]*\})?)")


def find(execution: Execution) -> Iterator[Finding]:
    if not (execution.evidence.ttir and execution.kernel):
        return
    groups = defaultdict(list)
    for access in execution.accesses:
        if access.space == "global" and access.bits and access._statement:
            groups[access.source, access.store, access.array, access.bits].append(access)
    found = defaultdict(list)
    for (source, _, _, bits), group in groups.items():
        could = min(_WIDEST, bits * len(group))
        if could > bits and _is_dense(group) and (causes := _causes(execution, group)):
            found[source].append((group[0], could, causes))
    for source, parts in list(found.items())[:MOST_OF_A_KIND]:
        access, could, _ = parts[0]
        kinds = listed(list(dict.fromkeys("stores" if part[0].store else "loads" for part in parts)))
        reasons = listed(list(dict.fromkeys(cause for part in parts for cause in part[2])))
        yield Finding(
            "narrow_access",
            f"The {kinds} here move {access.bits} bits at a time, where {could} would do, because {reasons}. Triton "
            "joins accesses only where it knows that sizes, strides and addresses are multiples of 16. Pad the "
            "tensor to such a size, or make the argument a tl.constexpr, or assert what holds with tl.multiple_of.",
            source,
            weight=0.5,
        )


def _is_dense(group: list[Access]) -> bool:
    """Most of their elements lie next to another. A gather stays narrow whatever the arguments are."""
    requests = [access._lanes for access in group if access._lanes]
    offsets = {offset for lanes in requests for offset in lanes.offsets if offset is not None}
    return bool(offsets) and sum(at + requests[0].size in offsets for at in offsets) >= len(offsets) / 2


def _causes(execution: Execution, group: list[Access]) -> list[str]:
    """The arguments behind their addresses and masks that Triton knows to be no multiple of 16."""
    evidence, kernel = execution.evidence, execution.kernel
    assert evidence.ttir is not None and kernel is not None
    operands = [
        operand
        for access in group
        if (statement := access._statement)
        for operand in (statement.predicate, *(statement.operands[1:] if statement.opcode == "cp" else ()))
    ]
    operands += (a._statement.address.base for a in group if a._statement and a._statement.address)
    registers = [getattr(operand, "base", operand) for operand in operands]
    needed = feeding((each.name for each in registers if isinstance(each, Register)), kernel.instructions)
    used = {name for statement in needed for name in statement.symbols}
    signature = next((line.text for line in evidence.ttir.lines if "tt.func public" in line.text), "")
    causes = []
    for parameter, (name, kind, facts), value in zip(
        kernel.parameters, _PARAMETER.findall(signature), evidence.arguments or (), strict=False
    ):
        if parameter.name in used and "divisibility" not in facts:
            if kind.startswith("!tt.ptr"):
                causes.append(f"the address of `{name}` is no multiple of 16")
            elif kind in ("i32", "i64") and isinstance(value, bytes):
                number = int.from_bytes(value, "little", signed=True)
                fault = "is no multiple of 16" if number % 16 else "is not specialised on"
                causes.append(f"`{name}` = {number} {fault}")
    return causes
