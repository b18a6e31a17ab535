"""A copy of the user's arguments that can travel to a worker. The originals are only ever read."""

import ctypes
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Call
from codediff.model.launch import KernelCall, Pointer
from codediff.support.arrays import ArrayLayout, describe_array
from codediff.toolchain.driver import cu

Bytes = NDArray[np.uint8]
ALIGNMENT = 256  # of every allocation on a GPU


@dataclass(frozen=True)
class View:
    """An array argument, within the buffer that it shares with those it overlaps."""

    name: str
    buffer: int
    layout: ArrayLayout  # its address is an offset into the buffer

    def of(self, buffer: Bytes) -> NDArray[Any]:
        layout = self.layout
        return np.ndarray(
            layout.shape, layout.dtype, buffer, layout.address if layout.size else 0, layout.strides
        )


@dataclass(frozen=True)
class Plan:
    """One kernel's launch."""

    launch: Launch
    parameters: tuple[bytes | View, ...]
    cooperative: bool = False
    carveout: int | None = None

    @property
    def views(self) -> list[View]:
        """Each array once, though a memref passes its pointer twice."""
        return list({p.name: p for p in self.parameters if isinstance(p, View)}.values())


@dataclass(frozen=True)
class Binary:
    """What to run, and with which of the workload's plans."""

    image: bytes = field(repr=False)  # a cubin, or PTX for the driver to compile
    entry: str
    plan: int = 0
    max_registers: int | None = None  # for PTX
    launch: Launch | None = None  # in place of the plan's
    more_parameters: tuple[bytes, ...] = ()  # after the plan's


@dataclass(frozen=True, eq=False)
class Workload:
    buffers: tuple[Bytes, ...] = field(repr=False)
    misalignments: tuple[int, ...]  # of each buffer, since code may depend on it
    plans: tuple[Plan, ...]
    device: int = 0
    rtol: float | None = None
    atol: float | None = None
    flush_l2: bool = True
    # What arrays should hold afterwards, by name; "" stands for the one that the kernel writes.
    reference: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


def snapshot(calls: Sequence[KernelCall]) -> Workload:
    """Copy the calls' arrays. Those that overlap share a buffer, so they still do."""
    pointers = [
        parameter for call in calls for parameter in call.parameters if isinstance(parameter, Pointer)
    ]
    layouts = {pointer: describe_array(pointer.array) for pointer in pointers}
    groups: list[tuple[bool, int, int]] = []
    views: dict[Pointer, View] = {}
    for pointer, layout in sorted(layouts.items(), key=lambda item: (item[1].on_device, item[1].span)):
        if layout.dtype.hasobject:
            raise Error(f"The argument {pointer.name} holds Python objects.", "Pass an array of numbers.")
        low, high = layout.span
        if groups and groups[-1][0] == layout.on_device and low < groups[-1][2]:
            groups[-1] = layout.on_device, groups[-1][1], max(high, groups[-1][2])
        else:
            groups.append((layout.on_device, low, high))
        views[pointer] = View(
            pointer.name, len(groups) - 1, replace(layout, address=layout.address - groups[-1][1])
        )
    devices = {_device_of(low) for on_device, low, high in groups if on_device and high > low}
    if len(devices) > 1:
        raise Error("The arguments are on several GPUs.", "Put them all on one.")
    device = min(devices, default=0)
    plans = [
        Plan(
            c.launch,
            tuple(views[p] if isinstance(p, Pointer) else p.data for p in c.parameters),
            c.cooperative,
            c.carveout,
        )
        for c in calls
    ]
    buffers = tuple(_read(low, high - low, device if on_device else None) for on_device, low, high in groups)
    return Workload(
        buffers,
        tuple(low % (ALIGNMENT if on_device else 16) for on_device, low, _ in groups),
        tuple(plans),
        device,
    )


def with_reference(workload: Workload, reference: Any, call: Call, kernel_call: KernelCall) -> Workload:
    """Add what the user says is right: arrays by name, one array, or a function that computes either."""
    views = workload.plans[0].views
    if callable(reference):
        buffers = [buffer.copy() for buffer in workload.buffers]
        arrays = {p.name: p.array for p in kernel_call.parameters if isinstance(p, Pointer)}
        copies = {id(arrays[view.name]): view.of(buffers[view.buffer]) for view in views}

        def on_host(value: Any) -> Any:
            if isinstance(value, np.void) and id(value) in copies:
                return copies[id(value)][()]
            return tuple(map(on_host, value)) if type(value) is tuple else copies.get(id(value), value)

        returned = reference(
            *map(on_host, call.args or ()), **{k: on_host(v) for k, v in call.kwargs.items()}
        )
        reference = (
            {view.name: view.of(buffers[view.buffer]) for view in views} if returned is None else returned
        )
    named = reference if isinstance(reference, Mapping) else {"": reference}
    for name in named.keys() - {"", *(view.name for view in views)}:
        names = ", ".join(view.name for view in views)
        raise Error(f"reference= gives {name!r}, which is no array argument.", f"The arrays are: {names}.")
    return replace(workload, reference={name: _to_numpy(value) for name, value in named.items()})


def _to_numpy(value: Any) -> NDArray[Any]:
    for method in ("copy_to_host", "get", "cpu"):
        value = getattr(value, method)() if hasattr(value, method) else value
    return np.asarray(value).copy()  # np.array would ask a tensor for a copy in a way that it lacks


def _device_of(address: int) -> int:
    return int(
        cu.PointerGetAttribute(cu.types.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    )


def _read(address: int, size: int, device: int | None) -> Bytes:
    try:
        copy = np.empty(size, np.uint8)
    except MemoryError:
        raise Error(
            f"There is no memory for a copy of {size:,} bytes of arguments.", "Use smaller arrays."
        ) from None
    if size and device is None:
        ctypes.memmove(copy.ctypes.data, address, size)
    elif size:
        cu.CtxPushCurrent(cu.DevicePrimaryCtxRetain(device))
        try:
            cu.CtxSynchronize()  # work on any stream may still be writing it
            cu.MemcpyDtoH(copy.ctypes.data, address, size)
        finally:
            cu.CtxPopCurrent()
            cu.DevicePrimaryCtxRelease(device)
    return copy
