"""A kernel's float64 values, read from its PTX, for compilers that give no typed form of the source."""

import struct

from pygments.lexers.c_cpp import CppLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Number, String

from codediff.analysis.execution import Execution
from codediff.ir.module import Function
from codediff.ir.operands import Float, Register, Symbol
from codediff.ir.statements import Statement
from codediff.ir.values import Value, values_of
from codediff.model.code import Source
from codediff.model.wide_values import WideValue

_TYPE_NAMES = frozenset({"double", "float64", "double2", "double3", "double4"})
_ONLY_PASSES = frozenset({"mov", "selp", "cvt", "ld"})


def has_float64_data(execution: Execution) -> bool:
    """Whether the kernel's arrays hold float64; without arguments, whether it loads or stores 64 bits."""
    evidence = execution.evidence
    if evidence.data_types or evidence.wide_values is not None:
        return bool(evidence.data_types & {"float64", "complex128"})
    return execution.kernel is None or any(
        statement.mnemonic.space in ("global", "generic") and statement.modifiers[-1] in ("f64", "b64")
        for function in execution.functions
        for statement in function.instructions
        if statement.opcode in ("ld", "st", "atom", "red") and not execution.is_slow_path(statement)
    )


def wide_values(execution: Execution) -> list[WideValue]:
    return [value for function in execution.functions for value in _in_function(execution, function)]


def _in_function(execution: Execution, function: Function) -> list[WideValue]:
    values = values_of(function)
    wide: dict[Value, WideValue] = {}
    for value in values.all:
        statement = value.statement
        if statement is None or ("f64" in statement.modifiers and not execution.is_slow_path(statement)):
            wide[value] = WideValue(statement and execution.source_of(statement))
    for value, own in wide.items():
        inputs = (
            values.read_by[value.statement].values() if value.statement else (value.merged or {}).values()
        )
        inputs = [each for each in inputs if each in wide and _is_float64(each)]
        # A widened value is no cause, so it only marks the arithmetic that takes it in.
        widened = [
            each for each in inputs if each.statement and each.statement.modifiers[-2:] == ("f64", "f32")
        ]
        own.inputs = [wide[each] for each in inputs if each not in widened]
        if statement := value.statement:
            is_cast = any(
                _names_the_type(execution, place.source) for place in (own, *map(wide.get, widened)) if place
            )
            own.widens = bool(widened) and statement.opcode not in _ONLY_PASSES
            own.is_meant = is_cast and bool(widened)
            _explain(execution, function, statement, own)
    return [own for value, own in wide.items() if value.statement or own.inputs]


def _is_float64(value: Value) -> bool:
    """A merge may be of any type; it leads back to float64 only if it is."""
    result = value.statement.operands[0] if value.statement else None
    return not isinstance(result, Register) or result.bits == 64


def _explain(execution: Execution, function: Function, statement: Statement, own: WideValue) -> None:
    names = [parameter.name for parameter in function.parameters]
    base = statement.address and statement.address.base
    if isinstance(base, Symbol) and base.name in names:
        own.cause, own.is_argument = f"argument {names.index(base.name) + 1}, a float64", True
    elif statement.opcode == "ld":
        own.is_meant = base is not None and statement.mnemonic.space != "param"
    elif literals := [operand for operand in statement.operands if isinstance(operand, Float)]:
        (number,) = struct.unpack("<d", literals[0].pattern.to_bytes(8, "little"))
        if statement.opcode == "mov" and execution.evidence.frontend == "cuda_cpp":
            return  # it starts a variable that was declared as a double
        written = [
            text for text in _words(execution, own.source, Number.Float) if _value(text) == abs(number)
        ]
        if written or not (own.source and own.source.text):
            own.cause = f"the literal {written[0] if written else number}"
        else:
            own.weak_cause = "a float64 constant or function on this line"


def _value(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:  # it has a suffix, or is hexadecimal
        return None


def _names_the_type(execution: Execution, source: Source | None) -> bool:
    """A cast leaves no trace in PTX, so this alone is read from the source."""
    return not _TYPE_NAMES.isdisjoint(_words(execution, source))


def _words(execution: Execution, source: Source | None, only: object = None) -> list[str]:
    """A line's tokens, without its comments and strings."""
    lexer = PythonLexer() if source and _is_python(execution, source) else CppLexer()
    tokens = lexer.get_tokens(source.text if source else "")
    return [
        text for kind, text in tokens if kind not in Comment and kind not in String and only in (None, kind)
    ]


def _is_python(execution: Execution, source: Source) -> bool:
    return source.file.endswith(".py") or execution.evidence.frontend.startswith("numba")
