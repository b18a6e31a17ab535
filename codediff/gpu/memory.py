"""A workload's buffers on the GPU, each between two guard zones."""

import itertools
from dataclasses import replace

import numpy as np

from codediff.gpu.comparison import Array, Numbers, Tolerance
from codediff.gpu.context import Context, Kernel
from codediff.gpu.tracing import PAGE_BITS
from codediff.gpu.workload import (
    ALIGNMENT,
    GROWTH,
    Binary,
    Bytes,
    Input,
    Plan,
    View,
    ViewsInStruct,
    Workload,
    download,
)
from codediff.model.errors import Error
from codediff.model.guards import Span
from codediff.support.arrays import with_addresses
from codediff.toolchain.driver import cu

GUARD_BYTES = 64 * 1024
_SPARE_BYTES = 256 * 2**20  # for code and for threads' stacks


class Memory:
    """Three copies of each buffer: as the user gave it, as launches leave it, and as the baseline left it."""

    def __init__(self, context: Context, workload: Workload) -> None:
        self._context, self._workload = context, workload
        self._starts = [GUARD_BYTES + offset for offset in workload.misalignments]
        self.given = self.input = Input.given(workload)  # `input` is what `restore` puts in place
        self.all = list(range(len(workload.buffers)))
        # In whole pages, so that an address's page tells its buffer.
        room = [-(-(self._size(index) + GROWTH) >> PAGE_BITS) << PAGE_BITS for index in self.all]
        needed, (free, _) = 3 * sum(room) + _SPARE_BYTES, cu.MemGetInfo()
        if needed > free:
            raise Error(
                f"Checking needs three copies of the arguments, {needed / 2**30:.1f} GiB of GPU memory, "
                f"and {free / 2**30:.1f} GiB is free.",
                "Use smaller arrays, or free GPU memory; arrays passed from the host take none in "
                "this process.",
            )
        self._given, self._working, self._kept = ([int(cu.MemAlloc(size)) for size in room] for _ in range(3))
        self._pattern = np.random.default_rng(0).integers(1, 255, GUARD_BYTES + 3 * ALIGNMENT, np.uint8)
        self._pattern_on_gpu = int(cu.MemAlloc(self._pattern.size))
        context.upload(self._pattern_on_gpu, self._pattern)
        for index, buffer in enumerate(workload.buffers):
            self._write_guards(self._given[index], index)
            if buffer.size:
                context.upload(self._given[index] + self._starts[index], buffer)
        cu.CtxSynchronize()

    def load(self, binary: Binary) -> Kernel:
        return self._context.load(binary, *self.bound(binary))

    def bound(self, binary: Binary) -> tuple[Plan, list[bytes]]:
        """The binary's launch on the current input, and its parameters."""
        plan = self._workload.plans[binary.plan] if binary.plan else self.input.plan
        values = [*map(self._value, plan.parameters), *binary.more_parameters]
        return replace(plan, launch=binary.launch or plan.launch), values

    def spans(self) -> list[Span]:
        starts = (address + start for address, start in zip(self._working, self._starts, strict=True))
        return [(start, start + length) for start, length in zip(starts, self.input.lengths, strict=True)]

    def restore(self, indices: list[int]) -> None:
        for index in indices:
            if index in self.input.fills or self.input.lengths[index] != self.given.lengths[index]:
                self._refill(index)
            else:
                self._copy(self._working[index], self._given[index], self._size(index))

    def keep(self) -> None:
        for index in self.all:
            self._copy(self._kept[index], self._working[index], self._size(index))

    def written(self) -> list[int]:
        return self._unlike(self._given)

    def unlike_kept(self, patience: float | None = None) -> list[int]:
        return self._unlike(self._kept, patience)

    def read(self, index: int, kept: bool = False) -> Bytes:
        return self._download(index, self._starts[index], self.input.lengths[index], kept)

    def overrun(self, index: int) -> str | None:
        """Which guard zone was written, if one was."""
        for where, (offset, size) in zip(("before", "after"), self._guards(index), strict=True):
            if not np.array_equal(self._download(index, offset, size), self._pattern[:size]):
                return where
        return None

    def compare(
        self, view: View, numbers: Numbers, tolerance: Tolerance
    ) -> tuple[int, int, float, float] | None:
        """An array beside what the baseline left there; None unless it is all of its buffer, and aligned."""
        index, start = view.buffer, self._starts[view.buffer]
        if numbers.length * numbers.size != self.input.lengths[index] or start % numbers.size:
            return None
        return self._context.compare(
            self._working[index] + start, self._kept[index] + start, numbers, tolerance
        )

    def read_element(self, view: View, position: int, kept: bool = False) -> Array:
        """Reads an element of a contiguous array, by its place in memory."""
        dtype = view.layout.dtype
        offset = self._starts[view.buffer] + view.layout.address + position * dtype.itemsize
        return self._download(view.buffer, offset, dtype.itemsize, kept).view(dtype)

    def _unlike(self, others: list[int], patience: float | None = None) -> list[int]:
        pairs = [(self._working[index], others[index], self._size(index)) for index in self.all]
        return list(itertools.compress(self.all, self._context.differ(pairs, patience)))

    def _refill(self, index: int) -> None:
        """The content doubles on the GPU until it fills the buffer, so a huge array costs the host nothing."""
        start, length = self._working[index] + self._starts[index], self.input.lengths[index]
        fill = self.input.fills.get(index)
        self._write_guards(self._working[index], index)
        if not (done := min(length, self.given.lengths[index] if fill is None else fill.size)):
            return
        if fill is None:
            self._copy(start, self._given[index] + self._starts[index], done)
        else:
            self._context.upload(start, fill[:done])
        while done < length:
            self._copy(start + done, start, min(done, length - done))
            done *= 2

    def _write_guards(self, address: int, index: int) -> None:
        for offset, size in self._guards(index):
            self._copy(address + offset, self._pattern_on_gpu, size)

    def _copy(self, target: int, source: int, size: int) -> None:
        cu.MemcpyDtoDAsync(target, source, size, self._context.stream)

    def _value(self, parameter: bytes | View | ViewsInStruct) -> bytes:
        if isinstance(parameter, ViewsInStruct):
            return with_addresses(parameter.data, [(at, self._address(view)) for at, view in parameter.views])
        return self._address(parameter).to_bytes(8, "little") if isinstance(parameter, View) else parameter

    def _address(self, view: View) -> int:
        return self._working[view.buffer] + self._starts[view.buffer] + view.layout.address

    def _size(self, index: int) -> int:
        """An allocation's size, with its guard zones."""
        return (self.input.lengths[index] // ALIGNMENT + 2) * ALIGNMENT + 2 * GUARD_BYTES

    def _guards(self, index: int) -> list[tuple[int, int]]:
        end = self._starts[index] + self.input.lengths[index]
        return [(0, self._starts[index]), (end, self._size(index) - end)]

    def _download(self, index: int, offset: int, size: int, kept: bool = False) -> Bytes:
        return download((self._kept if kept else self._working)[index] + offset, size)
