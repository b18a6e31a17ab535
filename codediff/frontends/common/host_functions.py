"""Tells a function that launches kernels from a kernel, once it has failed to compile as one."""

import contextlib
import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

from codediff.model.errors import Error
from codediff.model.job import Call

_HOST_API = frozenset(
    {
        "to_device",
        "device_array",
        "device_array_like",
        "copy_to_host",
        "forall",
        "pinned_array",
        "as_cuda_array",
    }
)
_DEVICE_API = frozenset({"grid", "threadIdx", "blockIdx", "syncthreads", "atomic"})
_KERNELS = frozenset(
    {"CUDAUFuncDispatcher", "CUDAGeneralizedUFunc", "Reduce", "JITFunction", "Autotuner", "Heuristics"}
    | {"RawKernel", "ElementwiseKernel", "ReductionKernel"}
)
_MOST_FUNCTIONS = 200


def how_to_capture(name: str) -> str:
    return (
        f"call {name} in a cell that starts with `%%cuda_capture run`, or under "
        '`with codediff.capture() as run:`. Then run["name"] is a target for each kernel that it launched.'
    )


@contextlib.contextmanager
def advising_capture(call: Call) -> Iterator[None]:
    """Around the compile of a call. A host function's typing error would only mislead."""
    try:
        yield
    except Error as error:
        function = call.function
        if not inspect.isfunction(function) or call.config or _DEVICE_API & set(function.__code__.co_names):
            raise
        name = function.__name__
        if launches_kernels(function):
            raise Error(
                f"{name} is a host function: it launches kernels, and is not one itself.",
                f"Capture them: {how_to_capture(name)}",
            ) from None
        raise Error(
            error.cause, f"{error.fix} If it is a host function that launches kernels, {how_to_capture(name)}"
        ) from None


def launches_kernels(function: Any) -> bool:
    """Whether it, or a function that it names, uses the host's API or a kernel."""
    waiting, seen = [function], {function}
    while waiting and len(seen) < _MOST_FUNCTIONS:
        current = waiting.pop(0)
        codes = list(_codes(current.__code__))
        names = {name for code in codes for name in code.co_names}
        if names & _HOST_API:
            return True
        for name, value in values_named(current, names):
            kinds = [kind.__name__ for kind in type(value).__mro__]
            if _KERNELS.intersection(kinds) or (
                kinds[0].endswith("Dispatcher") and _is_launched(name, value, codes)
            ):
                return True
            if inspect.isfunction(value) and value not in seen:
                seen.add(value)
                waiting.append(value)
    return False


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def values_named(function: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
    """The globals, closure values and attributes of modules that a function reaches by these names."""
    scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            scope[name] = cell.cell_contents
    for name, value in scope.items():
        yield name, value
        if inspect.ismodule(value) and value.__name__.partition(".")[0] not in ("numba", "numpy"):
            yield from ((own, vars(value)[own]) for own in names if own in vars(value))
    if hasattr(function, "__wrapped__"):
        yield "", function.__wrapped__


def _is_launched(name: str, dispatcher: Any, codes: list[types.CodeType]) -> bool:
    """A GPU function that the code loads without calling it at once, as in `kernel[grid, block](...)`."""
    if not hasattr(dispatcher, "forall") or getattr(dispatcher, "targetoptions", {}).get("device"):
        return False
    for code in codes:
        instructions = list(dis.get_instructions(code))
        subscripts = any(one.opname == "BINARY_SUBSCR" or one.argrepr == "[]" for one in instructions)
        if subscripts and any(one.argval == name and "NULL" not in one.argrepr for one in instructions):
            return True
    return False
