"""A launch's arguments as the evaluation of addresses needs them. No array is copied, only the parts that are read."""

import ctypes
import logging
import re
from typing import Any

import numpy as np

from codediff.analysis.warps.memory import Argument, ArrayArgument
from codediff.model.errors import Error
from codediff.model.launch import Pointer, Scalar
from codediff.pipeline.compilation import Compilation
from codediff.support.arrays import ArrayLayout, describe_array
from codediff.toolchain.device import device_of, entered, gpu_arch
from codediff.toolchain.driver import cu

_ALLOCATION = 256  # the alignment of what the driver allocates, which a host array gets when it is copied
_PAGE = 16_384  # bytes that are fetched from the GPU at once
_MOST_PAGES = 1024  # of one array

log = logging.getLogger("codediff")


def arguments_of(compilation: Compilation) -> tuple[Argument, ...] | None:
    """The call's arguments; None for a target with types for arguments, or with none."""
    has_values = compilation.job.call.lacks_values is None
    try:
        parameters = compilation.kernel_call().parameters
        names = _declared_names(compilation)
        return tuple(
            _array(p, names.get(p.name, p.name), has_values)
            if isinstance(p, Pointer)
            else p.data
            if isinstance(p, Scalar)
            else None
            for p in parameters
        )
    except Error as error:
        log.debug("The arguments of %s are not known: %s", compilation.frontend.name, error.cause)
        return None


def is_cooperative(compilation: Compilation) -> bool:
    try:
        return bool(compilation.frontend.interface().details.get("cooperative"))
    except Error:  # a file has no way of being launched
        return False


def _declared_names(compilation: Compilation) -> dict[str, str]:
    """A C++ kernel's arguments come by position, and only its source has their names."""
    source, kernel = compilation.module.source, re.escape(re.split(r"[<(]", compilation.frontend.name)[0])
    header = re.search(rf"__global__[^;{{]*?\b{kernel}\s*\(([^()]*)\)", source.text) if source else None
    names = (
        re.findall(r"(\w+)\s*(?:\[\w*\]\s*)*(?:,|$)", header[1]) if header and "<" not in header[1] else []
    )
    return {f"argument{position}": name for position, name in enumerate(names, 1)}


def _array(pointer: Pointer, name: str, has_values: bool) -> ArrayArgument:
    layout = describe_array(pointer.array)
    low, high = layout.span
    is_readable = has_values and layout.address and high > low and (not layout.on_device or gpu_arch())
    misalignment = layout.address % _ALLOCATION if layout.on_device else 0
    reader = _Reader(pointer, layout) if is_readable else None
    element = layout.dtype.itemsize if layout.dtype.kind in "iu" else 0
    return ArrayArgument(name, high - low, misalignment, reader, element, layout.shape, layout.strides)


class _Reader:
    def __init__(self, pointer: Pointer, layout: ArrayLayout) -> None:
        self._owner = pointer  # it keeps the memory alive
        self._layout, (self._low, self._high) = layout, layout.span
        self._pages: dict[int, Any] = {}

    def __call__(self, offsets: Any, size: int) -> Any:
        starts = offsets + (self._layout.address - self._low)
        if starts.min() < 0 or starts.max() + size > self._high - self._low:
            return None
        wanted = starts[:, None] + np.arange(size)
        if not self._layout.on_device:
            whole = (ctypes.c_uint8 * (self._high - self._low)).from_address(self._low)
            return np.frombuffer(memoryview(whole), np.uint8)[wanted]
        numbers, rows = np.unique(wanted // _PAGE, return_inverse=True)
        missing = [number for number in numbers.tolist() if number not in self._pages]
        if len(self._pages) + len(missing) > _MOST_PAGES or (missing and not self._fetch(missing)):
            return None
        return np.stack([self._pages[number] for number in numbers])[
            rows.reshape(wanted.shape), wanted % _PAGE
        ]

    def _fetch(self, numbers: list[int]) -> bool:
        try:
            with entered(device_of(self._low) or 0):
                cu.CtxSynchronize()  # a kernel on any stream may still be writing the array
                for number in numbers:
                    page, start = np.zeros(_PAGE, np.uint8), self._low + number * _PAGE
                    cu.MemcpyDtoH(page.ctypes.data, start, min(_PAGE, self._high - start))
                    self._pages[number] = page
        except Error as error:
            log.debug("%s cannot be read from the GPU: %s", self._owner.name, error.cause)
            return False
        return True
