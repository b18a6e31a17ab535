"""The stages that any Python function has, and Numba's typed IR."""

import ast
import dis
import inspect
import linecache
import platform
import re
import types
from collections.abc import Iterable, Iterator
from typing import Any

from codediff.frontends.common.compiler_errors import explained
from codediff.model.code import Code, Origin
from codediff.model.errors import Error

STAGES = ("ast", "bytecode")
_Row = tuple[str, tuple[str, int] | None]


def emit(stage: str, function: Any) -> Code:
    """`ast` or `bytecode`, for a function or for a code object."""
    code: types.CodeType = getattr(function, "__code__", function)
    rows = _tree(_syntax(code), code.co_filename) if stage == "ast" else _bytecode(code)
    return _code(rows, stage, code.co_name, Origin(tool=f"Python {platform.python_version()}"))


def typed(annotation: Any, name: str, origin: Origin) -> Code:
    """Numba's IR with the type of each value."""
    rows: list[_Row] = []
    for number, block in sorted(annotation.blocks.items()):
        rows.append((f"label {number}:", None))
        for statement in block.body:
            text = re.sub(r", func=.*\)$", ")", " ".join(str(statement).split()))
            if type(statement).__name__ == "Assign":
                text += f"  :: {annotation.typemap[statement.target.name]}"
            rows.append((f"    {text}", (statement.loc.filename, statement.loc.line)))
    return _code(rows, "typed", name, origin)


def returns_value(function: Any) -> bool:
    previous = None
    for current in dis.get_instructions(function):
        returned = current if current.opname == "RETURN_CONST" else previous
        is_none = returned and returned.opname.endswith("_CONST") and returned.argval is None
        if current.opname.startswith("RETURN_") and not is_none:
            return True
        previous = current
    return False


def positional(function: Any, args: tuple[Any, ...], kwargs: Any) -> dict[str, Any]:
    """Each parameter's name and value, in order."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Error(
            f"The arguments do not fit {function.__name__}: {error}.",
            f"Call it as {function.__name__}{inspect.signature(function)}.",
        ) from None
    bound.apply_defaults()
    return dict(bound.arguments)


def only_signature(name: str, signatures: list[Any]) -> tuple[Any, ...]:
    """The argument types of a jitted function that is named without a call."""
    if len(signatures) != 1:
        raise Error(
            f"{name} has {len(signatures) or 'no'} compiled signatures, so its argument types are not known.",
            f"Write a call, with values or Numba types: {name}(x, y) or {name}(float32[::1], float32[::1]).",
        )
    return tuple(signatures[0].args)


def declared_signature(dispatcher: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
    """Which of a jitted function's explicit signatures Numba would use for these types."""
    known, name = list(dispatcher.nopython_signatures), dispatcher.py_func.__name__
    with explained(name):
        match = dispatcher.typingctx.resolve_overload(dispatcher.py_func, known, given, {})
    if match is None:
        raise Error(
            f"{name} is declared for {' or '.join(str(signature.args) for signature in known)}, and "
            f"is given {given}.",
            "Pass arguments of the declared types.",
        )
    return tuple(match.args)


def _code(rows: Iterable[_Row], language: str, name: str, origin: Origin) -> Code:
    texts, locations = zip(*rows, strict=True)
    return Code("\n".join(texts) + "\n", language, name, origin, locations=locations)


def _syntax(code: types.CodeType) -> ast.AST:
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # a cell with magics in it
        tree = _block_alone(code)
    if code.co_name == "<module>":
        return tree
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
            and getattr(node, "name", "<lambda>") == code.co_name
        ):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if first == code.co_firstlineno:
                return node
    raise Error(
        f"Python kept no source for {code.co_name}, so it has no syntax tree.",
        "Define it in a file or a notebook cell, or ask for the bytecode stage.",
    )


def _block_alone(code: types.CodeType) -> ast.Module:
    try:
        lines, first = inspect.getsourcelines(code)
        indented = lines[0][0].isspace()
        return ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + "".join(lines))
    except (OSError, SyntaxError):
        return ast.Module([], [])


def _tree(node: ast.AST, file: str, prefix: str = "", depth: int = 0, line: int = 0) -> Iterator[_Row]:
    """One node to a line, with its plain fields in brackets and its children beneath."""
    line = getattr(node, "lineno", line)
    plain, children = [], []
    for name, value in ast.iter_fields(node):
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, ast.operator | ast.cmpop | ast.boolop | ast.unaryop):
                plain.append(f"{name}={type(item).__name__}")
            elif isinstance(item, ast.AST):
                children += [] if name == "ctx" else [(name, item)]
            elif item is not None or (name == "value" and isinstance(node, ast.Constant)):
                plain.append(f"{name}={item!r}")
    yield f"{'  ' * depth}{prefix}{type(node).__name__}({', '.join(plain)})", (file, line)
    for name, child in children:
        yield from _tree(child, file, f"{name}=", depth + 1, line)


def _bytecode(code: types.CodeType) -> Iterator[_Row]:
    steps = list(dis.get_instructions(code))
    labels = {step.offset: f"L{n}" for n, step in enumerate(step for step in steps if step.is_jump_target)}
    for step in steps:
        if step.offset in labels:
            yield f"{labels[step.offset]}:", None
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            operand = labels.get(step.argval, "")
        elif isinstance(step.argval, types.CodeType):
            operand = f"code {step.argval.co_name}"
        else:
            operand = step.argrepr or ("" if step.arg is None else str(step.arg))
        line = step.positions.lineno if step.positions else None
        yield f"    {step.opname} {operand}".rstrip(), (code.co_filename, line) if line else None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield f"code {constant.co_name}", None
            yield from _bytecode(constant)
