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

_MOST_DISPATCHERS = 1024


@contextlib.contextmanager
def launching_quickly(route_of: Callable[[Any], Route]) -> Iterator[None]:
    """`route_of` is given Numba's compiled kernel, after its first launch."""
    usual_call, quick_forall = CUDADispatcher.call, QuickForAll(ForAll.__call__)

    class Launchers(dict[Any, Callable[[Sequence[Any], Any], None]]):
        def __missing__(self, dispatcher: Any) -> Callable[[Sequence[Any], Any], None]:
            if len(self) >= _MOST_DISPATCHERS:  # a program may make its kernels anew for ever
                self.clear()
            launcher = QuickLauncher(
                dispatcher,
                usual_call.__get__(dispatcher),
                lambda args: own_target(dispatcher, args, route_of),
            )
            return self.setdefault(dispatcher, launcher.call)

    launchers = Launchers()
    with (
        swapped(CUDADispatcher, "call", lambda kernel, args, config: launchers[kernel](args, config)),
        swapped(ForAll, "__call__", lambda forall, *args: quick_forall.call(forall, args)),
        swapped(api, "from_cuda_array_interface", quick_from_interface(api.from_cuda_array_interface)),
    ):
        yield
