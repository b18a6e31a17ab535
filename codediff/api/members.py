"""One kernel of many, as a target with its name: from a launch, a file's part, or a module's variables."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from codediff.api.targets import Recording, call
from codediff.frontends.common import python_stages
from codediff.frontends.common.host_functions import values_named
from codediff.frontends.common.recompile import names_in
from codediff.frontends.numba.gpu import declared, ufuncs
from codediff.frontends.registry import frontends
from codediff.frontends.triton.autotuning import WRAPPERS, config_text, triton_class
from codediff.model.errors import Error
from codediff.model.job import Call, Job, Part
from codediff.programs.records import CapturedKernel
from codediff.review import fingerprint
from codediff.review.packages import Module, files_with_kernels
from codediff.review.summary import NO_KERNELS
from codediff.support.labels import unique_labels

_COMPILERS = ("numba", "triton", "cupy", "cupyx", "torch")  # their own functions are not the module's kernels


class Member(NamedTuple):
    name: str
    variant: str  # what tells it from others of that name: a signature, a config or an architecture
    target: Any
    module: str = ""
    options: Mapping[str, Any] = {}
    time: float | None = None
    failure: str = ""  # for a module that did not import, whose files with kernels are then the target

    def fingerprint(self) -> str:
        if self.failure:
            return fingerprint.of_files(self.target)
        function = _python_function(_kernel_of(self.target))
        return fingerprint.of_function(function, _python_function) if function else ""


def labels_of(members: Sequence[Member]) -> list[str]:
    return unique_labels([(member.name, member.variant) for member in members])


def of_kernel(target: Any, variant: str = "") -> Member:
    """`target` is a kernel, or a call of one."""
    return Member(_name_of(_kernel_of(target)), variant, target, _module_of(target))


def of_launch(kernel: CapturedKernel) -> Member:
    return Member(kernel.name, kernel.signature, kernel, _module_of(kernel), time=kernel.time)


def of_part(part: Part) -> Member:
    return Member(part.name, part.arch or "", part)


def of_failure(module: Module, reason: str) -> Member:
    files = files_with_kernels(module)
    failure = reason if files else f"{reason}\n{NO_KERNELS}"
    return Member(module.name, "", files, module.name.rpartition(".")[0], failure=failure)


def of_modules(modules: Sequence[Mapping[str, Any]], launched: Sequence[CapturedKernel]) -> list[Member]:
    """A kernel's arguments are known from a recorded call, a launch, or the signatures that it has."""
    values = list({id(value): value for variables in modules for value in _values(variables)}.values())
    recorded = [value for value in values if isinstance(value, Recording)]
    members = [*(of_kernel(one, _call_text(one)) for one in recorded), *map(of_launch, launched)]
    kernels = [value for value in values if _is_kernel(value)]
    callees = _callees(kernels)
    for kernel in kernels:
        bare, signatures = of_kernel(kernel), declared.signatures_of(kernel)
        known = {one.variant for one in members if one.name == bare.name and one.module in ("", bare.module)}
        if any(one.function is kernel for one in recorded) or (
            known and (ufuncs.is_ufunc(kernel) or not signatures)
        ):
            continue
        members += (
            bare._replace(variant=text, target=call(kernel)(*signature))
            for signature in signatures
            if (text := declared.signature_text(signature)) not in known
        )
        function = _python_function(kernel)
        is_helper = function and (id(kernel) in callees or python_stages.returns_value(function))
        if not (signatures or is_helper):
            members.append(bare)
    return members


def launched_from(
    path: Path, modules: Sequence[Mapping[str, Any]], kernels: Sequence[CapturedKernel]
) -> Iterator[CapturedKernel]:
    """Of a command's kernels, those that the path defines, holds or launches. A test's own are left out."""
    own = [of_kernel(value) for variables in modules for value in _values(variables) if _is_kernel(value)]
    for kernel in kernels:
        function = _python_function(_kernel_of(kernel))
        files = filter(
            None, (function and function.__code__.co_filename, kernel.source and kernel.source.file)
        )
        is_held = any(
            one.name == kernel.name and (not function or one.module == function.__module__) for one in own
        )
        if is_held or any(Path(file).resolve().is_relative_to(path.resolve()) for file in files):
            yield kernel


def by_config(member: Member) -> list[Member] | None:
    """A Triton kernel under each of its configs; None if no autotuner is around it."""
    kernel = call(member.target).function
    while triton_class(kernel) in WRAPPERS and not hasattr(kernel, "configs"):
        kernel = kernel.fn
    if triton_class(kernel) not in WRAPPERS:
        return None
    return [
        member._replace(variant=config_text(config), options={"config": number}, time=None)
        for number, config in enumerate(kernel.configs)
    ]


def _name_of(kernel: Any) -> str:
    function = _python_function(kernel) or getattr(kernel, "_pyfunc", kernel)  # cuTile's
    if hasattr(function, "__name__"):
        return ufuncs.display_name(function)
    return str(getattr(kernel, "name", type(kernel).__name__))


def _kernel_of(target: Any) -> Any:
    """None for a launch whose call cannot be worked out. Its row then says why."""
    with contextlib.suppress(Error):
        return call(target).function


def _module_of(target: Any) -> str:
    return str(getattr(_python_function(_kernel_of(target)), "__module__", None) or "")


def _values(variables: Mapping[str, Any]) -> Iterator[Any]:
    for name, value in list(variables.items()):
        if type(value) in (list, tuple, dict) and not name.startswith("__"):
            items = value.values() if isinstance(value, dict) else value
            yield from (item for item in items if isinstance(item, Recording))
        yield value


def _is_kernel(value: Any) -> bool:
    """A plain function or an @njit one is not taken for a kernel here."""
    if issubclass(type(value), FunctionType | ModuleType) or type(value).__name__ == "CPUDispatcher":
        return False
    try:
        if ufuncs.is_ufunc(value):
            return True
        if not any(frontend.accepts(Job(Call(value))) for frontend in frontends()):
            return False
    except Exception:  # a lazy import or a proxy may raise anything when it is looked at
        return False
    package = str(getattr(_python_function(value), "__module__", "")).partition(".")[0]
    return package not in _COMPILERS and not getattr(value, "targetoptions", {}).get("device")


def _callees(kernels: Sequence[Any]) -> set[int]:
    """The `id` of all that these kernels name, apart from themselves."""
    functions = ((kernel, function) for kernel in kernels if (function := _python_function(kernel)))
    return {
        id(value)
        for kernel, function in functions
        for _, value in values_named(function, names_in(function.__code__))
        if value is not kernel
    }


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
