"""A Warp launch: its kernel, its shape and its raw parameters."""

import ctypes
import inspect
import math
import re
from typing import Any, NamedTuple

import numpy as np
import warp
from warp._src import context, types

from codediff.model.errors import Error
from codediff.model.geometry import MAX_GRID, Launch
from codediff.model.job import Call
from codediff.model.launch import KernelCall, Pointer, Scalar, Struct

_DEFAULT_BLOCK = 256
_LAUNCH = inspect.signature(context.launch)
_HANDLES = re.compile(r"wp::(mesh|bvh|volume|hash_grid|texture|tile_mesh|tile_bvh)_")


class WarpCall(NamedTuple):
    kernel: Any  # of a generic kernel, the overload for these arguments
    dim: tuple[int, ...] | None
    args: tuple[Any, ...] | None
    block_dim: int
    max_blocks: int = 0
    adjoint: bool = False
    stream: Any = None
    device: Any = None

    def shape(self, shared: int) -> Launch | None:
        if self.dim is None:
            return None
        blocks = -(-math.prod(self.dim) // self.block_dim)
        if self.kernel.grid_stride:
            grid = min(blocks, self.max_blocks if self.max_blocks > 0 else MAX_GRID[0]), 1, 1
        else:  # Warp folds a long grid into three axes
            x = min(blocks, 2**24 // self.block_dim)
            rows = -(-blocks // max(x, 1))
            grid = x, max(1, min(rows, MAX_GRID[1])), max(1, -(-rows // MAX_GRID[1]))
        return Launch(grid, (self.block_dim, 1, 1), shared)


def read_call(call: Call, block_dim: int | None = None) -> WarpCall:
    if isinstance(call.function, warp.Kernel):
        named = {"kernel": call.function, "dim": call.config, **call.kwargs}
        args = call.args
    else:
        named = dict(_LAUNCH.bind(*call.args or (), **call.kwargs).arguments)
        args = (*named.get("inputs", ()), *named.get("outputs", ()))
    kernel, block = named["kernel"], block_dim or named.get("block_dim") or _DEFAULT_BLOCK
    if not isinstance(kernel, warp.Kernel):
        raise Error(f"wp.launch is given a {type(kernel).__name__}.", "Give it a function with @wp.kernel.")
    if args is not None and len(args) != len(kernel.adj.args):
        raise Error(
            f"{kernel.key} takes {len(kernel.adj.args)} arguments, and is given {len(args)}.",
            "Give one for each parameter.",
        )
    dim = None if named["dim"] is None else context._normalize_launch_dim(named["dim"])[0]
    if dim and getattr(call.function, "__name__", "") == "launch_tiled":
        dim = (*dim, block)
    if kernel.is_generic:
        if args is None:
            raise Error(
                f"Warp compiles {kernel.key} for its arguments.", f"Write a call: {kernel.key}[n](x, y)."
            )
        typed = [warp.array(v, device="cpu", copy=False) if isinstance(v, np.ndarray) else v for v in args]
        kernel = kernel.add_overload(kernel.infer_argument_types(typed))
    rest = {name: named[name] for name in ("max_blocks", "adjoint", "stream", "device") if name in named}
    return WarpCall(kernel, dim, args, block, **rest)


def element_types(kernel: Any) -> frozenset[str]:
    arrays = (parameter.type for parameter in kernel.adj.args if types.is_array(parameter.type))
    scalars = (getattr(array.dtype, "_wp_scalar_type_", array.dtype) for array in arrays)
    return frozenset(scalar.__name__ for scalar in scalars if isinstance(scalar, type))


def signature(kernel: Any) -> tuple[str, ...]:
    return tuple(types.type_repr(parameter.type) for parameter in kernel.adj.args)


def device_of(call: WarpCall) -> Any:
    return call.stream.device if call.stream else warp.get_device(call.device)


def is_plain(kernel: Any, source: str) -> bool:
    """Whether its parameters are all that its launch needs."""
    options = kernel.module.options | kernel.options
    is_deterministic = options["deterministic"] != warp.config.DeterministicMode.NOT_GUARANTEED
    return options.get("cluster_dim", 1) == 1 and not is_deterministic and not _HANDLES.search(source)


def not_plain() -> Error:
    return Error(
        "codediff launches Warp's forward kernels on plain arrays, vectors and numbers, without meshes, volumes, "
        "clusters or deterministic atomics.",
        "This one can be inspected and tuned for spills, but not timed.",
    )


def bind(call: WarpCall, shape: Launch) -> KernelCall:
    kernel = call.kernel
    parameters: list[Scalar | Struct] = [
        Scalar(bytes(context._build_launch_bounds_from_tuple(call.dim, kernel.adj.kernel_dim)))
    ]
    for parameter, value in zip(kernel.adj.args, call.args or (), strict=True):
        is_plain_array = types.matches_array_class(parameter.type, warp.array) and value is not None
        try:
            packed = _packed(kernel, parameter, value)
        except (AttributeError, RuntimeError, ValueError, TypeError) as error:
            raise Error(str(error), "Pass arguments of the kernel's types.") from None
        if is_plain_array:
            if packed.ndim != parameter.type.ndim:
                raise Error(
                    f"{parameter.label} has {packed.ndim} axes.", f"Pass an array with {parameter.type.ndim}."
                )
            own = types.array_t.from_buffer_copy(packed)
            own.grad = 0  # only a backward kernel reads it
            on_host = isinstance(value, warp.array) and value.device.is_cpu
            parameters.append(
                Struct(bytes(own), ((0, Pointer(parameter.label, value.numpy() if on_host else value)),))
            )
        elif value is not None and _holds_an_array(type(packed)):
            raise not_plain()
        else:
            parameters.append(Scalar(bytes(packed)))
    return KernelCall(shape, tuple(parameters))


def _packed(kernel: Any, parameter: Any, value: Any) -> Any:
    """Warp packs an array only for the device that holds it, and asks no more of another library's."""
    if not isinstance(value, warp.array) and hasattr(value, "__cuda_array_interface__"):
        return types.array_ctype_from_interface(value.__cuda_array_interface__, parameter.type.dtype)
    device = value.device if isinstance(value, warp.array) else "cpu"
    return context.pack_arg(kernel, parameter.type, parameter.label, value, device)


def _holds_an_array(kind: Any) -> bool:
    """Whether an argument holds an array, as a `wp.struct` or an indexed array may."""
    is_structure = issubclass(kind, ctypes.Structure)
    return kind is types.array_t or (
        is_structure and any(_holds_an_array(field[1]) for field in kind._fields_)
    )
