"""A workload's buffers on the GPU, each between two guard zones."""

from dataclasses import replace

import numpy as np

from codediff.gpu.comparison import Array, Numbers, Tolerance
from codediff.gpu.context import Context, Kernel
from codediff.gpu.workload import ALIGNMENT, Binary, Bytes, View, ViewsInStruct, Workload, download
from codediff.model.errors import Error
from codediff.support.arrays import with_addresses
from codediff.toolchain.driver import cu

GUARD_BYTES = 64 * 1024
_SPARE_BYTES = 256 * 2**20  # for code and for threads' stacks


class Memory:
    """Three copies of each buffer: as the user gave it, as launches leave it, and as the baseline left it."""

    def __init__(self, context: Context, workload: Workload) -> None:
        self._context, self._workload = context, workload
        self._starts = [GUARD_BYTES + offset for offset in workload.misalignments]
        self._sizes = [
            (len(buffer) // ALIGNMENT + 2) * ALIGNMENT + 2 * GUARD_BYTES for buffer in workload.buffers
        ]
        needed, (free, _) = 3 * sum(self._sizes) + _SPARE_BYTES, cu.MemGetInfo()
        if needed > free:
            raise Error(
                f"Checking needs three copies of the arguments, {needed / 2**30:.1f} GiB of GPU memory, "
                f"and {free / 2**30:.1f} GiB is free.",
                "Use smaller arrays, or free GPU memory; arrays passed from the host take none in "
                "this process.",
            )
        self._given, self._working, self._kept = (
            [int(cu.MemAlloc(size)) for size in self._sizes] for _ in range(3)
        )
        self._pattern = np.random.default_rng(0).integers(1, 255, GUARD_BYTES + 3 * ALIGNMENT, np.uint8)
        for index, buffer in enumerate(workload.buffers):
            for offset, size in self._guards(index):
                cu.MemcpyHtoD(self._given[index] + offset, self._pattern.ctypes.data, size)
            if buffer.size:
                cu.MemcpyHtoD(self._given[index] + self._starts[index], buffer.ctypes.data, buffer.size)
        cu.CtxSynchronize()
        self.all = list(range(len(self._sizes)))

    def load(self, binary: Binary) -> Kernel:
        plan = self._workload.plans[binary.plan]
        values = map(self._value, plan.parameters)
        plan = replace(plan, launch=binary.launch or plan.launch)
        return self._context.load(binary, plan, [*values, *binary.more_parameters])

    def restore(self, indices: list[int]) -> None:
        for index in indices:
            cu.MemcpyDtoDAsync(
                self._working[index], self._given[index], self._sizes[index], self._context.stream
            )

    def keep(self) -> None:
        for index in self.all:
            cu.MemcpyDtoDAsync(
                self._kept[index], self._working[index], self._sizes[index], self._context.stream
            )

    def written(self) -> list[int]:
        return [i for i in self.all if self._context.differ(self._working[i], self._given[i], self._sizes[i])]

    def unlike_kept(self) -> list[int]:
        return [i for i in self.all if self._context.differ(self._working[i], self._kept[i], self._sizes[i])]

    def read(self, index: int) -> Bytes:
        return self._download(index, self._starts[index], len(self._workload.buffers[index]))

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
        if numbers.length * numbers.size != len(self._workload.buffers[index]) or start % numbers.size:
            return None
        return self._context.compare(
            self._working[index] + start, self._kept[index] + start, numbers, tolerance
        )

    def read_element(self, view: View, position: int) -> Array:
        """Of a contiguous array, by its place in memory."""
        dtype = view.layout.dtype
        offset = self._starts[view.buffer] + view.layout.address + position * dtype.itemsize
        return self._download(view.buffer, offset, dtype.itemsize).view(dtype)

    def _value(self, parameter: bytes | View | ViewsInStruct) -> bytes:
        if isinstance(parameter, ViewsInStruct):
            return with_addresses(parameter.data, [(at, self._address(view)) for at, view in parameter.views])
        return self._address(parameter).to_bytes(8, "little") if isinstance(parameter, View) else parameter

    def _address(self, view: View) -> int:
        return self._working[view.buffer] + self._starts[view.buffer] + view.layout.address

    def _guards(self, index: int) -> list[tuple[int, int]]:
        end = self._starts[index] + len(self._workload.buffers[index])
        return [(0, self._starts[index]), (end, self._sizes[index] - end)]

    def _download(self, index: int, offset: int, size: int) -> Bytes:
        return download(self._working[index] + offset, size)
