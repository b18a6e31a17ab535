"""A kernel's float64 values, read from Numba's typed IR, in which a cast and a promotion still differ."""

import logging
from collections.abc import Iterator
from typing import Any

from codediff.model.code import Locator
from codediff.model.wide_values import WideValue

_WIDE = ("float64", "complex128")
_NARROW = ("float16", "bfloat16", "float32", "complex64")


def wide_values(annotation: Any, locate: Locator) -> list[WideValue]:
    """`annotation` is the kernel's `type_annotation`. The device functions that it calls are followed."""
    reader = _Reader(locate)
    reader.read(annotation, None)
    return reader.values


class _Reader:
    def __init__(self, locate: Locator) -> None:
        self.values: list[WideValue] = []
        self._locate = locate
        self._open: list[Any] = []  # the functions being read, against recursion

    def read(self, annotation: Any, given: list[WideValue | None] | None) -> list[WideValue]:
        """The values that the function returns. `given` are its arguments, if another function calls it."""
        types, variables = annotation.typemap, dict[str, WideValue]()
        statements = [s for _, block in sorted(annotation.blocks.items()) for s in block.body]
        assignments = [statement for statement in statements if _kind(statement) == "Assign"]
        made = {statement.target.name: statement.value for statement in assignments}

        def variable(name: str) -> WideValue:
            return variables.setdefault(name, WideValue(None))

        self._open.append(annotation)
        for statement in assignments:
            right, is_wide = statement.value, _holds(types[statement.target.name], _WIDE)
            read = [each.name for each in _operands(right)]
            inputs = [variable(name) for name in read if _holds(types[name], _WIDE)]
            if not (is_wide or inputs or _callee(right, annotation)):
                continue
            value = WideValue(self._locate(statement.loc.filename, statement.loc.line), inputs)
            self.values.append(value)
            if is_wide:
                variable(statement.target.name).inputs.append(value)
            if is_wide and str(_own_type(right, annotation)) in _NARROW:
                # It is widened as it is assigned, because of whatever else the variable is given.
                value.inputs, value.widens = [variable(statement.target.name)], True
            elif _kind(right) == "Arg":
                passed = given[right.index] if given is not None and right.index < len(given) else None
                value.inputs, value.is_argument = [passed] if passed else [], given is None
                value.cause = None if passed else f"the argument `{right.name}`"
            elif (callee := _callee(right, annotation)) and callee not in self._open:
                arguments = [
                    variable(each.name) if _holds(types[each.name], _WIDE) else None for each in right.args
                ]
                value.inputs = self.read(callee, arguments)
            elif _is_deliberate(right, types):
                value.inputs, value.is_meant = [], True
            else:
                _explain(value, right, [(types[name], made.get(name)) for name in read], is_wide)
        self._open.pop()
        self.values += variables.values()
        return [
            variables[s.value.name] for s in statements if _kind(s) == "Return" and s.value.name in variables
        ]


def _explain(value: WideValue, right: Any, operands: list[tuple[Any, Any]], is_wide: bool) -> None:
    """`operands` are the type of each variable that it reads, and what was assigned to that."""
    operation = getattr(right, "op", None)
    value.widens = operation != "build_tuple" and any(str(kind) in _NARROW for kind, _ in operands)
    integers = [(kind, maker) for kind, maker in operands if hasattr(kind, "signed")]
    if not is_wide:
        return
    if _kind(right) == "Const":
        cause = f"the literal {right.value}"
    elif _kind(right) in ("Global", "FreeVar"):
        cause = f"the constant `{right.name}`"
    elif operation == "getattr":
        cause = f"the constant `{right.attr}`"
    elif integers and operation not in ("getitem", "static_getitem"):
        kind, maker = integers[0]
        literal = getattr(kind, "literal_value", maker.value if _kind(maker) == "Const" else None)
        cause = (
            f"an integer of {kind.bitwidth} bits"
            if literal is None
            else f"the literal {literal}, a 64-bit integer"
        )
    elif operation in ("call", "binop"):
        cause = "an operation that gives a float64"
    else:
        return
    if not value.inputs:
        value.cause = cause
    elif integers:
        value.weak_cause = cause


def _own_type(right: Any, annotation: Any) -> Any:
    """Before the assignment converts it to its variable's; None where Numba does not record it."""
    if _kind(right) == "Var":
        return annotation.typemap[right.name]
    if _kind(right) == "Arg":
        return annotation.typemap.get(f"arg.{right.name}")
    if _kind(right) in ("Global", "FreeVar"):
        return getattr(right.value, "dtype", None)
    signature = annotation.calltypes.get(right) if _kind(right) == "Expr" else None
    return signature and signature.return_type


def _operands(right: Any) -> Iterator[Any]:
    if _kind(right) == "Var":
        yield right
    elif _kind(right) == "Expr":
        yield from right.list_vars()


def _callee(right: Any, annotation: Any) -> Any:
    """The annotation of the device function that it calls."""
    if getattr(right, "op", None) != "call":
        return None
    try:
        dispatcher = getattr(annotation.typemap[right.func.name], "dispatcher", None)
    except ReferenceError as error:
        logging.getLogger("codediff").debug("A callee's types are not at hand: %s", error)
        return None
    signature = annotation.calltypes.get(right)
    compiled = dispatcher and signature and dispatcher.overloads.get(signature.args)
    return compiled.type_annotation if compiled else None


def _is_deliberate(right: Any, types: Any) -> bool:
    """A cast, or a load from an array or a record."""
    operation = getattr(right, "op", None)
    if operation == "call":
        function = types[right.func.name]
        return _kind(function) == "NumberClass" or getattr(function, "typing_key", None) is float
    is_access = operation in ("getitem", "static_getitem", "getattr")
    return is_access and any(hasattr(types[right.value.name], name) for name in ("ndim", "fields"))


def _holds(numba_type: Any, names: tuple[str, ...]) -> bool:
    """Whether it is such a number, or a tuple with one."""
    members = numba_type.types if "Tuple" in _kind(numba_type) else ()
    return str(numba_type) in names or any(_holds(member, names) for member in members)


def _kind(node: Any) -> str:
    return type(node).__name__
