"""Reads which sums a build fused with a product. In its line information, a line is one LLVM instruction."""

import re
import struct
from collections.abc import Callable, Iterator

from codediff.frontends.numba.gpu.llvm import debug_info
from codediff.ir.llvm.analyses.contraction_matching import NEITHER, BuiltSum, Term
from codediff.ir.llvm.core.graph import Origin
from codediff.ir.ptx import module as ptx
from codediff.ir.ptx.operands import Float, Operand, Register, Symbol
from codediff.ir.ptx.pointers import Pointers, pointers_of
from codediff.ir.ptx.statements import Location, Statement
from codediff.ir.ptx.values import Value, Values, values_of
from codediff.toolchain import nvdisasm

UNNUMBERED = 1  # the line of every instruction that is of no interest
_TYPES = {"f32": "float", "f64": "double"}
_SUMS = ("add", "sub", "fma")
_PRODUCTS = ("mul", "div", "rcp", "sqrt", "rsqrt", "ex2")  # ptxas ends the approximate ones with a product
_DEPTH = 3  # of the operations that describe an operand
_SASS = re.compile(r'//## File "[^"]*", line (\d+)|\*/\s+(?:@!?\w+\s+)?([A-Z]\w+)[\w.]*\s+([^;]*);')
_REGISTER = re.compile(r"\bR\d+")

_Products = list[Statement | None]  # for each operand of a sum


def read(text: str, entry: str, arrays: frozenset[int], assemble: Callable[[str], bytes]) -> list[BuiltSum]:
    """NVVM leaves some to ptxas, such as every `a * b - c`. Only then is the text assembled."""
    module, found = ptx.parse(text), list[BuiltSum]()
    pointers = pointers_of(module, entry, arrays)
    open_sums: dict[Statement, tuple[BuiltSum, _Products]] = {}
    for name, function in module.definitions.items():
        reader = _Reader(values_of(function), pointers if name == entry else None)
        for statement in (each for each in reader.values.read_by if each.opcode in _SUMS and _type(each)):
            first, second = reader.operands(statement, _DEPTH)
            fused = 0 if statement.opcode == "fma" else NEITHER
            seen = BuiltSum(
                _type(statement),
                _origin(statement),
                (first, second),
                fused,
                statement.opcode == "sub",
                "ftz" in statement.modifiers,
            )
            makers = (reader.source(statement, operand) for operand in statement.operands[1:])
            products = [_if_fusable(maker, _PRODUCTS) for maker in makers]
            if _if_fusable(statement, ("add", "sub")) and any(products):
                open_sums[statement] = seen, products
            else:
                found.append(seen)
    if open_sums:
        factors = (product for _, products in open_sums.values() for product in products if product)
        marked = sorted({*open_sums, *factors}, key=lambda statement: statement.start)
        sass = nvdisasm.disassemble(assemble(_with_own_lines(text, min(module.files), marked)))
        found += _assembled(sass, marked, open_sums)
    return list(dict.fromkeys(found))


