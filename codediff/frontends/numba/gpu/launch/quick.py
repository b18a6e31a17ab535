"""Launches a Numba kernel with a fraction of Numba's work, by repeating what Numba chose for such arguments.

The first launch with each kind of arguments goes Numba's own way, which compiles, warns and raises. So does every
launch that is not understood here, or that the driver refuses.
"""

import functools
import logging
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from cuda.core import LaunchConfig
from numba.cuda import dispatcher as numba_dispatcher

from codediff.frontends.launching import UNDECIDED, KernelRaised, Packed, Selector, Tuned, reason_for
from codediff.frontends.numba.gpu.arguments import Spans
from codediff.frontends.numba.gpu.launch import packing
from codediff.frontends.numba.gpu.launch.host_arrays import HostArrays
from codediff.frontends.routes import Route
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts
from codediff.support.memo import BoundedDict
from codediff.toolchain.driver import cu
from codediff.toolchain.loaded_binary import WORD, BoundLaunch, Parameters, bind_launch

_MOST_REMEMBERED = 256
_log = logging.getLogger("codediff")

resolve = numba_dispatcher._dispatcher.Dispatcher._cuda_call  # the overload that a launch would take


class Target(NamedTuple):
    """What arguments of one kind are launched with."""

    argument_types: tuple[Any, ...]
    route: Route  # its tuned binaries, which may change at any time, and its counts
    own: Any  # Numba's kernel, which runs where no tuned binary fits; None if it has not been compiled
    code: Any  # any Numba kernel with that code, which tells the arrays that it writes; or None


def own_target(dispatcher: Any, args: Sequence[Any], route_of: Callable[[Any], Route]) -> Target | None:
    """For arguments that the dispatcher has just launched. `route_of` is given Numba's kernel."""
    if dispatcher._launch_config_sensitive:  # it has a dispatcher for each grid
        return None
    kernel = (
        next(iter(dispatcher.overloads.values())) if dispatcher.specialized else resolve(dispatcher, *args)
    )
    if kernel.debug or kernel.extensions:
        return None
    return Target(kernel.argument_types, route_of(kernel), kernel, kernel)


class QuickLauncher:
    """The quick launches of one dispatcher. It needs no hook, and is safe under threads.

    `usual_way(args, config)` makes a launch as Numba would. After it, `target_for(args)` says how to repeat that.
    """

    def __init__(
        self,
        dispatcher: Any,
        usual_way: Callable[[Sequence[Any], Any], Any],
        target_for: Callable[[Sequence[Any]], Target | None],
    ) -> None:
        self._dispatcher, self._usual_way, self._target_for = dispatcher, usual_way, target_for
        self._plans = BoundedDict[Hashable, _Plan | None](_MOST_REMEMBERED)

    def call(self, args: Sequence[Any], config: Any) -> None:
        """Stands in for `CUDADispatcher.call`."""
        values: list[Any] = []
        try:
            kinds = packing.read(args, _stream_of(config), values)
            plan = self._plans.get(self._key(kinds))
            is_quick = plan and plan.route.quick < plan.route.quick_limit and not config.pre_launch_callbacks
            if plan and is_quick and plan.launch(values, config):
                return
        except KernelRaised as raised:
            raise raised.error from None
        except Exception as error:  # nothing was launched, and Numba raises if the fault is the caller's
            _log.debug("A launch goes Numba's own way: %r", error)
            kinds = None
        self._usual_way(args, config)
        if kinds is not None and not plan:
            self._learn(kinds, args, values)

    def _key(self, kinds: list[object]) -> Hashable:
        """Numba's choice depends on the overloads that it has, and it loads a kernel once for each context."""
        dispatcher = self._dispatcher
        # An OrderedDict's own `values` would hash the argument types.
        newest = next(reversed(dict.values(dispatcher.overloads)), None)
        return int(cu.types.cuCtxGetCurrent()[1]), newest, dispatcher._can_compile, *kinds

    def _learn(self, kinds: list[object], args: Sequence[Any], values: list[Any]) -> None:
        key = self._key(kinds)
        if key in self._plans or packing.has_huge_integer(values):
            return
        try:
            target = self._target_for(args)
            plan = target and _Plan(target, args, values)
        except Exception as error:
            _log.debug("Such launches go Numba's own way: %r", error)
            plan = None
        self._plans.remember(key, plan)


