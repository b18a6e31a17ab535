"""Shows the launches of `cupyx.jit.rawkernel` to a watcher."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from codediff.frontends.interception import Launched, Seen, Watcher, swapped, watched, while_compiling
from codediff.frontends.launching import stream_handle
from codediff.model.job import Call


@contextlib.contextmanager
def intercept_jit(watcher: Watcher) -> Iterator[None]:
    import cupy
    from cupyx.jit import _compile, _interface

    from codediff.frontends.cupy import transpiling

    real = _interface._JitRawKernel.__call__

    def read(kernel: Any, grid: Any, block: Any, args: Any, shared_mem: int = 0, stream: Any = None) -> Seen:
        kinds, config = transpiling.types_of(kernel, args), (grid, block, stream, shared_mem)
        return Seen(
            (kernel, kinds),
            math.prod(grid),
            lambda: Launched(
                kernel.__name__,
                ", ".join(map(str, kinds)),
                Call(kernel, (grid, block, 0, shared_mem), tuple(args)),
                stream_handle(stream or cupy.cuda.get_current_stream()),
                compiled=kernel,
            ),
            lambda: real(kernel, grid, block, args, shared_mem, stream),
            lambda tuned: tuned.attempt(config, args, {}),
        )

    with (
        swapped(_interface._JitRawKernel, "__call__", watched(watcher, real, read)),
        while_compiling(watcher, _compile, "transpile"),
    ):
        yield
