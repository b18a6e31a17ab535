"""Quick launches of numba-cuda-mlir's kernels.

Its launcher is compiled code, and quick. The time goes to the Python before it, which types and converts the
arguments. That is done once for each kind of arguments here, and its own launcher then gets what it always would.
"""

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba_cuda_mlir import descriptor
from numba_cuda_mlir.numba_cuda.cudadrv.devicearray import DeviceNDArray
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

from codediff.frontends.interception import swapped
from codediff.frontends.launching import reason_for
from codediff.frontends.numba.mlir.launcher import own_launch_needed
from codediff.frontends.routes import Route
from codediff.support.memo import BoundedDict

_NUMBERS = frozenset({bool, float, complex, *(np.dtype(code).type for code in "?bBhHiIlLefdFD")})
_ALIGNMENT = 16  # the most that an element needs; an array that lacks its own has another type
_types = BoundedDict[object, Any](4096)  # of other libraries' arrays, by all that those depend on


class _Plan(NamedTuple):
    argument_types: tuple[Any, ...]
    token: int  # by which the launcher tells signatures apart
    conversions: list[tuple[int, type]]  # of numbers, by their place among the flattened arguments
    synchronised: int | None  # the place of an array that names a stream; all of CuPy's name the same one
    route: Route


class QuickLauncher:
    """It needs no hook. `route_of` is given the dispatcher and the argument types, after their first launch."""

    def __init__(self, route_of: Callable[[Any, tuple[Any, ...]], Route]) -> None:
        self._route_of = route_of
        self._usual_call, self._usual_item = (
            descriptor._ArgMarshaller.__call__,
            descriptor.MLIRDispatcher.__getitem__,
        )
        self._plans = BoundedDict[Hashable, _Plan | None](4096)
        self._configured = BoundedDict[Hashable, Any](256)

    def configure(self, kernel: Any, config: Any) -> Any:
        """Stands in for `kernel[config]`."""
        try:
            marshaller = self._configured.get((kernel, config))
        except TypeError:  # a list among the dimensions
            return self._usual_item(kernel, config)
        if marshaller is None or kernel.extensions or not _is_plain(marshaller):
            marshaller = self._configured.remember((kernel, config), self._usual_item(kernel, config))
        return marshaller

    def call(self, marshaller: Any, args: Sequence[Any]) -> Any:
        """Stands in for `marshaller(*args)`."""
        flat: list[Any] = []
        try:
            kinds = _read(args, flat) if _is_plain(marshaller) else None
            plan = self._plans.get(_key(marshaller._dispatcher, kinds)) if kinds else None
        except Exception:  # it raises its own error, if the fault is the caller's
            kinds = plan = None
        if plan and plan.route.quick < plan.route.quick_limit:
            return _launch(plan, marshaller, args, flat)
        result = self._usual_call(marshaller, *args)
        if kinds and (key := _key(marshaller._dispatcher, kinds)) not in self._plans:
            try:
                plan = self._plan(marshaller, args, flat)
            except Exception as error:
                reason_for(error)
            self._plans.remember(key, plan)
        return result

    def _plan(self, marshaller: Any, args: Sequence[Any], flat: Sequence[Any]) -> _Plan | None:
        kernel, passed = marshaller._dispatcher, list[Any]()
        if own_launch_needed(kernel):
            return None
        converted = [marshaller._maybe_copy_to_device_item(value) for value in args]
        converted, argtypes = marshaller._coerce_to_overload(
            converted, [typeof(value) for value in converted]
        )
        descriptor._flatten_arg(converted, passed)
        pairs = enumerate(zip(flat, passed, strict=True))
        cupy = sys.modules.get("cupy")
        return _Plan(
            tuple(argtypes),
            kernel._dispatch_token_for(argtypes),
            [(place, type(new)) for place, (old, new) in pairs if type(new) is not type(old)],
            next((place for place, value in enumerate(flat) if cupy and type(value) is cupy.ndarray), None),
            self._route_of(kernel, tuple(argtypes)),
        )


@contextlib.contextmanager
def launching_quickly(route_of: Callable[[Any, tuple[Any, ...]], Route]) -> Iterator[None]:
    quick = QuickLauncher(route_of)
    with (
        swapped(
            descriptor._ArgMarshaller, "__call__", lambda marshaller, *args: quick.call(marshaller, args)
        ),
        swapped(
            descriptor.MLIRDispatcher, "__getitem__", lambda kernel, config: quick.configure(kernel, config)
        ),
    ):
        yield


def _is_plain(marshaller: Any) -> bool:
    """Whether nothing but the arguments' types decides what is launched."""
    kernel = marshaller._dispatcher
    return marshaller._kernel_dispatcher is kernel._c and not (
        marshaller._extensions
        or kernel._requires_launch_config
        or kernel._literal_arg_positions
        or kernel._launch_lock
        or descriptor._planner_registry.has_planners
        or vars(descriptor._compile_arg_types)  # a compile is under way on this thread
    )


def _key(kernel: Any, kinds: list[object]) -> Hashable:
    return kernel._c, kernel._can_compile, len(kernel.overloads), *kinds


def _read(args: Sequence[Any], flat: list[Any]) -> list[object]:
    """A kind for each argument, which settles its type. It raises for any other argument."""
    kinds: list[object] = []
    for value in args:
        kind: Any = type(value)
        if issubclass(kind, tuple) and not hasattr(kind, "_numba_type_"):
            kinds.append((kind, *_read(value, flat)))
            continue
        if kind is DeviceNDArray:
            kind = value._numba_type_._code
        elif not (kind in _NUMBERS or (kind is int and abs(value) < 2**63)):
            layout = _layout(value)
            kind = kind, (_types.get(layout) or _types.remember(layout, typeof(value)))._code
        kinds.append(kind)
        flat.append(value)
    return kinds


def _layout(array: Any) -> Hashable:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if cupy and type(array) is cupy.ndarray:
        return array.dtype, array.shape, array.strides, array.data.ptr % _ALIGNMENT
    if (
        torch
        and type(array) is torch.Tensor
        and array.is_cuda
        and not (array.requires_grad or array.is_conj())
    ):
        return array.dtype, array.shape, array.stride(), array.data_ptr() % _ALIGNMENT
    raise TypeError(f"a {type(array).__name__} has no quick launch")


def _launch(plan: _Plan, marshaller: Any, args: Sequence[Any], flat: list[Any]) -> Any:
    if plan.synchronised is not None:
        descriptor._sync_cuda_array_interface_stream(flat[plan.synchronised])
    route, shape = plan.route, marshaller._available_launch_config
    reason: str | None = route.obstacle
    if route.tuned and not shape["cluster"]:
        config = shape["grid"], shape["block"], marshaller._launch_stream or 0, shape["sharedmem"] or 0
        reason = route.tuned.attempt(config, args, {})
    route.count(reason, quick=True)
    if reason is None:
        return None
    for place, kind in plan.conversions:
        flat[place] = kind(flat[place])
    state = descriptor._compile_arg_types
    state.types = plan.argument_types  # the launcher asks for the code again in each new context
    try:
        return marshaller._launcher(*flat, _dispatch_token=plan.token)
    except RuntimeError as error:
        descriptor._raise_as_cuda_error(error)
    finally:
        del state.types
