"""How a kernel depends on the shape of its launch."""

import math
import re
from collections.abc import Iterable, Mapping

from codediff.ir.affine import Affine
from codediff.ir.ptx.module import Function, Module
from codediff.ir.ptx.operands import Integer, Operand, Register, Special
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, Values, values_of
from codediff.model.geometry import Dim3

AXES = "xyz"
COORDINATES = frozenset(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in AXES)
_ON_CLUSTERS = ("explicitcluster", "reqnctapercluster", "maxclusterrank", "blocksareclusters")
_LINEAR = re.compile(r"(mov|add|shl|cvt\.[su](?:32|64)|(?:mul|mad)\.(?:lo|wide))\.[sub](?:32|64)")
_MOST_THREADS = 2**31 - 1  # along one axis of a launch that is given other blocks
_WIDEST_ELEMENT = 16
_TRIPS = 8  # a guess at how often a loop runs


def obstacle(module: Module, entry: str) -> str | None:
    """Why the kernel's threads cannot be put into other blocks, as words that follow "it"; None if they can."""
    kernel = module.function(entry)
    if not kernel.is_kernel:
        return "is a device function"
    if unknown := module.unknown(entry):
        return f"has a statement that codediff does not know, {unknown[:80]}"
    if any(kernel.directive(name) is not None for name in _ON_CLUSTERS):
        return "runs in clusters"
    functions = module.reached_functions(entry)
    variables = [module.variables[name] for name in module.reached(entry) if name in module.variables]
    variables += (v for function in functions for each in function.statements for v in each.variables)
    if any(variable.space == "shared" for variable in variables):
        return "uses shared memory"
    reasons = (_obstacle_in(function, each) for function in functions for each in function.instructions)
    return next(filter(None, reasons), None)


def _obstacle_in(function: Function, instruction: Statement) -> str | None:
    if instruction.mnemonic.space == "shared":
        return "uses shared memory"
    if "collective" in instruction.effects:
        return f"has a barrier or a warp operation, {instruction.mnemonic.text}"
    if "orders" in instruction.effects:
        return f"talks to other threads, by {instruction.mnemonic.text}"
    if instruction.callee and getattr(instruction.callee, "name", "") not in function.module.definitions:
        return "calls a function whose code is not at hand"
    for name in specials(instruction):
        if (
            name not in COORDINATES
            or instruction.opcode not in ("mov", "cvt")
            or len(instruction.writes) != 1
        ):
            return f"reads {name}"
        if not function.is_kernel:
            return f"reads {name} in a device function that is not inlined"
    return None


def specials(instruction: Statement) -> list[str]:
    """The special registers that it reads."""
    parts = (part for operand in instruction.operands for part in getattr(operand, "items", (operand,)))
    return [part.name for part in parts if isinstance(part, Special)]


def uses_only_global_indices(kernel: Function) -> bool:
    """Nothing that it tests, stores or takes as an address comes from threadIdx without blockIdx, or the reverse."""
    values = values_of(kernel)
    for axis in AXES:
        thread, block = (_derived(values, _reads_of(values, f"%{name}.{axis}")) for name in ("tid", "ctaid"))
        for reader in {each for value in thread ^ block for each in value.readers}:
            read = values.read_by[reader].values()  # `i == 0` may become `threadIdx == -blockIdx * blockDim`
            if reader.effects or (
                reader.opcode == "setp" and (thread.isdisjoint(read) or block.isdisjoint(read))
            ):
                return False
    return True


def scattering(kernel: Function, arguments: Mapping[int, int]) -> dict[int, int]:
    """For each axis that the kernel uses, how many of its global accesses step by a row along that axis.

    It is a guess from multiplications, good for choosing what to try first. `arguments` are by position.
    """
    values, found = values_of(kernel), {}
    known = {
        p.name: arguments[position] for position, p in enumerate(kernel.parameters) if position in arguments
    }
    for number, axis in enumerate(AXES):
        if indices := _derived(values, _reads_of(values, f"%tid.{axis}")):
            products = (
                each
                for value in indices
                for each in value.readers
                if _factor(each, value, values, known) > _WIDEST_ELEMENT
            )
            rows = _derived(values, (result for each in products for result in values.written_by[each]))
            accesses = {each for value in rows for each in value.readers if _is_address_of(each, value)}
            loops = (values.graph.block_of[each].loop for each in accesses)
            found[number] = sum(_TRIPS ** (loop.depth if loop else 0) for loop in loops)
    return found


