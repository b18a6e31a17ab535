"""What a program sends to the process that optimizes one of its kernels."""

import io
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import cloudpickle
import numpy as np

from codediff.frontends.numba import decorating
from codediff.gpu.workload import Bytes
from codediff.model.job import Call
from codediff.optimizer import user_modules
from codediff.optimizer.options import Options
from codediff.optimizer.outcomes import Outcome
from codediff.programs.arguments import room_like


@dataclass(frozen=True)
class Request:
    call: Call  # on copies of the arguments
    identity: str  # of the binary that the program runs, which the other process must build again
    arch: str
    device: int
    options: Options
    earlier: Outcome | None = None  # the winner of a search that paused, or that its program's end cut short


def send(request: Request, memory: Sequence[Bytes], file: IO[bytes]) -> None:
    """The arrays lie in `memory`, which goes first and as it is, so that the reader need not copy it."""
    pickle.dump([(buffer.ctypes.data, buffer.size) for buffer in memory], file)
    file.writelines(buffer.data for buffer in memory)
    _Pickler(file, memory, user_modules.names_read_by(request.call.function)).dump(request)
    file.flush()


def receive(file: io.BufferedIOBase) -> Request:
    """The other end is our own process."""
    memory: list[Bytes] = [room_like(address, size)[:size] for address, size in pickle.load(file)]
    for buffer in memory:
        file.readinto(buffer.data)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Bytes:
            return memory[index]

    request: Request = Unpickler(file).load()
    return request


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the strides, alignment and overlaps of the arrays in `memory`, which NumPy's own pickling loses."""

    def __init__(self, file: IO[bytes], memory: Sequence[Bytes], names: set[str]) -> None:
        super().__init__(file, protocol=5)
        self._memory, self._names = memory, names

    def persistent_id(self, value: Any) -> int | None:
        return next((index for index, buffer in enumerate(self._memory) if value is buffer), None)

    def reducer_override(self, value: Any) -> Any:
        if user_modules.is_user_module(value):
            return user_modules.reduce(value, self._names)
        torch = sys.modules.get("torch")
        array = value.numpy() if torch and isinstance(value, torch.Tensor) else value
        for buffer in self._memory if isinstance(array, np.ndarray) else ():
            if 0 <= (offset := array.ctypes.data - buffer.ctypes.data) < buffer.size:
                return np.ndarray, (array.shape, array.dtype, buffer, offset, array.strides)
        return decorating.reduce(value) or super().reducer_override(value)