class _Plan:
    """Launches one signature in one context."""

    def __init__(self, target: Target, args: Sequence[Any], values: Sequence[Any]) -> None:
        formats = packing.formats(target.argument_types, args, values)
        widths = [struct.calcsize(form) for form in formats]
        self._sizes = [min(width, WORD) for width in widths for _ in range(0, width, WORD)]
        self._parameters = Parameters(self._sizes, formats)
        self._spans, self.route, self._own = Spans(target.argument_types), target.route, target.own
        self._function = self._own and cu.types.CUfunction(int(self._own.library.get_cufunc().handle))
        # By Numba's launch configuration.
        self._own_launches = BoundedDict[Any, BoundLaunch](_MOST_REMEMBERED)
        self._serving: tuple[Tuned | None, Selector | None] = None, None
        has_host_arrays = packing.HostArray in map(type, values)
        self._host_arrays = HostArrays(values, widths, target.code) if has_host_arrays else None
        self.launch = self._launch_with_copies if has_host_arrays else self._launch

    def _launch(self, values: Sequence[Any], config: Any) -> bool:
        """False if nothing was launched."""
        parameters, route = self._parameters, self.route
        parameters.fill(*values)
        tuned, selector = self._serving
        if tuned is not route.tuned:
            tuned, selector = self._serving = self._selector_of(route.tuned)
        reason = selector.launch(config, self._pack) if selector else route.obstacle
        if reason is not None:
            if reason is UNDECIDED or not self._own:
                return False
            send = self._own_launches.get(config) or self._bind_own(config)
            if send(parameters.address, 0)[0]:
                return False
        try:
            route.count(reason, quick=True)
        except Exception as error:  # the launch has been made, and must not be made again
            reason_for(error)
        return True

    def _launch_with_copies(self, values: Sequence[Any], config: Any) -> bool:
        assert self._host_arrays is not None
        return self._host_arrays.launch(values, _stream_of(config), lambda moved: self._launch(moved, config))

    def _selector_of(self, tuned: Tuned | None) -> tuple[Tuned | None, Selector | None]:
        layout = set(self._spans.indices) - set(self._spans.pointers)
        return tuned, tuned.selector(self._parameters, layout) if tuned else None

    def _bind_own(self, config: Any) -> BoundLaunch:
        send = bind_launch(self._function, _checked(config), self._own.cooperative, _stream_of(config))
        return self._own_launches.remember(config, send)

    def _pack(self, config: Any) -> Packed:
        buffer = self._parameters.buffer
        values = [
            int.from_bytes(buffer[WORD * n : WORD * n + size], "little", signed=True) if size < WORD else word
            for n, (size, word) in enumerate(zip(self._sizes, memoryview(buffer).cast("q"), strict=False))
        ]
        return Packed(LaunchFacts(_checked(config), values, self._spans(values)), _stream_of(config))


@functools.lru_cache(128)  # as many as Numba keeps
def _stream_of(config: Any) -> int:
    return int(config.stream.handle)


def _checked(config: Any) -> Launch:
    """It raises for a shape that Numba's launch would refuse."""
    LaunchConfig(grid=config.griddim, block=config.blockdim, shmem_size=config.sharedmem)
    return Launch(config.griddim, config.blockdim, config.sharedmem)


class QuickForAll:
    """`kernel.forall(n)(...)`, for which Numba types the arguments and asks the driver for a block each time."""

    def __init__(self, usual_way: Callable[..., Any]) -> None:
        self._usual_way = usual_way
        # Each is the specialised dispatcher, and its block.
        self._known = BoundedDict[Hashable, tuple[Any, int]](_MOST_REMEMBERED)

    def call(self, forall: Any, args: Sequence[Any]) -> None:
        values: list[Any] = []
        try:
            kinds = packing.read(args, packing.UNORDERED, values)
            context = int(cu.types.cuCtxGetCurrent()[1])
            key = forall.dispatcher, forall.thread_per_block, forall.sharedmem, context, *kinds
            known, is_usual = self._known.get(key), not forall.ntasks or packing.has_huge_integer(values)
        except Exception:  # as in `QuickLauncher.call`
            known, is_usual = None, True
        if known and not is_usual:
            kernel, block = known
            kernel[(forall.ntasks + block - 1) // block, block, forall.stream, forall.sharedmem](*args)
            return
        self._usual_way(forall, *args)
        if not is_usual:
            kernel = (
                forall.dispatcher if forall.dispatcher.specialized else forall.dispatcher.specialize(*args)
            )
            self._known.remember(key, (kernel, forall._compute_thread_per_block(kernel)))
