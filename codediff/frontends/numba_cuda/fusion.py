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
_SASS = re.compile(r'//## File "[^"]*", line (\d+)|\*/\s+(?:@!?\w+\s+)?([A-Z]\w+)[\w.]*\s+([^;]*);')
_REGISTER = re.compile(r"\bR\d+")

_Products = list[Statement | None]  # for each operand of a sum


def read(text: str, assemble: Callable[[str], bytes]) -> Sightings:
    """NVVM leaves some to ptxas, such as every `a * b - c`. Only then is the text assembled."""
    module, found = ptx.parse(text), defaultdict[Origin, set[Sighting]](set)
    open_sums: dict[Statement, _Products] = {}
    for function in module.definitions.values():
        values = values_of(function)
        for statement in values.read_by:
            if (
                statement.opcode not in ("add", "sub", "fma")
                or not _type(statement)
                or not _origin(statement)
            ):
                continue
            products = [_product(statement, operand, values) for operand in statement.written[1:]]
            if statement.opcode == "fma":
                addend = products[2] or _merged_product(statement, values)
                other = _origin(addend) if addend else None
                found[_origin(statement)].add(Sighting(_type(statement), True, other))
            elif "rn" not in statement.modifiers and any(p and "rn" not in p.modifiers for p in products):
                open_sums[statement] = products
            else:
                found[_origin(statement)].add(Sighting(_type(statement), False))
    if open_sums:
        marked = sorted({*open_sums, *filter(None, (p for ps in open_sums.values() for p in ps))}, key=_start)
        sass = nvdisasm.disassemble(assemble(_with_own_lines(text, min(module.files), marked)))
        for statement, sighting in _assembled(sass, marked, open_sums):
            found[_origin(statement)].add(sighting)
    return {origin: frozenset(seen) for origin, seen in found.items()}


def _start(statement: Statement) -> int:
    return statement.start


def _type(statement: Statement) -> str:
    return next((_TYPES[modifier] for modifier in statement.modifiers if modifier in _TYPES), "")


def _origin(statement: Statement) -> Origin:
    numbers: list[int] = []
    place: Location | None = statement.location
    while place:
        numbers.insert(0, debug_info.real_line(place.line))
        place = place.caller
    return tuple(numbers) if numbers and numbers[-1] > UNNUMBERED else ()


def _product(reader: Statement, operand: str, values: Values) -> Statement | None:
    value = values.read_by[reader].get(operand)
    maker = value.statement if value else None
    if maker and maker.opcode in ("neg", "mov"):
        return _product(maker, maker.written[1], values)
    return maker if maker and maker.opcode == "mul" else None


def _merged_product(fused: Statement, values: Values) -> Statement | None:
    """LLVM may move a product up into the branches that its operands come from."""
    value = values.read_by[fused].get(fused.written[3])
    makers = (way.statement for way in (value.merged or {}).values()) if value else ()
    found = (_product(m, m.written[1], values) if m.opcode in ("neg", "mov") else m for m in makers if m)
    return next((maker for maker in found if maker and maker.opcode == "mul"), None)


def _with_own_lines(text: str, file: int, statements: list[Statement]) -> str:
    def unnumbered(part: str) -> str:
        return re.sub(r"\.loc\s[^\n]*", f".loc {file} {UNNUMBERED} 1", part)

    pieces, at = list[str](), 0
    for line, statement in enumerate(statements, UNNUMBERED + 1):
        pieces += unnumbered(text[at : statement.start]), f".loc {file} {line} 1", statement.text
        pieces.append(f".loc {file} {UNNUMBERED} 1")
        at = statement.end
    return "\n".join((*pieces, unnumbered(text[at:].rstrip("\0"))))


def _assembled(
    sass: str, marked: list[Statement], sums: dict[Statement, _Products]
) -> Iterator[tuple[Statement, Sighting]]:
    statement: Statement | None = None
    writers: dict[str, Statement | None] = {}  # of each register, the last in the listing
    for line, opcode, operands in _SASS.findall(sass):
        if line:
            statement = marked[int(line) - UNNUMBERED - 1] if int(line) > UNNUMBERED else None
            continue
        if statement in sums and opcode in ("FADD", "DADD", "FFMA", "DFMA"):
            assert statement is not None
            products, sighting = sums[statement], Sighting(_type(statement), opcode.endswith("FMA"))
            if sighting.is_fused and all(products):
                addend = _REGISTER.search(operands.rpartition(",")[2])
                other = writers.get(addend[0]) if addend else None
                sighting = sighting._replace(other=())
                if other and other in products:
                    at = 1 - products.index(other) if statement.opcode == "sub" else None
                    sighting = sighting._replace(other=_origin(other), at=at)
            yield statement, sighting
        if written := _REGISTER.match(operands):
            writers[written[0]] = statement
