"""Takes one kernel from a library's own source file, so that none of the library's dependencies are needed."""

import __future__

import ast
import os
import sys
import types
from pathlib import Path


def library_kernel(module_name, name):
    """The kernel `name` of a module in the folder `CODEDIFF_LIBRARIES`. It may be a static method."""
    if "CODEDIFF_LIBRARIES" not in os.environ:
        sys.exit("Set CODEDIFF_LIBRARIES to the folder in which benchmarks/libraries.txt is installed.")
    folder, parts = Path(os.environ["CODEDIFF_LIBRARIES"]), module_name.split(".")
    for depth in range(1, len(parts) + 1):  # empty packages, since their `__init__` would import everything
        module = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(".".join(parts[:depth])))
        module.__path__ = [str(folder.joinpath(*parts[:depth]))]
    module.__package__, module.__file__ = ".".join(parts[:-1]), f"{folder.joinpath(*parts)}.py"
    tree = ast.parse(Path(module.__file__).read_bytes())
    kernel = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name)
    kernel.decorator_list = [each for each in kernel.decorator_list if ast.unparse(each) != "staticmethod"]
    statements = [each for top in tree.body for each in (top.body if isinstance(top, ast.Try) else [top])]
    needed = ast.Module([*_needed_by(kernel, statements), kernel], [])
    exec(compile(needed, module.__file__, "exec", __future__.annotations.compiler_flag), vars(module))
    return getattr(module, name)


def _needed_by(kernel, statements):
    """The statements that bind what the kernel reads, directly or not, in their order."""
    wanted, needed = _names(kernel, ast.Load), []
    while more := [each for each in statements if each not in (kernel, *needed) and _bound(each) & wanted]:
        needed += more
        wanted = wanted.union(*(_names(each, ast.Load) for each in more))
    return sorted(needed, key=statements.index)


def _bound(statement):
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    return _names(statement, ast.Store) if isinstance(statement, ast.Assign) else set()


def _names(node, context):
    """Less those in annotations, which are never evaluated."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, context) else set()
    skipped = getattr(node, "annotation", None), getattr(node, "returns", None)
    return set().union(*(_names(each, context) for each in ast.iter_child_nodes(node) if each not in skipped))
