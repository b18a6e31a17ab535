"""What a program sends to the process that optimizes one of its kernels."""

import mmap
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from codediff.frontends.numba import decorating
from codediff.model.job import Call
from codediff.optimizer import user_modules
from codediff.optimizer.options import Options


@dataclass(frozen=True)
class Request:
    call: Call  # on copies of the arguments
    identity: str  # of the binary that the program runs, which the other process must build again
    arch: str
    device: int
    options: Options


class RequestPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the strides, alignment and overlaps of the arrays in `memory`, which NumPy's own pickling loses."""

    def __init__(self, file: IO[bytes], memory: Sequence[NDArray[np.uint8]]) -> None:
        super().__init__(file, protocol=5)
        self._memory, self._names = memory, set[str]()

    def dump(self, request: Request) -> None:
        self._names = user_modules.names_read_by(request.call.function)
        super().dump(request)

    def reducer_override(self, value: Any) -> Any:
        if user_modules.is_user_module(value):
            return user_modules.reduce(value, self._names)
        torch = sys.modules.get("torch")
        array = value.numpy() if torch and isinstance(value, torch.Tensor) else value
        for buffer in self._memory if isinstance(array, np.ndarray) else ():
            if array is buffer:
                return _placed, (pickle.PickleBuffer(buffer), buffer.ctypes.data % mmap.PAGESIZE)
            if 0 <= (offset := array.ctypes.data - buffer.ctypes.data) < buffer.size:
                return np.ndarray, (array.shape, array.dtype, buffer, offset, array.strides)
        return decorating.reduce(value) or super().reducer_override(value)


def _placed(content: bytes, offset_in_page: int) -> NDArray[np.uint8]:
    buffer = np.frombuffer(mmap.mmap(-1, offset_in_page + len(content)), np.uint8)[offset_in_page:]
    buffer[:] = np.frombuffer(content, np.uint8)
    return buffer
