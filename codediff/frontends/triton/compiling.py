"""Runs Triton's compiler on a kernel as it is now, and keeps its noise out of the notebook."""

import ast
import contextlib
import copy
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from codediff.frontends.common.patching import replaced
from codediff.frontends.triton.arguments import portable
from codediff.support.text import from_utf8

_compiling = threading.Lock()  # two replacements of one name, or of stderr, must not interleave
_STDERR = 2


@contextlib.contextmanager
def fresh_compile(kernel: Any) -> Iterator[dict[int, Any]]:
    """Triton remembers each function's hash, even after a global or a callee has changed. So copies are hashed.

    It gives those copies, by the `id` of their functions.
    """
    copies: dict[int, Any] = {}

    def cache_key(real: Any, function: Any) -> Any:
        if function.__module__.startswith("triton.") or not hasattr(function, "parse"):
            return real(function)
        if id(function) not in copies:
            copies[id(function)] = copy.copy(function)
            copies[id(function)].hash = None
        return real(copies[id(function)]) + "".join(_attributes_read(function))

    owner = next(kind for kind in type(kernel).__mro__ if "cache_key" in vars(kind))
    with _compiling, replaced(owner, "cache_key", cache_key), _diagnostics_in_errors():
        yield copies


def _attributes_read(function: Any) -> Iterator[str]:
    """Triton's hash leaves out the value of `module.CONST`, and of a global that is a type."""
    scope = function.get_capture_scope()

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            owner = value_of(node.value)
            is_tritons = str(getattr(owner, "__name__", "")).partition(".")[0] == "triton"
            return None if owner is None or is_tritons else getattr(owner, node.attr, None)
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    for node in ast.walk(function.parse()):
        value, kind = value_of(node), type(value_of(node)).__name__
        is_constant = kind == "constexpr" or isinstance(value, int | float | str | tuple)
        if kind == "dtype" or (is_constant and isinstance(node, ast.Attribute)):
            yield f" {ast.unparse(node)}={portable(value)!r}"


@contextlib.contextmanager
def _diagnostics_in_errors() -> Iterator[None]:
    """A pass that fails writes its reason and the whole module to the process's stderr, and raises neither."""
    with tempfile.TemporaryFile() as written, os.fdopen(os.dup(_STDERR), "wb") as stderr:
        os.dup2(written.fileno(), _STDERR)
        try:
            yield
        except RuntimeError as error:
            written.seek(0)
            log = from_utf8(written.read())
            remarks = re.split(r"^(?:#|module )", log, maxsplit=1, flags=re.MULTILINE)[0].splitlines()[:3]
            reasons = [*remarks, *re.findall(r"\berror: (.*)", log)]
            raise RuntimeError("\n".join([*dict.fromkeys(reasons), str(error)])) from None
        else:  # warnings, and what other threads wrote meanwhile
            written.seek(0)
            stderr.write(written.read())
        finally:
            os.dup2(stderr.fileno(), _STDERR)
