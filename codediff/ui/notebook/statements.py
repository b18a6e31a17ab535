"""Has a magic show its result wherever it stands as a statement. IPython itself shows only a cell's last."""

import ast
from collections.abc import Collection
from typing import Any

from IPython.display import display


def register(shell: Any, magics: Collection[str]) -> None:
    others = (other for other in shell.ast_transformers if type(other).__module__ != __name__)
    shell.ast_transformers[:] = [*others, _ShowResults(magics)]


def show(result: Any) -> None:
    if result is not None:
        display(result)


class _ShowResults(ast.NodeTransformer):
    def __init__(self, magics: Collection[str]) -> None:
        self._magics = magics

    def visit_Module(self, node: ast.Module) -> ast.Module:
        last = node.body[-1] if node.body else None
        for statement in ast.walk(node):
            if isinstance(statement, ast.Expr) and statement is not last and self._is_ours(statement.value):
                shown = ast.parse(f"__import__({__name__!r}, fromlist=['show']).show", mode="eval").body
                call = ast.Call(shown, [statement.value], [])
                for part in (call, *ast.walk(shown)):
                    ast.copy_location(part, statement)
                statement.value = call
        return node

    def _is_ours(self, value: ast.expr) -> bool:
        match value:
            case ast.Call(func=ast.Attribute(attr="run_line_magic"), args=[ast.Constant(value=name), *_]):
                return name in self._magics
        return False
