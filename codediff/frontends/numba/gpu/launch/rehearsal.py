"""Launches that cost the host what a captured one did, and do nothing on the GPU."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.args import ArgHint

from codediff.frontends.interception import Rehearsal
from codediff.frontends.numba.gpu.arguments import Spans
from codediff.frontends.numba.gpu.launch.host_arrays import unwritten_parameters

_GRID = 128  # Numba warns of a smaller one


def of_launch(kernel: Any, args: Sequence[Any]) -> Rehearsal | None:
    """The rehearsal of a launch. It keeps none of the arrays alive."""
    if kernel.debug or kernel.extensions:
        return None
    return functools.partial(_launch, kernel, [_maker(value) for value in args])


def of_conversion(array: Any) -> Rehearsal:
    """The rehearsal of a call of `cuda.as_cuda_array`."""
    make = _maker(array)
    return lambda: functools.partial(lambda array: cuda.as_cuda_array(array), make())


def _launch(kernel: Any, makers: Sequence[Callable[[], Any]]) -> Callable[[], None]:
    args = [make() for make in makers]
    idle = _idle_kernel(len(args), _written_host_arrays(kernel, args))
    return lambda: idle[_GRID, 1](*args)


def _maker(value: Any) -> Callable[[], Any]:
    """Makes an argument of the same kind. Only an array on the host needs the same size, for its copies."""
    if isinstance(value, tuple):
        parts = [_maker(part) for part in value]
        return lambda: tuple(make() for make in parts)
    if isinstance(value, ArgHint):
        hint, make = type(value), _maker(value.value)
        return lambda: hint(make())
    if not getattr(value, "ndim", 0):
        return lambda: value  # a number or a record
    library, small = type(value).__module__.partition(".")[0], (2,) * value.ndim
    if library == "torch":
        return functools.partial(sys.modules["torch"].empty, small, dtype=value.dtype, device=value.device)
    if library == "cupy":
        return functools.partial(sys.modules["cupy"].empty, small, value.dtype)
    if hasattr(value, "__cuda_array_interface__"):
        return functools.partial(cuda.device_array, small, value.dtype)
    return functools.partial(np.ones, value.shape, value.dtype)


def _written_host_arrays(kernel: Any, args: Sequence[Any]) -> tuple[int, ...]:
    """The positions of those that a quick launch must copy back."""
    positions = [position for position, value in enumerate(args) if isinstance(value, np.ndarray)]
    unwritten = unwritten_parameters(kernel) if positions else ()
    return tuple(
        position
        for position in positions
        if max(Spans(kernel.argument_types[: position + 1]).pointers) not in unwritten
    )


@functools.cache
def _idle_kernel(count: int, written: tuple[int, ...]) -> Any:
    """No thread takes its branch, which no compiler can know."""
    names = ", ".join(f"a{position}" for position in range(count))
    stores = "".join(f"; a{position}.flat[i] = a{position}.flat[0]" for position in written)
    scope = {"cuda": cuda}
    exec(f"def idle({names}):\n    i = cuda.grid(1)\n    if i == {_GRID}: pass{stores}", scope)
    return cuda.jit(scope["idle"])
