"""The kernels of a capture, a module or a file, each as a target of its own."""

import contextlib
import inspect
import linecache
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from codediff.api.programs import capture
from codediff.api.targets import Recording, call
from codediff.frontends.common import python_stages
from codediff.frontends.numba.gpu import declared, ufuncs
from codediff.frontends.registry import frontends
from codediff.frontends.triton.autotuning import WRAPPERS, config_text, triton_class
from codediff.model.errors import Error
from codediff.model.job import Call, Job
from codediff.programs.records import CapturedKernel
from codediff.results.capture import Capture
from codediff.support.text import read_bytes

_COMPILERS = ("numba", "triton", "cupy", "cupyx", "torch")  # their own functions are not the module's kernels


class Member(NamedTuple):
    name: str
    variant: str  # what tells it from others of that name: a signature, a config or an architecture
    target: Any
    options: Mapping[str, Any] = {}
    time: float | None = None


def members_of(target: Any) -> list[Member] | None:
    """None for a target that is not a capture, a module or a Python file."""
    if isinstance(target, Capture):
        return [_captured(kernel) for kernel in target]
    if inspect.ismodule(target):
        return _of_module(vars(target), [])
    if is_python_file(target):
        return _of_module(*_imported(Path(target).expanduser()))
    return None


def is_python_file(target: Any) -> bool:
    is_path = isinstance(target, os.PathLike) or (isinstance(target, str) and "\n" not in target)
    return is_path and Path(target).suffix.lower() == ".py"


def by_config(member: Member) -> list[Member] | None:
    """None if no autotuner is around it."""
    kernel = call(member.target).function
    while triton_class(kernel) in WRAPPERS and not hasattr(kernel, "configs"):
        kernel = kernel.fn
    if triton_class(kernel) not in WRAPPERS:
        return None
    return [
        Member(member.name, config_text(config), member.target, {"config": number})
        for number, config in enumerate(kernel.configs)
    ]


def name_of(kernel: Any) -> str:
    function = _python_function(kernel) or getattr(kernel, "_pyfunc", kernel)  # cuTile's
    if hasattr(function, "__name__"):
        return ufuncs.display_name(function)
    return str(getattr(kernel, "name", type(kernel).__name__))


def _captured(kernel: CapturedKernel) -> Member:
    return Member(kernel.name, kernel.signature, kernel, time=kernel.time)


def _imported(path: Path) -> tuple[dict[str, Any], list[CapturedKernel]]:
    """It runs as an import would, under a capture, so that it needs no GPU and its launches are seen."""
    read_bytes(path)
    linecache.checkcache(str(path))
    parts, root = [] if path.stem == "__init__" else [path.stem], path.absolute().parent
    while (root / "__init__.py").is_file() and root != root.parent:
        parts, root = [root.name, *parts], root.parent
    name = ".".join(parts) + (".__init__" if path.stem == "__init__" else "")
    before = sys.path, sys.argv
    sys.path, sys.argv = [str(root), *sys.path], [str(path)]
    try:
        with (
            capture(max_bytes=0) as run,
            declared.surviving_failures(),
            contextlib.redirect_stdout(sys.stderr),
        ):
            return runpy.run_path(str(path), run_name=name), run.kernels
    except (Exception, SystemExit) as error:  # whatever the user's module raises
        lines = [one.lineno for one in traceback.extract_tb(error.__traceback__) if one.filename == str(path)]
        raise Error(
            f"Importing {path} failed{f' on line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}",
            'Correct that, or move what needs a GPU or arguments under `if __name__ == "__main__":`.',
        ) from None
    finally:
        sys.path, sys.argv = before


def _of_module(variables: Mapping[str, Any], launched: list[CapturedKernel]) -> list[Member]:
    """A kernel's arguments are known from a recorded call, a launch, or the signatures that it has."""
    values = list({id(value): value for value in _values(variables)}.values())
    recorded = [value for value in values if isinstance(value, Recording)]
    members = [Member(name_of(one.function), _call_text(one), one) for one in recorded]
    members += map(_captured, launched)
    kernels = [value for value in values if _is_kernel(value)]
    functions = [function for kernel in kernels if (function := _python_function(kernel))]
    for kernel in kernels:
        name, signatures = name_of(kernel), declared.signatures_of(kernel)
        known = {one.variant for one in members if one.name == name}
        if any(one.function is kernel for one in recorded) or (
            known and (ufuncs.is_ufunc(kernel) or not signatures)
        ):
            continue
        members += (
            Member(name, text, call(kernel)(*signature))
            for signature in signatures
            if (text := declared.signature_text(signature)) not in known
        )
        if not signatures and not _is_helper(kernel, functions):
            members.append(Member(name, "", kernel))
    return members


def _values(variables: Mapping[str, Any]) -> Iterator[Any]:
    for name, value in list(variables.items()):
        if type(value) in (list, tuple, dict) and not name.startswith("__"):
            items = value.values() if isinstance(value, dict) else value
            yield from (item for item in items if isinstance(item, Recording))
        yield value


def _is_kernel(value: Any) -> bool:
    """A plain function or an @njit one is not taken for a kernel here."""
    if ufuncs.is_ufunc(value):
        return True
    if inspect.isfunction(value) or type(value).__name__ == "CPUDispatcher":
        return False
    if not any(frontend.accepts(Job(Call(value))) for frontend in frontends()):
        return False
    package = str(getattr(_python_function(value), "__module__", "")).partition(".")[0]
    return package not in _COMPILERS and not getattr(value, "targetoptions", {}).get("device")


def _is_helper(kernel: Any, functions: list[Any]) -> bool:
    """It returns a value, or another kernel calls it."""
    own = _python_function(kernel)
    if own is None:
        return False
    callers = (other for other in functions if other is not own and own.__name__ in other.__code__.co_names)
    return python_stages.returns_value(own) or any(callers)


def _python_function(kernel: Any) -> Any:
    """The function under a compiler's decorators, if there is one."""
    for _ in range(len(WRAPPERS) + 2):
        inner = inspect.getattr_static(kernel, "py_func", None) or inspect.getattr_static(kernel, "fn", None)
        if inner is None or inspect.isfunction(inner):
            return inner
        kernel = inner
    return None


def _call_text(recorded: Recording) -> str:
    def text(value: Any) -> str:
        if hasattr(value, "layout") and type(value).__module__.startswith("numba"):
            return declared.signature_text((value,))
        if getattr(value, "ndim", 0):
            return f"{str(value.dtype).removeprefix('torch.')}[{', '.join(':' * value.ndim)}]"
        return str(value) if type(value).__module__.startswith("numba") else type(value).__name__

    named = (
        f"{name}={text(value) if hasattr(value, 'ndim') else value}"
        for name, value in recorded.kwargs.items()
    )
    return ", ".join((*named, *map(text, recorded.args or ())))
