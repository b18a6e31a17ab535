"""Quick launches on NumPy arrays. As in Numba, each gets a copy on the GPU, and holds the result on return."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from numba.cuda.cudadrv.driver import driver

from codediff.frontends.launching import KernelRaised
from codediff.frontends.numba.gpu.arguments import Spans
from codediff.frontends.numba.gpu.launch import transfers
from codediff.frontends.numba.gpu.launch.packing import HostArray
from codediff.model.errors import Error
from codediff.support.memo import while_alive
from codediff.toolchain.loaded_binary import WORD

_ALIGNMENT = 512
# Reading a character of PTX takes about as long as copying this many bytes, and starting a copy as this many.
_BYTES_PER_CHARACTER, _BYTES_PER_COPY = 4096, 100_000


@while_alive
def unwritten_parameters(kernel: Any) -> frozenset[int]:
    """The parameters of a compiled Numba kernel that point at arrays which it is sure never to write."""
    # Imported late, since most programs pass no NumPy array to a kernel.
    from codediff.ir.ptx.module import parse
    from codediff.ir.ptx.pointers import pointers_of

    arrays = frozenset(Spans(kernel.argument_types).pointers)
    try:
        pointers = pointers_of(parse(kernel.library.get_asm_str()), kernel.entry_name, arrays)
    except Error:
        return frozenset()
    return frozenset() if pointers.untraced else arrays - pointers.written


class HostArrays:
    """For calls whose host arrays stand where those among `values` do. `widths` are the values' bytes."""

    def __init__(self, values: Sequence[Any], widths: Sequence[int], kernel: Any) -> None:
        starts = itertools.accumulate((-(-width // WORD) for width in widths), initial=0)
        self._parameters = {  # of each array's address, by its place among the values
            place: start + len(value.layout.before) // WORD
            for place, (value, start) in enumerate(zip(values, starts, strict=False))
            if type(value) is HostArray
        }
        self._kernel, self._unwritten = kernel, frozenset[int]()
        # The kernel's code is read only once copying back has cost as much as that will.
        self._budget = kernel and _BYTES_PER_CHARACTER * len(kernel.library.get_asm_str())

    def launch(self, values: Sequence[Any], stream: int, launch: Callable[[Sequence[Any]], bool]) -> bool:
        """False if nothing was launched, and the arrays are as they were."""
        buffers = [transfers.HostBuffer.of(values[place].array) for place in self._parameters]
        # Numba takes no NumPy array on another stream; and of two aliases, it lets the later one win.
        if stream or _overlap(buffers):
            return False
        self._read_code_once_it_pays(buffers)
        *offsets, size = itertools.accumulate(
            (-(-b.size // _ALIGNMENT) * _ALIGNMENT for b in buffers), initial=0
        )
        with transfers.device_buffer(size, stream) as start:
            moved, copies, results = list(values), [], []
            for (place, parameter), buffer, offset in zip(
                self._parameters.items(), buffers, offsets, strict=True
            ):
                moved[place] = values[place].layout.words(start + offset)
                copies.append((buffer, start + offset))
                # Pinned memory may be mapped, and written under another name, which Numba's copy then undoes.
                if parameter not in self._unwritten or not buffer.is_pageable:
                    results.append(copies[-1])
            with transfers.staging() as staging:
                staging.upload(copies)
                if not launch(moved):
                    return False
                with KernelRaised.wrapping():
                    try:
                        staging.download(results)
                    finally:  # Numba's call, so that a kernel's fault raises Numba's error
                        driver.cuStreamSynchronize(stream)
        return True

    def _read_code_once_it_pays(self, buffers: Sequence[transfers.HostBuffer]) -> None:
        if self._kernel:
            self._budget -= sum(buffer.size + _BYTES_PER_COPY for buffer in buffers)
            if self._budget < 0:
                kernel, self._kernel = self._kernel, None
                self._unwritten = unwritten_parameters(kernel)


def _overlap(buffers: Sequence[transfers.HostBuffer]) -> bool:
    spans = sorted((buffer.address, buffer.size) for buffer in buffers)
    return any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans))
