"""A Triton load or store that takes its elements one by one, because an argument may be misaligned."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from codediff.analysis.accesses import Access
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding, listed
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.warps.sites import feeding
from codediff.ir.ptx.operands import Integer, Register
from codediff.model.code import Source

_WIDEST = 128  # bits
_PARAMETER = re.compile(r"%([\w.$-]+): (!tt\.ptr<[^>]*>|[^\s,)]+)((?: \{[^}]*\})?)")
_CONSTANT = re.compile(r"arith\.constant (?:dense<)?(\d+)>? : (?:tensor<[\dx]+)?i(?:32|64)")
_MULTIPLE = 16


class _Cause(NamedTuple):
    reason: str
    remedy: str


def find(execution: Execution) -> Iterator[Finding]:
    if not (execution.evidence.ttir and execution.kernel):
        return
    groups = defaultdict(list)
    for access in execution.accesses:
        if access.space == "global" and access.bits and access._site:
            groups[access.source, access.store, access.array, access.bits].append(access)
    found = defaultdict(list)
    for (source, _, _, bits), group in groups.items():
        could = min(_WIDEST, bits * len(group))
        if could > bits and _is_dense(group) and (causes := _causes(execution, group)):
            found[source].append((group, could, causes))
    gain = _gain(
        execution, {source: (group[0].bits or 0) / could for source, ((group, could, _), *_) in found.items()}
    )
    for source, parts in list(found.items())[:MOST_OF_A_KIND]:
        (access, *_), could, _ = parts[0]
        kinds = listed(list(dict.fromkeys("stores" if part[0][0].store else "loads" for part in parts)))
        causes = list(dict.fromkeys(cause for part in parts for cause in part[2]))
        yield Finding(
            "narrow_access",
            f"The {kinds} here move {access.bits} bits at a time, where {could} would do, because "
            f"{listed([cause.reason for cause in causes])}. Triton joins accesses only where it knows that sizes, "
            "strides and addresses are multiples of 16.",
            source,
            by_hand=" ".join(cause.remedy for cause in causes),
            gain=gain,
        )


def _gain(execution: Execution, shares: dict[Source | None, float]) -> float | None:
    """One cause mostly narrows several lines, so all are widened together. Each keeps that share of its requests."""
    wide = {
        site: now._replace(requests=now.requests * share, misses=now.misses * share).coalesced()
        for site, now in execution.run.traffic.items()
        if (share := shares.get(execution.source_of(site.statement)))
    }
    return WhatIf.of(execution).code(lambda _, source: shares.get(source, 1)).traffic(wide).gain


def _is_dense(group: list[Access]) -> bool:
    """Most of their elements lie next to another. A gather stays narrow whatever the arguments are."""
    requests = [access._lanes for access in group if access._lanes]
    offsets = {offset for lanes in requests for offset in lanes.offsets if offset is not None}
    return bool(offsets) and sum(at + requests[0].size in offsets for at in offsets) >= len(offsets) / 2


def _causes(execution: Execution, group: list[Access]) -> list[_Cause]:
    """The arguments, or else the constants, behind their addresses and masks that Triton knows to be no multiple of 16."""
    evidence, kernel = execution.evidence, execution.kernel
    assert evidence.ttir is not None and kernel is not None
    operands = [
        operand
        for access in group
        if access._site and (statement := access._site.statement)
        for operand in (statement.predicate, *(statement.operands[1:] if statement.opcode == "cp" else ()))
    ]
    operands += (a._site.address.base for a in group if a._site and a._site.address)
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
                remedy = f"Pass `{name}.clone()`, or a slice that starts at a multiple of 16 bytes."
                causes.append(_Cause(f"the address of `{name}` is no multiple of 16", remedy))
            elif kind in ("i32", "i64") and isinstance(value, bytes):
                causes.append(_of_size(f"`{name}` =", int.from_bytes(value, "little", signed=True)))
    sizes = (s for s in needed if s.opcode in ("mul", "mad", "setp"))
    immediates = {each.value for s in sizes for each in s.operands if isinstance(each, Integer)}
    constants = {int(number) for number in _CONSTANT.findall(evidence.ttir.code.text)} & immediates
    return causes or [
        _of_size("the constant", n) for n in sorted(constants) if n > _MULTIPLE and n % _MULTIPLE
    ]


def _of_size(name: str, size: int) -> _Cause:
    """A tl.constexpr of the same size would leave the rows as misaligned as they are."""
    if not (padding := -size % _MULTIPLE):
        return _Cause(
            f"{name} {size} is not specialised on", f"Take {name.rstrip(' =')} out of `do_not_specialize`."
        )
    return _Cause(
        f"{name} {size} is no multiple of 16",
        f"Lengthen the axis of {size} elements to {size + padding} in each tensor, as "
        f"`torch.nn.functional.pad(x, (0, {padding}))` does for the last one. Fill it with a value that leaves the "
        f"result alone, put {size + padding} in place of {size}, and use only the first {size} results.",
    )