def _reads_of(values: Values, special: str) -> list[Value]:
    return [value for value in values.all if value.statement and special in specials(value.statement)]


def _derived(values: Values, sources: Iterable[Value]) -> set[Value]:
    pending = list(sources)
    found = set(pending)
    while pending:
        new = set(values.made_from(pending.pop())) - found
        found |= new
        pending += new
    return found


def _factor(instruction: Statement, value: Value, values: Values, arguments: Mapping[str, int]) -> float:
    """By how much the instruction multiplies the value; infinity if by something unknown."""
    factors = instruction.operands[1:3]
    others = [each for each in factors if not (isinstance(each, Register) and each.name == value.register)]
    if instruction.opcode not in ("mul", "mad", "shl") or len(others) != 1:
        return 1
    number = others[0].value if isinstance(others[0], Integer) else math.inf
    if isinstance(others[0], Register) and (source := values.read_by[instruction][others[0].name].statement):
        number = next((arguments[name] for name in source.symbols if name in arguments), number)
    return float(2 ** min(abs(number), 64) if instruction.opcode == "shl" else abs(number))


def _is_address_of(instruction: Statement, value: Value) -> bool:
    base = instruction.address and instruction.address.base
    is_global = instruction.mnemonic.space in ("global", "generic")
    return is_global and isinstance(base, Register) and base.name == value.register


Coordinate = Affine[str]  # of %tid, %ctaid and %nctaid along one axis


def coordinates(kernel: Function, block: Dim3) -> dict[Statement, Coordinate]:
    """The instructions that compute a coordinate, given the block.

    Only those that stay from 0 to 2**31 - 1 count, so neither the width nor the sign of a type matters.
    """
    values = values_of(kernel)
    found: dict[Statement, Coordinate] = {}

    def known(statement: Statement, operand: Operand) -> Coordinate | None:
        if isinstance(operand, Register):
            source = values.read_by[statement][operand.name].statement
            return found.get(source) if source else None
        if isinstance(operand, Special) and operand.name in COORDINATES:
            size = block[AXES.index(operand.name[-1])]
            return Affine(constant=size) if operand.name.startswith("%ntid") else Affine({operand.name: 1})
        if isinstance(operand, Integer) and 0 <= operand.value <= _MOST_THREADS:
            return Affine(constant=operand.value)
        return None

    for statement in values.written_by:  # in an order in which a value comes before its readers
        form = _LINEAR.fullmatch(statement.mnemonic.text)
        if form and not statement.predicate and isinstance(statement.operands[0], Register):
            sources = [known(statement, operand) for operand in statement.operands[1:]]
            result = _computed(statement.opcode, sources)
            if result and _most(result, block) <= _MOST_THREADS:
                found[statement] = result
    return found


def _computed(opcode: str, sources: list[Coordinate | None]) -> Coordinate | None:
    match opcode, sources:
        case "mov" | "cvt", [only]:
            return only
        case "add", [Affine() as first, Affine() as second]:
            if len({name[-1] for name in (*first.terms, *second.terms)}) <= 1:
                return first + second
        case "shl", [Affine() as first, Affine(terms, shift)] if not terms and shift < 31:
            return first * (1 << shift)
        case "mul", [Affine() as first, Affine() as second] if not (first.terms and second.terms):
            return first * second.constant if first.terms else second * first.constant
        case "mad", [*factors, third]:
            return _computed("add", [_computed("mul", factors), third])
    return None


def _most(coordinate: Coordinate, block: Dim3) -> int:
    most = coordinate.constant
    for name, factor in coordinate.terms.items():
        size = block[AXES.index(name[-1])]
        blocks = _MOST_THREADS // size
        most += factor * {"%tid": size - 1, "%ctaid": blocks - 1, "%nctaid": blocks}[name[:-2]]
    return most
