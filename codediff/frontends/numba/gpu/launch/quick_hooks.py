"""Sends Numba kernels down the quick path: every one of the process, or one alone."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba_cuda
from numba.cuda import api, dispatcher
from numba.cuda.dispatcher import CUDADispatcher, ForAll

from codediff.frontends.interception import Watcher, swapped
from codediff.frontends.numba.gpu.launch.interception import watched_launch
from codediff.frontends.numba.gpu.launch.interfaces import quick_from_interface
from codediff.frontends.numba.gpu.launch.quick import QuickForAll, QuickLauncher, own_target
from codediff.frontends.routes import Route
from codediff.model.errors import Error
from codediff.support.memo import BoundedDict

_KNOWN_RELEASE = "0.30."
_MOST_DISPATCHERS = 1024  # a program may make its kernels anew for ever


@contextlib.contextmanager
def launching_quickly(route_of: Callable[[Any], Route]) -> Iterator[None]:
    """`route_of` is given Numba's compiled kernel, after its first launch."""
    _check_release()
    usual_call, quick_forall = CUDADispatcher.call, QuickForAll(ForAll.__call__)
    launchers = BoundedDict[Any, QuickLauncher](_MOST_DISPATCHERS)

    def call(kernel: Any, args: Sequence[Any], config: Any) -> None:
        (launchers.get(kernel) or meet(kernel)).call(args, config)

    def meet(kernel: Any) -> QuickLauncher:
        launcher = QuickLauncher(
            kernel, usual_call.__get__(kernel), lambda args: own_target(kernel, args, route_of)
        )
        return launchers.remember(kernel, launcher)

    with (
        swapped(CUDADispatcher, "call", call),
        swapped(ForAll, "__call__", lambda forall, *args: quick_forall.call(forall, args)),
        swapped(api, "from_cuda_array_interface", quick_from_interface(api.from_cuda_array_interface)),
    ):
        yield


def watch_kernel(kernel: Any, watcher: Watcher, steps_aside: Callable[[], bool]) -> None:
    """Hooks one kernel as `intercept` hooks all, by attributes of its dispatcher and of what that compiles."""
    _check_release()
    usual_launch = lambda *args: dispatcher._Kernel.launch(*args)  # noqa: E731 - a capture may replace it later
    launch, quick_forall = watched_launch(usual_launch, watcher), QuickForAll(ForAll.__call__)
    quick = QuickLauncher(
        kernel,
        lambda args, config: CUDADispatcher.call(kernel, args, config),
        lambda args: own_target(kernel, args, watcher.route_of),
    )

    def watch(compiled: Any) -> None:
        compiled.launch = lambda *args: (usual_launch if steps_aside() else launch)(compiled, *args)

    def add_overload(compiled: Any, argtypes: Any) -> None:
        CUDADispatcher.add_overload(kernel, compiled, argtypes)
        watch(compiled)

    def call(args: Sequence[Any], config: Any) -> None:
        if steps_aside():
            CUDADispatcher.call(kernel, args, config)
        else:
            quick.call(args, config)

    class QuickOne(ForAll):  # type: ignore[misc]
        def __call__(self, *args: Any) -> Any:
            return super().__call__(*args) if steps_aside() else quick_forall.call(self, args)

        def __reduce__(self) -> tuple[Any, ...]:
            settings = self.ntasks, self.thread_per_block, self.stream, self.sharedmem
            return operator.methodcaller("forall", *settings), (kernel,)

    for compiled in kernel.overloads.values():
        if hasattr(compiled, "launch"):  # a device function has none
            watch(compiled)
    QuickOne.__name__ = ForAll.__name__  # by which `call` knows it
    kernel.call, kernel.add_overload = call, add_overload
    kernel.forall = lambda ntasks, tpb=0, stream=0, sharedmem=0: QuickOne(
        kernel, ntasks, tpb, stream, sharedmem
    )


def _check_release() -> None:
    if not numba_cuda.__version__.startswith(_KNOWN_RELEASE):
        raise Error(
            f"codediff knows how numba-cuda {_KNOWN_RELEASE}x launches, and this is {numba_cuda.__version__}."
        )
