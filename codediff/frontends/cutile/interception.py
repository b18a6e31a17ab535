"""Shows the calls of `ct.launch` to a watcher."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from codediff.frontends.cutile import arguments
from codediff.frontends.interception import Launched, Seen, Watcher, swapped, watched, while_compiling
from codediff.frontends.launching import stream_handle
from codediff.model.job import Call
from codediff.toolchain.device import gpu_arch


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    tile = sys.modules["cuda.tile"]
    real = tile.launch

    def read(stream: Any, grid: Any, kernel: Any, args: Any, /, **options: Any) -> Seen:
        name, symbol = kernel._pyfunc.__name__, arguments.signature(kernel, args).symbol

        def describe() -> Launched:
            signature = symbol.removeprefix(f"{name}_")
            return Launched(
                name, signature, Call(kernel, grid, tuple(args)), stream_handle(stream), compiled=kernel
            )

        def run() -> Any:
            is_absent = watcher.captures and gpu_arch() is None
            return None if is_absent else real(stream, grid, kernel, args, **options)

        def attempt(tuned: Any) -> Any:
            return tuned.attempt(grid, args, {"stream": stream})

        return Seen((kernel, symbol), math.prod(grid), describe, run, None if options else attempt)

    with (
        swapped(tile, "launch", watched(watcher, real, read)),
        while_compiling(watcher, tile.kernel, "_compile"),
    ):
        yield
