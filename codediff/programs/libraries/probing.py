"""Finds the loaded modules whose import asked Numba or CuPy for a GPU."""

import ast
import importlib.machinery
import re
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

_GPU_PACKAGES = ("numba", "cupy")
_NOT_LIBRARIES = ("numba", "numba_cuda", "numba_cuda_mlir", "cupy", "cupyx", "codediff", "torch", "triton")
_PROBE = re.compile(
    r"\b(is_available|detect|list_devices|gpus|get_current_device|current_context|select_device|getDeviceCount)\b"
)


def package_of(name: str) -> str:
    return name.partition(".")[0]


def variables_of(module: Any) -> dict[str, Any]:
    """Unlike `vars`, this wakes no lazy module, and takes whatever else is in `sys.modules`."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), types.ModuleType) else {}


def loaded(package: str) -> dict[str, types.ModuleType]:
    return {
        name: module
        for name, module in list(sys.modules.items())
        if package_of(name) == package and isinstance(module, types.ModuleType)
    }


def source_of(module: types.ModuleType) -> str:
    """Empty for an extension module, and for one that a tool such as pytest has rewritten."""
    loader = vars(module).get("__loader__")
    try:
        is_plain = type(loader) is importlib.machinery.SourceFileLoader
        return (is_plain and loader.get_source(loader.name)) or ""  # type: ignore[union-attr]
    except ImportError:  # its file is gone
        return ""


def running_scopes() -> list[dict[str, Any]]:
    return [frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe())]


def gpu_libraries(names: set[str]) -> set[str]:
    """The packages of those modules that use Numba or CuPy. The code that is running is no library."""
    running = {"__main__", *(package_of(str(scope.get("__name__"))) for scope in running_scopes())}
    users = {package_of(name) for name in names if _uses_gpu(sys.modules.get(name))}
    return users - running - set(_NOT_LIBRARIES)


def _uses_gpu(module: Any) -> bool:
    return any(
        package_of(str(value.__name__ if type(value) is types.ModuleType else type(value).__module__))
        in _GPU_PACKAGES
        for value in list(variables_of(module).values())
    )


def probes_at_import(module: types.ModuleType) -> bool:
    """Whether its top level asks for a GPU, by itself or through a function of its package that it calls."""
    source = source_of(module)
    if not re.search(r"cuda|cupy|gpu", source, re.IGNORECASE):
        return False
    tree, package = ast.parse(source), package_of(module.__name__)
    for node in _run_at_import(tree):
        if isinstance(node, ast.Attribute | ast.Name):
            text = ast.unparse(node)
            if _PROBE.search(text) and not text.startswith("torch."):
                return True
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            callee = vars(module).get(node.func.id)
            code = getattr(getattr(callee, "__wrapped__", callee), "__code__", None)
            if code and package_of(callee.__module__) == package and _PROBE.search(" ".join(code.co_names)):
                return True
    return False


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    """The code that an import runs: all but the bodies of functions, whose decorators and defaults do run."""
    yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    children = (*node.decorator_list, node.args) if is_function else ast.iter_child_nodes(node)  # type: ignore[attr-defined]
    for child in children:
        yield from _run_at_import(child)
