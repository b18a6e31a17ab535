"""The launch that a call of a CUDA ufunc or gufunc would make.

Numba's own host code chooses the signature and broadcasts, with NumPy arrays where it would allocate or copy.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from codediff.frontends.common.forall import ForAll
from codediff.model.errors import Error
from codediff.model.job import Call

_ONLY_TYPES = Error("The ufunc is given types, and a launch needs values.", "Pass the arrays themselves.")


class _Reached(Exception):
    """Carries the kernel, its number of tasks and its arguments out of Numba's host code."""


def is_ufunc(target: Any) -> bool:
    kind = type(target)
    return kind.__name__ in ("CUDAUFuncDispatcher", "CUDAGeneralizedUFunc") and "numba" in kind.__module__


def display_name(function: Any) -> str:
    """A ufunc's kernel goes by the name of the user's function."""
    return re.sub(r"^__(vectorized|gufunc)_", "", function.__name__)


def signatures_of(ufunc: Any) -> list[tuple[Any, ...]]:
    """For each of its signatures, the types of contiguous inputs with one axis to loop over."""
    from numba.cuda import types
    from numba.cuda.np.numpy_support import from_dtype

    if hasattr(ufunc, "functions"):
        return [tuple(types.Array(from_dtype(one), 1, "C") for one in dtypes) for dtypes in ufunc.functions]
    ranks = [len(core) + 1 for core in ufunc.engine.sin]
    return [
        tuple(types.Array(from_dtype(one), rank, "C") for one, rank in zip(dtypes, ranks, strict=True))
        for dtypes in ufunc.kernelmap
    ]


def launch_of(call: Call) -> Call:
    from codediff.frontends.numba.gpu.arguments import is_type

    ufunc, name = call.function, call.function.__name__
    if call.args is None:
        raise Error(f"The kernel of the ufunc {name} depends on its arguments.", f"Write a call: {name}(x).")
    has_types = any(map(is_type, call.args))
    try:
        _run_host_code(
            ufunc, [_example(arg) if is_type(arg) else arg for arg in call.args], dict(call.kwargs)
        )
    except _Reached as reached:
        kernel, tasks, arrays = reached.args
    except (TypeError, ValueError, AssertionError, NotImplementedError) as error:
        raise Error(
            f"The ufunc {name} does not take these arguments: {error}",
            "Pass arrays with the types of one of its signatures, and shapes that broadcast.",
        ) from None
    config = None if has_types else ForAll(tasks)
    return Call(kernel, config, tuple(map(_as_on_device, arrays)), {}, _ONLY_TYPES if has_types else None)


def _example(argtype: Any) -> Any:
    from numba.cuda.np.numpy_support import as_dtype

    if hasattr(argtype, "ndim"):
        return np.zeros((2,) * argtype.ndim, as_dtype(argtype.dtype))
    return as_dtype(argtype).type(0)


def _as_on_device(array: Any) -> Any:
    """A copy on the GPU can be written, whatever its original allows."""
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return array
    core = array[tuple(slice(None if stride else 1) for stride in array.strides)].copy("K")
    strides = [own if stride else 0 for own, stride in zip(core.strides, array.strides, strict=True)]
    return _strided(core, array.shape, strides)


def _strided(array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    return np.lib.stride_tricks.as_strided(array, shape, strides)


def _run_host_code(ufunc: Any, args: list[Any], kwargs: dict[str, Any]) -> NoReturn:
    from numba.cuda import vectorizers

    class OnHost:
        def to_device(self, array: Any, stream: Any = 0) -> Any:
            return array

        def allocate_device_array(self, shape: Any, dtype: Any, stream: Any = 0) -> Any:
            return np.zeros(shape, dtype)

        def launch(self, kernel: Any, tasks: int, stream: Any, arrays: Any) -> None:
            raise _Reached(kernel, tasks, arrays)

        def launch_kernel(self, kernel: Any, tasks: int, arrays: Any) -> None:
            raise _Reached(kernel, tasks, arrays)

    class Generalized(vectorizers.CUDAGeneralizedUFunc):  # type: ignore[misc]
        _call_steps = type("Steps", (OnHost, vectorizers._CUDAGUFuncCallSteps), {})

        def _broadcast_scalar_input(self, array: Any, length: int) -> Any:
            if isinstance(array, np.ndarray):
                return _strided(array, (length,), (0,))
            return super()._broadcast_scalar_input(array, length)

        def _broadcast_add_axis(self, array: Any, shape: Any) -> Any:
            if isinstance(array, np.ndarray):
                return _strided(array, shape, (0,) * (len(shape) - array.ndim) + array.strides)
            return super()._broadcast_add_axis(array, shape)

    if isinstance(ufunc, vectorizers.CUDAGeneralizedUFunc):
        generalized = copy.copy(ufunc)
        generalized.__class__ = Generalized
        generalized(*args, **kwargs)
    else:
        mechanism: Any = type("Mechanism", (OnHost, vectorizers.CUDAUFuncMechanism), {})
        mechanism.call(ufunc.functions, args, kwargs)
    raise NotImplementedError("it launches nothing")
