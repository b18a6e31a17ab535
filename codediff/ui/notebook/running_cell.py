"""What the cell that is running will do next, read from the stack.

IPython's own hooks come too late for the cell that loads the extension, which is transformed before it runs.
"""

import ast
import contextlib
import dis
import inspect
import linecache
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

_LOOPS = ast.For | ast.AsyncFor | ast.While
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def discards_result(shell: Any) -> bool:
    """Whether the running magic stands as a statement. IPython shows only the last of those in a cell."""
    frames = _stack()
    caller = next(frames, None) if any(frame.f_code.co_name == "run_line_magic" for frame in frames) else None
    if caller is None or caller.f_globals is not shell.user_global_ns:
        return False
    return (
        next(step for step in dis.get_instructions(caller.f_code) if step.offset > caller.f_lasti).opname
        == "POP_TOP"
    )


def source(shell: Any) -> str:
    return "".join(map(_source_of, _cell_frames(shell)))


def names_to_be_rebound(shell: Any) -> set[str]:
    """The variables that the cell may yet set or delete: further down, or on a later trip of a loop."""
    names: set[str] = set()
    for frame in _cell_frames(shell):
        with contextlib.suppress(SyntaxError):  # not a cell, but code that runs among its variables
            tree, line = ast.parse(_source_of(frame)), frame.f_lineno or 0
            loops = (node for node in ast.walk(tree) if isinstance(node, _LOOPS))
            around = (loop.lineno for loop in loops if loop.lineno <= line <= (loop.end_lineno or 0))
            first = min(around, default=line)
            names.update(name for name, bound_on in _bindings(tree) if bound_on >= first)
    return names


def _bindings(node: ast.AST) -> Iterator[tuple[str, int]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DEFINITIONS):
            yield child.name, child.lineno
        elif isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            yield child.id, child.lineno
        elif not isinstance(child, ast.comprehension):
            yield from _bindings(child)


def _stack() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))


def _cell_frames(shell: Any) -> Iterator[FrameType]:
    for frame in _stack():
        if frame.f_globals is shell.user_global_ns and not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            yield frame


def _source_of(frame: FrameType) -> str:
    return "".join(linecache.getlines(frame.f_code.co_filename))
