"""Reads which operand each sum and quotient of a PTX module is fused with, by NVVM or afterwards by ptxas."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from codediff.ir.llvm.analyses.contraction import NEITHER
from codediff.ir.ptx.fingerprints import FLOAT_TYPES
from codediff.ir.ptx.module import Module
from codediff.ir.ptx.operands import Register
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, Values, values_of
from codediff.toolchain.disassembly import nvdisasm

Assemble = Callable[[str], bytes]  # with line information
_Makers = list[set[Statement]]  # for each operand, the instructions that ptxas could fuse

_PRODUCTS = ("mul", "div", "rcp", "sqrt", "rsqrt", "ex2")  # ptxas ends the approximate ones with a product
_UNMARKED = 1  # the line of every instruction that is of no interest
_SASS = re.compile(r'//## File "[^"]*", line (\d+)|\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]+)\s+([^;]*);')
_REGISTER = re.compile(r"\bR\d+")
_SUM = re.compile(r"[FDH](ADD|FMA)")
_TIMES_ONE = re.compile(r", 1, 1, ")  # how ptxas may write a sum of 16-bit floats


def is_fusable(statement: Statement) -> bool:
    """Whether it is a sum of floats or an approximate quotient."""
    is_float = not FLOAT_TYPES.isdisjoint(statement.modifiers)
    is_quotient = statement.opcode == "div" and "approx" in statement.modifiers
    return is_float and (is_quotient or statement.opcode in ("add", "sub", "fma"))


def fused_operands(module: Module, assemble: Assemble) -> dict[Statement, list[int | None]]:
    """For each fusable instruction, the operand that each of its copies in the SASS is fused with.

    NVVM leaves some to ptxas, such as every `a * b - c` and all that have 16 bits. Only then is the text assembled.
    """
    found, undecided = dict[Statement, list[int | None]](), dict[Statement, _Makers]()
    for values in map(values_of, module.definitions.values()):
        for statement in filter(is_fusable, values.read_by):
            if any(makers := _makers(values, statement)):
                undecided[statement] = makers
            else:
                found[statement] = [0 if statement.opcode == "fma" else NEITHER]
    if undecided:
        operands = (maker for makers in undecided.values() for each in makers for maker in each)
        marked = list({*undecided, *operands})
        sass = nvdisasm.disassemble(assemble(_with_own_lines(module, marked)))
        found |= _assembled(list(_instructions(sass, marked)), undecided)
    return found


def depends_on_layout(module: Module) -> bool:
    """Whether ptxas is left a sum whose product a loop carries, or one of 16 bits with its product elsewhere."""
    for values in (values_of(function) for function in module.definitions.values() if not function.unknown):
        block_of = values.graph.block_of
        for statement in filter(is_fusable, values.read_by):
            for maker in (maker for makers in _makers(values, statement) for maker in makers):
                is_half = statement.modifiers[-1].endswith("f16")
                if maker.start > statement.start or (is_half and block_of[maker] is not block_of[statement]):
                    return True
    return False


def _makers(values: Values, statement: Statement) -> _Makers:
    if statement.opcode == "fma" or "rn" in statement.modifiers:
        return []
    wanted = ((), ("ex2", "rcp")) if statement.opcode == "div" else (_PRODUCTS, _PRODUCTS)
    return [
        {
            each
            for each in _sources(values, statement, at)
            if each.opcode in opcodes and "rn" not in each.modifiers
        }
        for at, opcodes in enumerate(wanted, 1)
    ]


def _sources(values: Values, reader: Statement, at: int) -> Iterator[Statement]:
    """What may make an operand, under moves, negations and the merging of paths, which ptxas undoes as it unrolls."""

    def read(statement: Statement, at: int) -> list[Value]:
        operand = statement.operands[at]
        return [values.read_by[statement][operand.name]] if isinstance(operand, Register) else []

    seen = set(waiting := read(reader, at))
    while waiting:
        value = waiting.pop()
        earlier = list((value.merged or {}).values())
        if (maker := value.statement) and maker.opcode in ("neg", "mov"):
            earlier = read(maker, 1)
        elif maker:
            yield maker
        waiting += (each for each in earlier if each not in seen)
        seen.update(earlier)


def _with_own_lines(module: Module, statements: list[Statement]) -> str:
    text, file = module.text.rstrip("\0"), min(module.files, default=1)

    def unmarked(part: str) -> str:
        return re.sub(r"\.loc\s[^\n]*", f".loc {file} {_UNMARKED} 1", part)

    lines = {function.instructions[0]: _UNMARKED for function in module.definitions.values()}
    lines |= {statement: line for line, statement in enumerate(statements, _UNMARKED + 1)}
    pieces, at = list[str](), 0
    for statement in sorted(lines, key=lambda statement: statement.start):
        pieces += unmarked(text[at : statement.start]), f".loc {file} {lines[statement]} 1", statement.text
        pieces.append(f".loc {file} {_UNMARKED} 1")
        at = statement.end
    return "\n".join((*pieces, unmarked(text[at:]), "" if module.files else f'.file {file} "marks"', ""))


def _instructions(sass: str, marked: list[Statement]) -> Iterator[tuple[Statement | None, str, str]]:
    statement = None
    for line, opcode, operands in _SASS.findall(sass):
        if not line:
            yield statement, opcode, operands
        else:
            statement = marked[int(line) - _UNMARKED - 1] if int(line) > _UNMARKED else None


def _assembled(
    listing: list[tuple[Statement | None, str, str]], undecided: dict[Statement, _Makers]
) -> dict[Statement, list[int | None]]:
    found = defaultdict[Statement, list[int | None]](list)
    rounded = {statement for statement, opcode, _ in listing if opcode[1:4] == "MUL"}
    writers: dict[str, Statement | None] = {}  # of each register, the last in the listing
    for statement, opcode, operands in listing:
        if statement and statement in undecided and statement.opcode != "div" and _SUM.match(opcode):
            makers, addend = undecided[statement], _REGISTER.search(operands.rpartition(",")[2])
            fused = [at for at, each in enumerate(makers) if each]
            for others in ({writers.get(addend[0]) if addend else None}, rounded):
                fused = [at for at in fused if makers[at] - others] or fused if fused[1:] else fused
            is_apart = "ADD" in opcode or _TIMES_ONE.search(operands)
            found[statement].append(NEITHER if is_apart else None if fused[1:] else fused[0])
        if written := _REGISTER.match(operands):
            writers[written[0]] = statement
    inverting = {statement for statement, opcode, _ in listing if opcode == "MUFU.RCP"}
    quotients = [statement for statement in undecided if statement.opcode == "div"]
    inverted = {maker for each in quotients if each in inverting for maker in undecided[each][1]}
    for statement in quotients:  # several may share one reciprocal
        found[statement] = [1 if inverted.isdisjoint(undecided[statement][1]) else NEITHER]
    return found
