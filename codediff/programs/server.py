"""Launches a store's winners in place of a program's kernels, and counts what it could and could not serve."""

import collections
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from codediff.frontends.interception import Launched, T
from codediff.frontends.launching import reason_for
from codediff.frontends.registry import frontend_named
from codediff.frontends.routes import Route
from codediff.model.errors import Error
from codediff.programs import store
from codediff.programs.hooks import Listener
from codediff.runtime.dispatch import Dispatcher
from codediff.support.memo import BoundedDict
from codediff.tuning.checks.first_use import FirstUse
from codediff.tuning.state import State

_MOST_KEYS = 4096  # they keep kernels alive that the program has dropped


@dataclass(frozen=True)
class AppliedKernel:
    """The launches of one kernel and signature. Those that were not served ran the user's own kernel."""

    name: str
    signature: str
    launches: int
    served: int
    reasons: dict[str, int]  # for each reason, the launches that it kept from being served
    speedup: float | None  # as measured when it was tuned
    quick: int  # the launches that skipped Numba's own launcher, served or not


class _Route(Route):
    def __init__(self, launched: Launched, states: list[State] | None, can_launch: bool) -> None:
        super().__init__()
        self.name, self.signature = launched.name, launched.signature
        self.speedup: float | None = None
        try:
            if states is not None:
                self._take(launched, store.results_for(launched, states), can_launch)
        except Exception as error:
            self.obstacle = reason_for(error)

    def _take(self, launched: Launched, states: list[State], can_launch: bool) -> None:
        if not can_launch:
            raise Error("Kernels of its kind can be tuned, but not replaced.")
        first = states[0]
        launcher = frontend_named(first.interface.frontend).launcher(first.interface, launched.compiled)
        use = FirstUse(states)
        self.tuned = Dispatcher(launcher, first.module, use.artifacts, use.own, use.gate)
        self.speedup = first.confirmation.speedup.estimate if first.confirmation else None


class Server(Listener):
    """With no `states` it serves nothing, and is there for the quick launches."""

    def __init__(self, states: list[State] | None) -> None:
        self._states, self.watches_all = states, states is not None
        self.routes: BoundedDict[Hashable, _Route] = BoundedDict(_MOST_KEYS)
        self._met: list[_Route] = []
        self._meeting = threading.RLock()

    def kernels(self) -> list[AppliedKernel]:
        """`forall` has a binary of its own, which is checked by itself and counted with its kernel."""
        groups = collections.defaultdict[tuple[str, str], list[_Route]](list)
        for route in list(self._met):
            groups[route.name, route.signature].append(route)
        return [_record(routes) for routes in groups.values()]

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T | None:
        route = self.routes.get(key) or self._meet(key, describe, attempt is not None)
        reason = attempt(route.tuned) if attempt and route.tuned else route.obstacle
        route.count(reason)
        return None if reason is None else run()

    def _meet(self, key: Hashable, describe: Callable[[], Launched], can_launch: bool) -> _Route:
        with self._meeting:
            if key not in self.routes:
                self._met.append(self.routes.remember(key, _Route(describe(), self._states, can_launch)))
            return self.routes[key]


def _record(routes: list[_Route]) -> AppliedKernel:
    served = sum(route.served for route in routes)
    reasons = sum((collections.Counter(dict(route.reasons)) for route in routes), collections.Counter[str]())
    return AppliedKernel(
        routes[0].name,
        routes[0].signature,
        served + reasons.total(),
        served,
        {reason: count for reason, count in reasons.items() if reason},
        next((route.speedup for route in routes if route.speedup), None),
        sum(route.quick for route in routes),
    )
