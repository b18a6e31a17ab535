"""Calls of a numba-cuda-mlir kernel. A saved binary is launched without that compiler, by its types' names."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from codediff.frontends.launching import Launcher, Packed, packed, stream_in, unlike_tuned
from codediff.model.errors import Error
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, cuda_launch
from codediff.support.arrays import describe_array, is_array

_ARRAY = re.compile(r"(?:readonly )?array\((\w+), (\d+)d, ([CFA])\)")
PLANNED_SHARED = "required_dynamic_shared_memory"  # in a compile's metadata: what its planners ask for


def own_launch_needed(kernel: Any) -> str | None:
    if kernel._launch_config_enabled or kernel._literal_arg_positions:
        return "Its code depends on the launch or on an argument's value."
    return "Its own launch reports its exceptions." if kernel.targetoptions.get("debug") else None


class MlirLauncher(Launcher):
    host_sets_variables = False

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        self._generation = getattr(interface.live, "_launch_config_generation", None)

    def divergence(self) -> str | None:
        is_same = getattr(self.interface.live, "_launch_config_generation", None) == self._generation
        return None if is_same else "Your kernel has been recompiled since it was tuned."

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        if kwargs or (isinstance(config, tuple) and len(config) > 4):
            raise Error("The launch has keywords or a cluster.", "Launch the kernel itself.")
        if reason := self.divergence():
            raise Error(reason)
        named = {f"number {n}": value for n, value in enumerate(args, 1)}
        return packed(bind(self.interface, config, named), stream_in(config))


def bind(interface: Interface, config: Any, values: Mapping[str, Any]) -> KernelCall:
    launch, details = cuda_launch(config), interface.details
    if not details.get("plain", True):
        raise Error(
            "codediff launches numba-cuda-mlir's kernels on arrays, numbers and tuples of them, without "
            "extensions or set-up callbacks.",
            "This one can be inspected and tuned for spills, but not timed.",
        )
    kinds = details.get("kinds", interface.signature)
    if launch is None or len(values) != len(kinds):
        raise unlike_tuned(interface, f"is given {len(values)} arguments")
    parameters = (
        parameter
        for kind, (name, value) in zip(kinds, values.items(), strict=True)
        for parameter in _parameters(interface, kind, name, value)
    )
    launch = replace(launch, shared=max(launch.shared, details.get("least_shared", 0)))
    return KernelCall(launch, tuple(parameters), details["cooperative"], details.get("carveout"))


def _parameters(interface: Interface, kind: Any, name: str, value: Any) -> Iterator[Scalar | Pointer]:
    """A kind is a type's name, or for a tuple its `fields` and `items`. An array is passed as a memref."""
    if isinstance(kind, Mapping):
        fields = list(getattr(value, "_fields", ()))
        if isinstance(value, tuple) and (fields, len(value)) == (kind["fields"], len(kind["items"])):
            for position, (own, item) in enumerate(zip(kind["items"], value, strict=True)):
                yield from _parameters(interface, own, f"{name}[{position}]", item)
            return
    elif array := _ARRAY.fullmatch(kind):
        layout = describe_array(value) if is_array(value) else None
        if (
            layout
            and (layout.type_name, len(layout.shape)) == (array[1], int(array[2]))
            and _has_order(layout, array[3])
        ):
            yield from (Pointer(name, value), Pointer(name, value), Scalar(bytes(8), fixed=True))  # an offset
            for number in (*layout.shape, *(stride // layout.dtype.itemsize for stride in layout.strides)):
                yield Scalar(struct.pack("<q", number), layout=True)
            return
    elif (
        kind in np.sctypeDict
        and (number := _number(kind, value, interface.details.get("declared", False))) is not None
    ):
        yield Scalar(number.tobytes(), integer=number.dtype.kind in "iub")
        return
    raise unlike_tuned(interface, f"{name} is of another type")


def _number(kind: str, value: Any, is_declared: bool) -> Any:
    """A declared signature converts a number within its kind, and an integer to a float."""
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        return None
    own = np.asarray(value)
    if own.dtype.name == kind:
        return own
    if not is_declared or own.dtype.kind not in "iuf" or np.dtype(kind).kind not in ("f", own.dtype.kind):
        return None
    with np.errstate(over="ignore"):
        converted = own.astype(kind)
    return converted if converted.dtype.kind == "f" or converted == own else None


def _has_order(layout: Any, order: str) -> bool:
    if layout.address % layout.dtype.alignment or any(
        stride % layout.dtype.itemsize for stride in layout.strides
    ):
        return False
    step = layout.dtype.itemsize
    for length, stride in list(zip(layout.shape, layout.strides, strict=True))[:: -1 if order == "C" else 1]:
        if order != "A" and length > 1 and stride != step:
            return False
        step *= length
    return True