class _Reader:
    def __init__(self, values: Values, pointers: Pointers | None) -> None:
        self.values, self._pointers = values, pointers

    def source(self, reader: Statement, operand: Operand) -> Statement | Operand | None:
        """The instruction that makes an operand, or the constant that it is, under any moves and negations."""
        if not isinstance(operand, Register):
            return operand
        value = self.values.read_by[reader].get(operand.name)
        maker = value.statement if value and not value.kept else None
        return self.source(maker, maker.operands[1]) if maker and maker.opcode in ("neg", "mov") else maker

    def operands(self, statement: Statement, depth: int) -> tuple[Term, ...]:
        if statement.opcode != "fma":
            return tuple(self._term(statement, operand, depth) for operand in statement.operands[1:])
        factors = tuple(self._term(statement, operand, depth - 1) for operand in statement.operands[1:3])
        return Term("product", factors), self._term(statement, statement.operands[3], depth)

    def _merged(self, value: Value | None, depth: int) -> Iterator[Term]:
        """What the paths bring to a value, of which only the origins are read."""
        for way in (value.merged or {}).values() if value and depth > 0 else ():
            maker = way.statement
            if maker and maker.opcode in ("neg", "mov"):
                yield self._term(maker, maker.operands[1], depth - 1)
            elif maker and maker.opcode in (*_SUMS, "mul") and _type(maker):
                yield Term("other", self.operands(maker, depth - 1), origin=_origin(maker))
            else:
                yield from self._merged(way, depth - 1)

    def _term(self, reader: Statement, operand: Operand, depth: int) -> Term:
        maker = self.source(reader, operand)
        if isinstance(maker, Float):
            packed = maker.pattern.to_bytes(maker.bits // 8)
            return Term("number", key=abs(struct.unpack(">f" if maker.bits == 32 else ">d", packed)[0]))
        if maker is None and isinstance(operand, Register):
            return Term("other", tuple(self._merged(self.values.read_by[reader].get(operand.name), depth)))
        if not isinstance(maker, Statement) or not _type(maker):
            return Term("other")
        if maker.opcode == "cvt" and _TYPES.keys() <= set(maker.modifiers):
            return self._term(maker, maker.operands[1], depth)
        if maker.opcode in (*_SUMS, "mul"):
            parts = self.operands(maker, depth - 1) if depth > 1 else ()
            if maker.opcode == "add" and maker.written[1] == maker.written[2]:  # as LLVM writes 2 * x
                return Term(
                    "product", (*parts[:1], Term("number", key=2))[: len(parts)], origin=_origin(maker)
                )
            return Term("product" if maker.opcode == "mul" else "sum", parts, origin=_origin(maker))
        if maker.opcode != "ld" or maker.address is None or self._pointers is None:
            return Term("other")
        if maker.mnemonic.space == "param":
            name = maker.address.base.name if isinstance(maker.address.base, Symbol) else ""
            position = re.search(r"_param_(\d+)$", name)
            return Term("param", key=int(position[1])) if position else Term("other")
        bases = [base for base in self._pointers.origin(maker).bases if isinstance(base, int)]
        return Term("load", key=bases[0] if len(bases) == 1 else None)


def _if_fusable(maker: Statement | Operand | None, opcodes: tuple[str, ...]) -> Statement | None:
    if isinstance(maker, Statement) and maker.opcode in opcodes and "rn" not in maker.modifiers:
        return maker
    return None


def _type(statement: Statement) -> str:
    return next((_TYPES[modifier] for modifier in statement.modifiers if modifier in _TYPES), "")


def _origin(statement: Statement) -> Origin:
    numbers: list[int] = []
    place: Location | None = statement.location
    while place:
        numbers.insert(0, debug_info.real_line(place.line))
        place = place.caller
    return tuple(numbers) if numbers and numbers[-1] > UNNUMBERED else ()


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
    sass: str, marked: list[Statement], sums: dict[Statement, tuple[BuiltSum, _Products]]
) -> Iterator[BuiltSum]:
    listing = list(_instructions(sass, marked))
    rounded = {statement for statement, opcode, _ in listing if opcode in ("FMUL", "DMUL")}
    writers: dict[str, Statement | None] = {}  # of each register, the last in the listing
    for statement, opcode, operands in listing:
        if statement and statement in sums and opcode in ("FADD", "DADD", "FFMA", "DFMA"):
            seen, products = sums[statement]
            addend = _REGISTER.search(operands.rpartition(",")[2])
            fused = [at for at, product in enumerate(products) if product]
            for others in ({writers.get(addend[0]) if addend else None}, rounded):
                fused = [at for at in fused if products[at] not in others] or fused if fused[1:] else fused
            yield seen if opcode.endswith("ADD") else seen._replace(fused=None if fused[1:] else fused[0])
        if written := _REGISTER.match(operands):
            writers[written[0]] = statement


def _instructions(sass: str, marked: list[Statement]) -> Iterator[tuple[Statement | None, str, str]]:
    statement = None
    for line, opcode, operands in _SASS.findall(sass):
        if not line:
            yield statement, opcode, operands
        else:
            statement = marked[int(line) - UNNUMBERED - 1] if int(line) > UNNUMBERED else None
