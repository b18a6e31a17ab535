"""Launches winners in place of a program's kernels, and counts what it could and could not serve."""

import collections
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from codediff.frontends.interception import Launched, T
from codediff.frontends.launching import reason_for
from codediff.frontends.registry import frontend_named
from codediff.frontends.routes import Route
from codediff.model.errors import Error
from codediff.programs.hooks import Listener
from codediff.programs.stopwatch import Timing
from codediff.support.memo import BoundedDict

if TYPE_CHECKING:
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
    outcomes: list[str] = field(default_factory=list)  # what `optimize` found for it


class ServedRoute(Route):
    def __init__(self, launched: Launched) -> None:
        super().__init__()
        self.name, self.signature = launched.name, launched.signature
        self.speedup: float | None = None

    def before_launch(self, describe: Callable[[], Launched]) -> Timing | None:
        """Called for each launch that is not a quick one. A timing that it starts is finished after the launch."""
        return None

    def outcomes(self) -> list[str]:
        return []

    def take_winners(self, launched: Launched, states: "list[State]", can_launch: bool) -> None:
        # Imported late, so that a program with no store does not pay for the tuner.
        from codediff.programs import store
        from codediff.runtime.dispatch import Dispatcher
        from codediff.tuning.checks.first_use import FirstUse

        states = store.results_for(launched, states)
        if not can_launch:
            raise Error("Kernels of its kind can be tuned, but not replaced.")
        first = states[0]
        launcher = frontend_named(first.interface.frontend).launcher(first.interface, launched.compiled)
        use = FirstUse(states)
        self.tuned = Dispatcher(launcher, first.module, use.artifacts, use.own, use.gate)
        self.speedup = first.confirmation.speedup.estimate if first.confirmation else None


class Server(Listener):
    """It serves the winners among `states`. A kernel that has none gets the route that `otherwise` gives, if any."""

    def __init__(
        self,
        states: "list[State] | None",
        otherwise: Callable[[Launched], ServedRoute | None] = lambda _: None,
    ) -> None:
        self._states, self._otherwise, self.watches_all = states, otherwise, states is not None
        self.routes: BoundedDict[Hashable, ServedRoute] = BoundedDict(_MOST_KEYS)
        self._met: list[ServedRoute] = []
        self._meeting = threading.RLock()

    def kernels(self) -> list[AppliedKernel]:
        return records_of(list(self._met))

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T | None:
        route = self.routes.get(key) or self._meet(key, describe, attempt is not None)
        timing = route.before_launch(describe)
        try:
            reason = attempt(route.tuned) if attempt and route.tuned else route.obstacle
            route.count(reason)
            return None if reason is None else run()
        finally:
            if timing:
                timing.finish()

    def _meet(self, key: Hashable, describe: Callable[[], Launched], can_launch: bool) -> ServedRoute:
        with self._meeting:
            if key not in self.routes:
                self._met.append(self.routes.remember(key, self._route_for(describe(), can_launch)))
            return self.routes[key]

    def _route_for(self, launched: Launched, can_launch: bool) -> ServedRoute:
        route = ServedRoute(launched)
        try:
            if self._states is not None:
                route.take_winners(launched, self._states, can_launch)
        except Exception as error:
            route.obstacle = reason_for(error)
        return (can_launch and not route.tuned and self._otherwise(launched)) or route


def records_of(routes: Iterable[ServedRoute]) -> list[AppliedKernel]:
    """`forall` has a binary of its own, which is checked by itself and counted with its kernel."""
    groups = collections.defaultdict[tuple[str, str], list[ServedRoute]](list)
    for route in routes:
        groups[route.name, route.signature].append(route)
    return [_record(group) for group in groups.values()]


def _record(routes: list[ServedRoute]) -> AppliedKernel:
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
        list(dict.fromkeys(outcome for route in routes for outcome in route.outcomes())),
    )
