"""Sends every Numba kernel of the process down the quick path."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba.cuda import api
from numba.cuda.dispatcher import CUDADispatcher, ForAll

from codediff.frontends.interception import swapped
from codediff.frontends.numba.gpu.launch.interfaces import quick_from_interface
from codediff.frontends.numba.gpu.launch.quick import QuickForAll, QuickLauncher, own_target
from codediff.frontends.routes import Route
from codediff.support.memo import BoundedDict

_MOST_DISPATCHERS = 1024  # a program may make its kernels anew for ever


@contextlib.contextmanager
def launching_quickly(route_of: Callable[[Any], Route]) -> Iterator[None]:
    """`route_of` is given Numba's compiled kernel, after its first launch."""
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
