"""Finds the LLVM IR's sums in a build, to tell what each was fused with.

Line information cannot: LLVM drops it from what it moves, and swaps operands. So a second build, the probe, has
`fma(a, MARK, b)` for each sum `a + b`, and `fma(b, -MARK, a)` for `a - b`. LLVM moves that as it does the sum, and
it keeps its mark and the order of its operands. The real build's instruction is then the one whose operands have
the same fingerprints.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from codediff.frontends.numba.nvvm import debug_info, ptxas_fusion
from codediff.frontends.numba.nvvm.linking import Target
from codediff.ir.llvm.analyses.contraction import FAST_DIVISION, NEITHER, Contractions, Rounding
from codediff.ir.llvm.core.graph import Origin, Place, float_literal
from codediff.ir.ptx.fingerprints import PRIME, Fingerprints, value_of
from codediff.ir.ptx.module import Module, parse
from codediff.ir.ptx.operands import Float, Operand
from codediff.ir.ptx.statements import Location, Statement
from codediff.ir.ptx.values import values_of

UNNUMBERED = 1  # the line of every instruction that is of no interest
_FILE = "instructions"
_FIRST_MARK = 2**22 + 0.5  # a float32 holds this and the marks after it exactly
_OPERATION = re.compile(r"(?<== )(fadd|fsub|fdiv) (?:\w+ )*?(float|double) ([^,]+), ([^,]+)(?=, !dbg (!\d+))")
_FAST_DIVISION = re.compile(
    rf'call float @"?{FAST_DIVISION}"?\(float ([^,]+), float ([^,]+)\)(?=, !dbg (!\d+))'
)
_LINE = re.compile(r"^(!\d+) = !DILocation\(line: (\d+)", re.M)
_FMA = {"float": "llvm.fma.f32", "double": "llvm.fma.f64"}
_Terms = tuple[int, int]


def numbered(number: int | None = None) -> Place:
    """The place for an instruction in line information in which a line is one instruction."""
    return _FILE, number or UNNUMBERED


def contractions(
    target: Target, built: str, modules: Sequence[str], numbers: Collection[int]
) -> Contractions:
    """What the PTX `built` does with those operations of its LLVM modules, whose lines are `numbered`."""
    probed = target.ptx(target.compile([_with_marks(module, numbers) for module in modules]))
    return _read(parse(built), parse(probed), target.cubin_with_lines)


def _with_marks(text: str, numbers: Collection[int]) -> str:
    lines = {name: debug_info.real_line(int(line)) for name, line in _LINE.findall(text)}

    def marked(found: re.Match[str]) -> str:
        op, type, first, second, location = ("fdiv", "float", *found.groups())[-5:]
        if lines[location] not in numbers:
            return found[0]
        mark = _FIRST_MARK + 2 * lines[location]
        first, mark, second = (second, -mark - 1, first) if op == "fsub" else (first, mark, second)
        operands = ", ".join(f"{type} {each}" for each in (first, float_literal(type, mark).name, second))
        return f'call {type} @"{_FMA[type]}"({operands})'

    missing = ((type, name) for type, name in _FMA.items() if not re.search(f"(?m)^declare.*{name}", text))
    declarations = (f'declare {type} @"{name}"({type}, {type}, {type})' for type, name in missing)
    return "\n".join((_FAST_DIVISION.sub(marked, _OPERATION.sub(marked, text)), *declarations))


def _read(built: Module, probed: Module, assemble: ptxas_fusion.Assemble) -> Contractions:
    roundings = _roundings(built, assemble)
    unseen, sought = dict(roundings), list[tuple[Origin, Statement, _Terms]]()
    for statement, terms in _operations(probed):
        if origin := _origin(probed, statement):
            sought.append((origin, statement, terms))
        unseen.pop(_normalised(*terms), None)
        unseen.pop(_normalised(*terms[::-1]), None)
    # Where the builds differ, as by unrolling, it is enough that nothing there is fused.
    others = {each for found in unseen.values() for each in found}
    is_complete = all(each.fused == NEITHER for each in others)
    missing = Rounding(NEITHER, any(each.flushes for each in others)) if is_complete else Rounding(None)
    copies = defaultdict[Origin, list[Rounding]](list)
    for origin, statement, terms in sought:
        found = roundings.get(_normalised(*terms), [missing])
        is_read = _is_order_known(statement, terms) or all(each.fused == NEITHER for each in found)
        copies[origin] += found if is_read else [Rounding(None)]
    return Contractions(copies, is_complete)


def _roundings(built: Module, assemble: ptxas_fusion.Assemble) -> dict[_Terms, list[Rounding]]:
    """What the build does with each pair of terms, taken either way round."""
    roundings, fused = defaultdict[_Terms, list[Rounding]](list), ptxas_fusion.fused_operands(built, assemble)
    for statement, (first, second) in _operations(built):
        for at in fused.get(statement) or [None]:  # ptxas may join two sums of 16 bits, and lose one's line
            flushes, other = "ftz" in statement.modifiers, 1 - at if at in (0, 1) else at
            roundings[_normalised(first, second)].append(Rounding(at, flushes))
            if _normalised(second, first) != _normalised(first, second):
                roundings[_normalised(second, first)].append(Rounding(other, flushes))
    return roundings


def _operations(module: Module) -> Iterator[tuple[Statement, _Terms]]:
    """The sums and quotients, with the fingerprints of their operands: in the source's order, if they are marked."""
    for values in map(values_of, module.definitions.values()):
        if statements := list(filter(ptxas_fusion.is_fusable, values.read_by)):
            fingerprints = Fingerprints(values, _unmarked)
            for statement in statements:
                first, second = fingerprints.terms(statement)
                mark = _mark_of(statement)
                # LLVM makes `b + MARK` of `fma(1, MARK, b)`.
                is_swapped = bool(mark % 2) != bool(
                    mark and statement.opcode != "fma" and _mark(statement.operands[2])
                )
                yield statement, (second, first) if is_swapped else (first, second)


def _normalised(first: int, second: int) -> _Terms:
    """A build may have the negation of the whole sum."""
    return min((first, second), (-first % PRIME, -second % PRIME))


def _is_order_known(statement: Statement, terms: _Terms) -> bool:
    """Whether the fingerprints tell the operands apart, or there is no need to since they are one register."""
    return _normalised(*terms) != _normalised(*terms[::-1]) or statement.operands[1] == statement.operands[-1]


def _mark(operand: Operand) -> int:
    """Twice the instruction's number, and one more for a subtraction; 0 if the operand is no mark."""
    number = abs(value_of(operand)) - _FIRST_MARK if isinstance(operand, Float) else 0.0
    return int(number) if 0 < number < 2**22 and number.is_integer() else 0


def _mark_of(statement: Statement) -> int:
    return max(map(_mark, statement.operands))


def _unmarked(constant: Float) -> float:
    return math.copysign(1, value_of(constant)) if _mark(constant) else value_of(constant)


def _is_half_sum(statement: Statement) -> bool:
    """Such a sum is inline assembly, which keeps its line and the order of its operands. So it needs no mark."""
    return statement.opcode != "fma" and statement.modifiers[-1].endswith("f16")


def _origin(module: Module, statement: Statement) -> Origin:
    numbers: list[int] = []
    place: Location | None = statement.location
    while place:
        file, line = debug_info.real_place(module.files[place.file], place.line)
        numbers[:0] = [line] if file == _FILE else []  # linked code has lines of its own
        place = place.caller
    if mark := _mark_of(statement) // 2:
        return tuple(numbers) if numbers[-1:] == [mark] else (mark,)
    return tuple(numbers) if _is_half_sum(statement) else ()
