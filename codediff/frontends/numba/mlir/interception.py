"""Shows numba-cuda-mlir's launches and copies to a watcher."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from codediff.frontends.interception import Launched, Seen, Watcher, swapped, watched, while_compiling
from codediff.frontends.launching import stream_handle
from codediff.frontends.numba.gpu.declared import signature_text
from codediff.frontends.numba.gpu.launch.interception import watch_driver
from codediff.frontends.numba.mlir.launcher import PLANNED_SHARED, own_launch_needed
from codediff.model.job import Call
from codediff.toolchain.device import gpu_arch


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    from numba_cuda_mlir import descriptor
    from numba_cuda_mlir.numba_cuda.cudadrv import driver

    with contextlib.ExitStack() as stack:
        stack.enter_context(
            swapped(
                descriptor._ArgMarshaller, "_launch", _watched(watcher, descriptor._ArgMarshaller._launch)
            )
        )
        stack.enter_context(while_compiling(watcher, descriptor.MLIRDispatcher, "_compile_impl"))
        if not watcher.captures:
            from codediff.frontends.numba.mlir.quick import launching_quickly

            stack.enter_context(launching_quickly(lambda *known: watcher.route_of(_key_of(watcher, *known))))
        watch_driver(driver, watcher, stack, _standing_in)
        yield


def watch_kernel(kernel: Any, watcher: Watcher, steps_aside: Callable[[], bool]) -> None:
    """As `intercept`, for one kernel: the launchers that it configures get a class of their own."""
    from numba_cuda_mlir.descriptor import _ArgMarshaller

    from codediff.frontends.numba.mlir.quick import QuickLauncher

    quick, usual = QuickLauncher(lambda *known: watcher.route_of(_key_of(watcher, *known))), kernel.configure
    launch = _watched(watcher, lambda *args, **kwargs: _ArgMarshaller._launch(*args, **kwargs))

    class Watched(_ArgMarshaller):  # type: ignore[misc]
        def __call__(self, *args: Any) -> Any:
            return super().__call__(*args) if steps_aside() else quick.call(self, args)

        def _launch(self, *args: Any, **kwargs: Any) -> Any:
            return super()._launch(*args, **kwargs) if steps_aside() else launch(self, *args, **kwargs)

    def configure(*config: Any, **named: Any) -> Any:
        marshaller = usual(*config, **named)
        marshaller.__class__ = Watched
        return marshaller

    configure.cache_clear = usual.cache_clear  # type: ignore[attr-defined]
    kernel.configure = configure


def _key_of(watcher: Watcher, kernel: Any, argtypes: tuple[Any, ...]) -> Hashable:
    return kernel, argtypes, None if watcher.captures else kernel._c  # `recompile()` replaces the last


def _watched(watcher: Watcher, real: Callable[..., Any]) -> Callable[..., Any]:
    from numba_cuda_mlir import descriptor

    def read(
        marshaller: Any, argtypes: Sequence[Any], flat: Sequence[Any], values: Any = None
    ) -> Seen | None:
        """Host arrays have been copied by now, and are copied back afterwards."""
        kernel, shape, args = marshaller._dispatcher, marshaller._available_launch_config, values or flat
        grid, block, shared = shape["grid"], shape["block"], shape["sharedmem"] or 0
        stream, argtypes = marshaller._launch_stream or 0, tuple(argtypes)
        own = kernel._compile_result_for(argtypes, None)
        if descriptor._planner_registry.has_planners and not (own or watcher.captures):
            return None  # only its own compile tells the shared memory that they ask for

        def describe() -> Launched:
            call = Call(kernel, (grid, block, 0, shared), tuple(args))
            launched = Launched(
                kernel.py_func.__name__,
                signature_text(argtypes),
                call,
                stream_handle(stream),
                compiled=kernel,
            )
            return _with_binary(launched, own) if own else launched

        def run() -> Any:
            return (
                None if watcher.captures and gpu_arch() is None else real(marshaller, argtypes, flat, values)
            )

        def attempt(tuned: Any) -> Any:
            return own_launch_needed(kernel) or tuned.attempt((grid, block, stream, shared), args, {})

        return Seen(
            _key_of(watcher, kernel, argtypes),
            math.prod(grid),
            describe,
            run,
            None if shape["cluster"] else attempt,
        )

    return watched(watcher, real, read)


def _with_binary(launched: Launched, own: Any) -> Launched:
    """The kernel's own compile has fixed its globals, which another compile would read afresh."""
    signature, shared = tuple(map(str, own.signature.args)), own.metadata.get(PLANNED_SHARED, 0)
    return launched._replace(
        binary=lambda: (bytes(own.metadata["cubin"]), own.metadata["func_name"]),
        fits=lambda tuned: (tuned.signature, tuned.details.get("least_shared", 0)) == (signature, shared),
    )


def _standing_in() -> contextlib.AbstractContextManager[None]:
    """Its host API is a copy of Numba CUDA's, so the same stand-in for a GPU serves."""
    from numba_cuda_mlir.numba_cuda.cudadrv import devices, driver

    from codediff.frontends.numba.gpu.launch import absent_gpu

    return absent_gpu.for_host_code(driver, devices)
