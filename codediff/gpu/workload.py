"""A copy of the user's arguments that can travel to a worker. The originals are left as they were."""

import contextlib
import ctypes
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Call
from codediff.model.launch import KernelCall, ModuleVariable, Pointer, Scalar, Struct
from codediff.support.arrays import ArrayLayout, describe_array
from codediff.toolchain.device import current_device, device_of, entered
from codediff.toolchain.driver import cu

Bytes = NDArray[np.uint8]
ALIGNMENT = 256  # of every allocation on a GPU
GROWTH = 2**20  # bytes by which a derived input may lengthen a buffer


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
class ViewsInStruct:
    data: bytes
    views: tuple[tuple[int, View], ...]  # each at its pointer's offset


@dataclass(frozen=True)
class Plan:
    """One kernel's launch."""

    launch: Launch
    parameters: tuple[bytes | View | ViewsInStruct, ...]
    cooperative: bool = False
    carveout: int | None = None
    variables: tuple[tuple[ModuleVariable, bytes | None], ...] = ()  # each with what the user's module holds
    layouts: frozenset[int] = frozenset()  # the parameters that are an array's shape or strides
    integers: frozenset[int] = frozenset()  # those that are integer arguments
    fixed: frozenset[int] = frozenset()  # those that no launch can change
    names: Mapping[int, str] = field(default_factory=dict)  # of those scalars whose argument is known

    @property
    def views(self) -> list[View]:
        """Each array once, though a memref passes its pointer twice."""
        views = [p for p in self.parameters if isinstance(p, View)]
        views += (view for p in self.parameters if isinstance(p, ViewsInStruct) for _, view in p.views)
        return list({view.name: view for view in views}.values())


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
    # A program that runs there keeps the clock up, and would lose the time of a warm-up.
    is_gpu_busy: bool = False
    # What arrays should hold afterwards, by name; "" stands for the one that the kernel writes.
    reference: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True, eq=False)
class Input:
    """Arguments on which a binary is checked: a workload's own, or ones derived from them."""

    plan: Plan
    lengths: tuple[int, ...]  # of each buffer; one that has grown repeats its content
    fills: Mapping[int, Bytes] = field(default_factory=dict, repr=False)  # repeated, in place of the content
    changes: Mapping[str, str] = field(default_factory=dict)  # what is not as in the user's call, and how
    has_usual_values: bool = True  # only flags, counts and sizes differ from the user's
    key: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def given(cls, workload: Workload) -> "Input":
        return cls(workload.plans[0], tuple(map(len, workload.buffers)))


def snapshot(calls: Sequence[KernelCall], device: int | None = None, stream: int | None = None) -> Workload:
    """Copy the calls' arrays. Those that overlap share a buffer, so they still do.

    It waits for all of the GPU's work, or else for one `stream` alone, which disturbs no graph that is being recorded.
    """
    layouts = {pointer: describe_array(pointer.array) for call in calls for pointer in call.pointers}
    regions: list[_Region] = []
    views: dict[Pointer, View] = {}
    for pointer, layout in sorted(layouts.items(), key=lambda item: (item[1].on_device, item[1].span)):
        if layout.dtype.hasobject:
            raise Error(f"The argument {pointer.name} holds Python objects.", "Pass an array of numbers.")
        if layout.size and not layout.address:
            raise Error(
                f"The argument {pointer.name} has a shape but no values.",
                "Pass a tensor that is not meta or fake.",
            )
        low, high = layout.span
        if regions and regions[-1].on_device == layout.on_device and low < regions[-1].high:
            regions[-1] = regions[-1]._replace(high=max(high, regions[-1].high))
        else:
            regions.append(_Region(layout.on_device, low, high))
        inside = replace(layout, address=layout.address - regions[-1].low, stream=None)
        views[pointer] = View(pointer.name, len(regions) - 1, inside)
    holders = {
        device_of(region.low) for region in regions if region.on_device and region.high > region.low
    } - {None}
    if len(holders) > 1:
        raise Error("The arguments are on several GPUs.", "Put them all on one.")
    holder = holders.pop() if holders else current_device()
    assert holder is not None
    with _hooks_run([hook for call in calls for hook in call.hooks], regions, holder):
        buffers = tuple(region.read(holder, stream) for region in regions)
    misalignments = tuple(region.low % (ALIGNMENT if region.on_device else 16) for region in regions)
    plans = tuple(_plan(call, views, stream) for call in calls)
    return Workload(buffers, misalignments, plans, holder if device is None else device)


