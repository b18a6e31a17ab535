"""Shows Warp's launches to a watcher. `wp.launch_tiled` and a tape's backward pass end in the same call."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from codediff.frontends.interception import Launched, Seen, Watcher, swapped, watched, while_compiling
from codediff.model.job import Call


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    import warp
    from warp._src import context

    from codediff.frontends.warp import arguments

    real = context.launch

    def read(*args: Any, **kwargs: Any) -> Seen | None:
        warp.init()
        call = arguments.read_call(Call(real, None, args, kwargs))
        device, count = arguments.device_of(call), math.prod(call.dim or (0,))
        # With no GPU, Warp runs a kernel on the CPU, and the same kernel is what a GPU would run.
        if kwargs.get("record_cmd") or not count or (device.is_cpu and warp.is_cuda_available()):
            return None
        block = call.block_dim if device.is_cuda or call.block_dim > 1 else None
        keywords = {"block_dim": block, "max_blocks": call.max_blocks, "adjoint": call.adjoint}

        def describe() -> Launched:
            values = tuple(
                v.numpy() if isinstance(v, warp.array) and device.is_cpu else v for v in call.args or ()
            )
            return Launched(
                call.kernel.func.__name__ + (" (backward)" if call.adjoint else ""),
                ", ".join(arguments.signature(call.kernel)),
                Call(call.kernel, call.dim, values, keywords),
                (call.stream or device.stream).cuda_stream or 0 if device.is_cuda else 0,
                compiled=call.kernel,
            )

        # A redefined `@wp.func` changes the module's hash, by which Warp knows to build it again.
        version = None if watcher.captures else call.kernel.module.get_module_hash(call.block_dim)
        return Seen(
            (call.kernel, call.block_dim, call.adjoint, version),
            count,
            describe,
            lambda: real(*args, **kwargs),
            lambda tuned: tuned.attempt(
                call.dim, call.args, {**keywords, "stream": call.stream, "device": device}
            ),
        )

    launch = watched(watcher, real, read)
    with (
        swapped(warp, "launch", launch),
        swapped(context, "launch", launch),
        while_compiling(watcher, context.Module, "load"),
    ):
        yield
