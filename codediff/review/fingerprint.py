"""Digests of source code, by which a kernel that cannot be compiled is still seen to have changed."""

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from codediff.frontends.common.host_functions import values_named
from codediff.frontends.common.recompile import names_in
from codediff.review.packages import COMPILERS
from codediff.support.cache import digest

_CONSTANTS = (bool, int, float, complex, str, type(None))


def of_function(function: Any, unwrap: Callable[[Any], Any]) -> str:
    """Of its code, and of the constants and functions that it names. `unwrap` takes a compiler's decorator off."""
    parts, functions = [], [function]
    for current in functions:
        with contextlib.suppress(OSError, SyntaxError):  # Python kept no source, or none that stands alone
            parts.append(_without_comments(textwrap.dedent(inspect.getsource(current))))
        for name, value in sorted(
            values_named(current, names_in(current.__code__)), key=lambda pair: pair[0]
        ):
            callee = value if inspect.isfunction(value) else unwrap(value)
            if (
                callee
                and callee not in functions
                and str(callee.__module__).partition(".")[0] not in COMPILERS
            ):
                functions.append(callee)
            elif _is_constant(value):
                parts.append(f"{name}={value!r}")
    return digest(*parts)


def of_files(files: Sequence[Path]) -> str:
    parts = []
    for file in files:
        try:
            parts.append(_without_comments(file.read_bytes()))
        except (SyntaxError, ValueError, OSError) as error:
            parts.append(repr(getattr(error, "text", None) or type(error)))
    return digest(*parts)


def _without_comments(source: str | bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            del node.body[0]
    return ast.unparse(tree)


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return (
        isinstance(value, _CONSTANTS)
        or type(value).__name__ == "constexpr"
        or type(value).__module__ == "numpy"
    )