def download(address: int, size: int) -> Bytes:
    """Copies memory to the host from the current context."""
    copy = _room(size)
    if size:
        cu.MemcpyDtoH(copy.ctypes.data, address, size)
    return copy


def with_reference(workload: Workload, reference: Any, call: Call, kernel_call: KernelCall) -> Workload:
    """Add what the user says is right: arrays by name, one array, or a function that computes either."""
    views = workload.plans[0].views
    if callable(reference):
        buffers = [buffer.copy() for buffer in workload.buffers]
        arrays = {pointer.name: pointer.array for pointer in kernel_call.pointers}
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


class _Region(NamedTuple):
    on_device: bool
    low: int
    high: int

    def read(self, device: int, stream: int | None = None) -> Bytes:
        copy = _room(self.high - self.low)
        if not (self.on_device and copy.size):
            ctypes.memmove(copy.ctypes.data, self.low, copy.size)
            return copy
        with entered(device):
            if stream is None:
                cu.CtxSynchronize()  # work on any stream may still be writing it
            cu.MemcpyDtoHAsync(copy.ctypes.data, self.low, copy.size, stream or 0)
            cu.StreamSynchronize(stream or 0)
        return copy

    def write(self, content: Bytes, device: int) -> None:
        if not self.on_device:
            ctypes.memmove(self.low, content.ctypes.data, content.size)
            return
        with entered(device):
            cu.MemcpyHtoD(self.low, content.ctypes.data, content.size)
            cu.CtxSynchronize()


@contextlib.contextmanager
def _hooks_run(hooks: Sequence[Callable[[], Any]], regions: Sequence[_Region], device: int) -> Iterator[None]:
    """A hook may name the user's arrays by closure, so it gets the originals, and they are put back afterwards."""
    before = {region: region.read(device) for region in regions} if hooks else {}
    try:
        for hook in hooks:
            try:
                hook()
            except Exception as error:  # it is the user's code
                raise Error(
                    f"A hook of the kernel fails on these arguments: {error!r}.",
                    "Pass what a real launch would get.",
                ) from error
        yield
    finally:
        for region, content in before.items():
            if not np.array_equal(region.read(device), content):
                region.write(content, device)


def _plan(call: KernelCall, views: Mapping[Pointer, View], stream: int | None) -> Plan:
    def copied(parameter: Scalar | Pointer | Struct) -> bytes | View | ViewsInStruct:
        if isinstance(parameter, Struct):
            return ViewsInStruct(
                parameter.data, tuple((at, views[inner]) for at, inner in parameter.pointers)
            )
        return views[parameter] if isinstance(parameter, Pointer) else parameter.data

    variables = tuple((variable, _content(variable, stream)) for variable in call.variables)
    scalars = {index: own for index, own in enumerate(call.parameters) if isinstance(own, Scalar)}
    return Plan(
        call.launch,
        tuple(map(copied, call.parameters)),
        call.cooperative,
        call.carveout,
        variables,
        layouts=frozenset(index for index, scalar in scalars.items() if scalar.layout),
        integers=frozenset(index for index, scalar in scalars.items() if scalar.integer),
        fixed=frozenset(index for index, scalar in scalars.items() if scalar.fixed),
        names={index: scalar.name for index, scalar in scalars.items() if scalar.name},
    )


def _content(variable: ModuleVariable, stream: int | None) -> bytes | None:
    if variable.address is None:
        return None
    content = _Region(True, variable.address, variable.address + variable.size).read(current_device(), stream)
    words = np.unique(content[: content.size // 8 * 8].view(np.uint64))
    if any(device_of(int(word)) is not None for word in words[(words >= 2**32) & (words < 2**48)][-4096:]):
        raise Error(
            f"The kernel's variable {variable.name} holds an address on the GPU, which is good in this process only.",
            "Pass that array as an argument, so that it can be copied to the measuring process.",
        )
    return content.tobytes()


def _room(size: int) -> Bytes:
    try:
        return np.empty(size, np.uint8)
    except MemoryError:
        raise Error(
            f"There is no memory for a copy of {size:,} bytes of arguments.", "Use smaller arrays."
        ) from None
