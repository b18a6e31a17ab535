"""Reads which sums a build fused with a product. In its line information, a line is one LLVM instruction."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from codediff.frontends.numba_cuda import debug_info
from codediff.ir import module as ptx
from codediff.ir.llvm.fusing import Sighting, Sightings
from codediff.ir.llvm.graph import Origin
from codediff.ir.statements import Location, Statement
from codediff.ir.values import Values, values_of
from codediff.toolchain import nvdisasm

UNNUMBERED = 1  # the line of every instruction that is of no interest
_TYPES = {"f32": "float", "f64": "double"}
_SASS = re.compile(r'//## File "[^"]*", line (\d+)|\*/\s+(?:@!?\w+\s+)?([FD](?:ADD|FMA))\b')


def read(text: str, assemble: Callable[[str], bytes] | None = None) -> Sightings:
    """ptxas may fuse what NVVM did not. To see that too, give a way to assemble PTX."""
    module, found = ptx.parse(text), defaultdict[Origin, set[Sighting]](set)
    open_sums: dict[Statement, tuple[str, list[Statement]]] = {}
    for function in module.definitions.values():
        values = values_of(function)
        for statement in values.read_by:
            type = next((_TYPES[m] for m in statement.modifiers if m in _TYPES), None)
            if statement.opcode not in ("add", "sub", "fma") or not type or not _origin(statement):
                continue
            if statement.opcode == "fma":
                other = next(_products(statement, statement.written[3:], values), None)
                found[_origin(statement)].add(Sighting(type, True, _origin(other) if other else None))
                continue
            products = [
                p for p in _products(statement, statement.written[1:], values) if "rn" not in p.modifiers
            ]
            if products and assemble and "rn" not in statement.modifiers:
                open_sums[statement] = type, products
            else:
                found[_origin(statement)].add(Sighting(type, False))
    if open_sums and assemble:
        for statement, is_fused in _as_assembled(module, text, list(open_sums), assemble):
            type, products = open_sums[statement]
            found[_origin(statement)].add(Sighting(type, is_fused, () if is_fused and products[1:] else None))
    return {origin: frozenset(seen) for origin, seen in found.items()}


def _origin(statement: Statement) -> Origin:
    numbers: list[int] = []
    place: Location | None = statement.location
    while place:
        numbers.insert(0, debug_info.real_line(place.line))
        place = place.caller
    return tuple(numbers) if numbers and numbers[-1] > UNNUMBERED else ()


def _products(reader: Statement, operands: tuple[str, ...], values: Values) -> Iterator[Statement]:
    for operand in operands:
        value = values.read_by[reader].get(operand)
        maker = value.statement if value else None
        if maker and maker.opcode in ("neg", "mov"):
            yield from _products(maker, maker.written[1:], values)
        elif maker and maker.opcode == "mul":
            yield maker


def _as_assembled(
    module: ptx.Module, text: str, sums: list[Statement], assemble: Callable[[str], bytes]
) -> Iterator[tuple[Statement, bool]]:
    """Each sum gets its own line, which the SASS then shows."""
    file, pieces, at = min(module.files), [], 0
    sums = sorted(sums, key=lambda statement: statement.start)
    for line, statement in enumerate(sums, UNNUMBERED + 1):
        pieces += (
            text[at : statement.start],
            f"\0{file} {line} 1\n{statement.text}\n\0{file} {UNNUMBERED} 1\n",
        )
        at = statement.end
    plain = re.sub(r"\.loc\s[^\n]*", f".loc {file} {UNNUMBERED} 1", "".join(pieces) + text[at:].rstrip("\0"))
    line = UNNUMBERED
    for number, opcode in _SASS.findall(nvdisasm.disassemble(assemble(plain.replace("\0", ".loc ")))):
        line = int(number) if number else line
        if opcode and line > UNNUMBERED:
            yield sums[line - UNNUMBERED - 1], opcode.endswith("FMA")
