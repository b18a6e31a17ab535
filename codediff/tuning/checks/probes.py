"""The places in a kernel's PTX whose coverage is measured, and what decides whether each is reached."""

import functools
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codediff.ir.ptx.flow import Block
from codediff.ir.ptx.module import Function, parse
from codediff.ir.ptx.operands import Float, Integer, Register, Symbol
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, Values, values_of
from codediff.model.binary import PtxModule

# These only pass a value on, or pick one. Math routines have many such cases that no argument can reach.
_PASSING = frozenset(
    {"mov", "cvta", "neg", "abs", "not", "and", "or", "xor", "selp", "setp", "bra", "ret", "exit"}
)
_WITH_SLOW_PATH = frozenset({"div", "sqrt", "rcp"})  # ptxas adds a routine for subnormal and infinite values
_MOST_SLICED = 400  # values
_CONSTANT_DEPTH = 5


class Clues(NamedTuple):
    """What a condition is computed from."""

    parameters: tuple[int, ...] = ()
    constants: tuple[int | float, ...] = ()


@dataclass(eq=False)
class Probe:
    """A basic block, one side of a select, a predicated instruction, or the slow path of a division or a root."""

    kind: Literal["block", "predicate", "slow_path"]
    function: Function
    statement: Statement  # before which it is recorded
    code: list[Statement]  # what is checked only if it is reached; empty if that computes nothing
    parent: int | None  # the probe that must be reached first
    deciding: list[Value]
    predicate: Register | None = None

    @functools.cached_property
    def clues(self) -> Clues:
        names = [parameter.name for parameter in self.function.parameters if self.function.is_kernel]
        parameters, constants = list[int](), list[int | float]()
        for statement, depth in _slice(values_of(self.function), self.deciding):
            parameters += (names.index(name) for name in statement.symbols if name in names)
            if depth <= _CONSTANT_DEPTH:
                constants += (
                    _number(each) for each in statement.operands if isinstance(each, Integer | Float)
                )
        return Clues(tuple(dict.fromkeys(parameters)), tuple(dict.fromkeys(constants)))


def probes_of(module: PtxModule) -> list[Probe]:
    """The probes in the kernel, and in every function that it may call."""
    probes: list[Probe] = []
    for function in parse(module.text).reached_functions(module.entry):
        values, numbers = values_of(function), dict[Block | None, int | None]()
        for block in values.graph.order:
            numbers[block] = numbers.get(block.dominator)
            if block.instructions:
                probes.append(_of_block(function, values, block, numbers[block]))
                numbers[block] = number = len(probes) - 1
                for statement in block.instructions:
                    probes += _within_block(function, values, statement, number)
    return probes


def _of_block(function: Function, values: Values, block: Block, parent: int | None) -> Probe:
    branches = (
        other.instructions[-1]
        for other in (*block.predecessors, block.dominator)
        if other and other.instructions
    )
    deciding = [value for last in branches for value in values.read_by[last].values()]
    code = [statement for statement in block.instructions if _computes(values, statement)]
    return Probe("block", function, block.instructions[0], [] if _fails(block) else code, parent, deciding)


def _within_block(function: Function, values: Values, statement: Statement, block: int) -> Iterator[Probe]:
    read, operands = values.read_by[statement], statement.operands
    probe = functools.partial(Probe, function=function, statement=statement, parent=block)
    if guard := statement.predicate:
        if _computes(values, statement) and statement.opcode not in ("trap", "call"):
            yield probe("predicate", code=[statement], deciding=[read[guard.name]], predicate=guard)
    elif statement.opcode == "selp" and isinstance(test := operands[-1], Register):
        for arm, is_negated in ((operands[1], test.negated), (operands[2], not test.negated)):
            code = _only_for(values, read[arm.name], statement) if isinstance(arm, Register) else []
            code = [] if _wraps_a_negative(statement, read[test.name], code) else code
            if code or not _wraps_an_index(statement):
                side = Register(test.name, test.bits, is_negated)
                yield probe("predicate", code=code, deciding=[read[test.name]], predicate=side)
    elif statement.opcode in _WITH_SLOW_PATH and {"rn", "rz", "rm", "rp"} & set(statement.modifiers):
        sources = list(read.values())
        has_data = any(
            "loads" in made.effects and made.modifiers[-1][0] in "fb" for made, _ in _slice(values, sources)
        )
        yield probe("slow_path", code=[statement] if has_data else [], deciding=sources)


def _computes(values: Values, statement: Statement) -> bool:
    """False for what only moves values, and for arithmetic on constants, which ptxas folds."""
    if statement.opcode in _PASSING or statement.mnemonic.space == "param":
        return False
    sources = (value.statement for value in values.read_by[statement].values())
    is_constant = all(made and made.opcode == "mov" and _is_literal(made) for made in sources)
    return bool(statement.effects) or not is_constant


def _is_literal(move: Statement) -> bool:
    return isinstance(move.operands[-1], Integer | Float) and not move.predicate


def _only_for(values: Values, value: Value, reader: Statement) -> list[Statement]:
    """The computation that is of no use but to this reader."""
    made = value.statement
    if made is None or value.heirs or any(other is not reader for other in value.readers):
        return []
    if _computes(values, made):
        return [made]
    sources = () if made.opcode in ("selp", "setp") else values.read_by[made].values()
    return [statement for source in sources for statement in _only_for(values, source, made)]


def _wraps_an_index(select: Statement) -> bool:
    """Numba adds the length or 0 to every index, and steering towards each of those would use up the tries."""
    return select.mnemonic.size == 8 and Integer(0) in select.operands


def _wraps_a_negative(select: Statement, test: Value, code: list[Statement]) -> bool:
    """`r < 0 ? r + n : r`, as Python's `%` and indexing end, mostly for values that are never negative."""
    made = test.statement
    is_sign_test = (
        made is not None and made.opcode == "setp" and made.operands[2] in (Integer(0), Integer(-1))
    )
    is_integer_add = [each.mnemonic.text[:5] for each in code] == ["add.s"]
    return bool(
        made
        and is_sign_test
        and is_integer_add
        and made.operands[1] in set(select.operands) & set(code[0].operands)
    )


def _fails(block: Block) -> bool:
    """A launch that gets here has no result to be wrong."""
    return any(
        (statement.opcode == "trap" or statement.callee == Symbol("__assertfail")) and not statement.predicate
        for statement in block.instructions
    )


def _slice(values: Values, start: list[Value]) -> Iterator[tuple[Statement, int]]:
    """The instructions that these values are computed by, each with its distance."""
    pending, seen = deque((value, 0) for value in start), set(start)
    while pending and len(seen) < _MOST_SLICED:
        value, depth = pending.popleft()
        sources = [*(value.merged or {}).values(), *filter(None, [value.kept])]
        if value.statement:
            yield value.statement, depth
            sources += values.read_by[value.statement].values()
            depth += _CONSTANT_DEPTH * (
                "loads" in value.statement.effects
            )  # an address's constants are no clue
        for source in sources:
            if source not in seen:
                seen.add(source)
                pending.append((source, depth + 1))


def _number(operand: Integer | Float) -> int | float:
    if isinstance(operand, Integer):
        return operand.value
    form = "<f" if operand.bits == 32 else "<d"
    return float(struct.unpack(form, operand.pattern.to_bytes(operand.bits // 8, "little"))[0])
