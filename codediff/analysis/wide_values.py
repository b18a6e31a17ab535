"""A kernel's float64 values, read from its PTX, for compilers that give no typed form of the source."""

import functools
import struct
from typing import Any

from pygments.lexers.c_cpp import CppLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Number, String

from codediff.analysis.execution import Execution
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Float, Register, Symbol
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, values_of
from codediff.model.code import Source
from codediff.model.wide_values import WideValue

_TYPE_NAMES = frozenset({"double", "float64", "double2", "double3", "double4"})
_ONLY_PASSES = frozenset({"mov", "selp", "cvt", "ld"})


def moves_float64(execution: Execution) -> bool:
    """Whether a kernel's arrays may hold float64. A device function's result goes through memory too."""
    return bool(execution.kernel and execution.kernel.is_kernel) and any(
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
            wide[value] = WideValue(execution.source_of(statement) if statement else None)
    for value, own in wide.items():
        read = values.read_by[value.statement].values() if value.statement else (value.merged or {}).values()
        inputs = [each for each in read if each in wide and _is_float64(each)]
        # A widened value is no cause, so it only marks the arithmetic that takes it in.
        widened = list(filter(_is_widened, inputs))
        own.inputs = [wide[each] for each in inputs if each not in widened]
        if statement := value.statement:
            places = [own.source, *(wide[each].source for each in widened)]
            is_passed = _is_widened(value) and any(each.mnemonic.space == "param" for each in value.readers)
            own.widens = is_passed or (bool(widened) and statement.opcode not in _ONLY_PASSES)
            own.is_meant = any(_names_the_type(execution, place) for place in set(places))
            if own.widens:
                own.weak_cause = "a float64 constant or function on this line"
            _explain(execution, function, statement, own)
    return [own for value, own in wide.items() if value.statement or own.inputs]


def _is_widened(value: Value) -> bool:
    return value.statement is not None and value.statement.modifiers[-2:] == ("f64", "f32")


def _is_float64(value: Value) -> bool:
    """A merge may be of any type; it leads back to float64 only if it is."""
    result = value.statement.operands[0] if value.statement else None
    return not isinstance(result, Register) or result.bits == 64


def _explain(execution: Execution, function: Function, statement: Statement, own: WideValue) -> None:
    names = [parameter.name for parameter in function.parameters]
    base = statement.address and statement.address.base
    if isinstance(base, Symbol) and base.name in names:
        own.cause, own.is_argument = f"argument {names.index(base.name) + 1}, a float64", True
        own.is_meant = False  # its line is the function's, which names the type without converting anything
    elif statement.opcode == "ld":
        own.is_meant |= base is not None and statement.mnemonic.space != "param"
    elif literals := [operand for operand in statement.operands if isinstance(operand, Float)]:
        (number,) = struct.unpack("<d", literals[0].pattern.to_bytes(8, "little"))
        results = values_of(function).written_by[statement]
        if execution.evidence.frontend == "cuda_cpp" and statement.opcode == "mov" and results[0].heirs:
            own.is_meant = True  # it starts a variable, which in C++ was declared as a double
            return
        written = [
            text for text in _words(execution, own.source, Number.Float) if _value(text) == abs(number)
        ]
        if written or not (own.source and own.source.text):
            own.cause = f"the literal {written[0] if written else number}"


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
    tokens = _tokens(source.text, _is_python(execution, source)) if source else []
    return [
        text for kind, text in tokens if kind not in Comment and kind not in String and only in (None, kind)
    ]


@functools.lru_cache(maxsize=1024)
def _tokens(text: str, is_python: bool) -> list[tuple[Any, str]]:
    return list((PythonLexer() if is_python else CppLexer()).get_tokens(text))


def _is_python(execution: Execution, source: Source) -> bool:
    return source.file.endswith(".py") or execution.evidence.frontend.startswith("numba")
