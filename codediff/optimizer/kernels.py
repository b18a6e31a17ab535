"""Which kernels are optimized: those with the decorator, or all under `apply(optimize=True)`."""

import functools
import weakref
from typing import Any

from codediff.frontends.interception import Launched
from codediff.frontends.launching import reason_for
from codediff.frontends.numba import decorating
from codediff.model.job import Call
from codediff.optimizer import switch
from codediff.optimizer.options import Options
from codediff.optimizer.watching import OptimizingRoute
from codediff.programs.hooks import Hooks, hooks
from codediff.programs.server import AppliedKernel, ServedRoute, Server, records_of

_MARK = "_codediff_options"  # the attribute of a decorated kernel
_routes: "weakref.WeakKeyDictionary[ServedRoute, None]" = weakref.WeakKeyDictionary()
_left_alone: dict[str, str] = {}  # why, for each decorated kernel that cannot be watched


def decorate(kernel: Any, options: Options) -> Any:
    """The kernel itself. Whatever fails here, it runs as it would have."""
    if switch.is_off() or _MARK in vars(kernel):
        return kernel
    try:
        _watch(kernel, options, Hooks(Server(None, route_for)))
    except Exception as error:
        _left_alone[kernel.py_func.__name__] = reason_for(error)
    return kernel


def route_for(launched: Launched, for_all: Options | None = None) -> ServedRoute | None:
    """A compiled kernel's route; None unless the kernel is to be optimized."""
    kernel = launched.call.function if isinstance(launched.call, Call) else None
    options = getattr(kernel, _MARK, for_all) if decorating.is_kernel(kernel) else None
    if options is None or switch.is_off():
        return None
    route = OptimizingRoute(launched, options)
    _routes[route] = None
    return route


def records() -> list[AppliedKernel]:
    """The record of every kernel that has been watched in this process, and still exists."""
    unwatched = (AppliedKernel(name, "", 0, 0, {}, None, 0, [why]) for name, why in _left_alone.items())
    return [*records_of(list(_routes)), *unwatched]


def _watch(kernel: Any, options: Options, watcher: Hooks) -> None:
    # Under an `apply`, its own server finds the mark; and a capture must see the user's own launches.
    decorating.watch(kernel, watcher, hooks.is_listened_to)
    usual = type(kernel).specialize

    def specialize(*args: Any) -> Any:
        """`forall` launches another dispatcher."""
        special = usual(kernel, *args)
        if _MARK not in vars(special):
            _watch(special, options, watcher)
        return special

    setattr(kernel, _MARK, options)
    kernel.specialize = specialize
    kernel.__reduce_ex__ = functools.partial(_reduced, kernel, options)


def _reduced(kernel: Any, options: Options, protocol: int) -> tuple[Any, ...]:
    return _rebuilt, (*kernel.__reduce__(), options)


def _rebuilt(rebuild: Any, state: tuple[Any, ...], options: Options) -> Any:
    return decorate(rebuild(*state), options)
