"""Launches a store's winners in place of a program's kernels, and counts what it could and could not serve."""

import collections
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from codediff.frontends.interception import Launched, T
from codediff.frontends.registry import frontend_named
from codediff.model.errors import Error
from codediff.programs import store
from codediff.programs.hooks import Listener
from codediff.runtime.dispatch import Dispatcher
from codediff.tuning.state import State

_MOST_REASONS = 8


@dataclass(frozen=True)
class AppliedKernel:
    """The launches of one kernel and signature. Those that were not served ran the user's own kernel."""

    name: str
    signature: str
    launches: int
    served: int
    reasons: dict[str, int]  # for each reason, the launches that it kept from being served
    speedup: float | None  # as measured when it was tuned


class _Route:
    def __init__(self, launched: Launched, states: list[State], can_launch: bool) -> None:
        self.name, self.signature = launched.name, launched.signature
        self.dispatcher: Dispatcher | None = None
        self.obstacle, self.speedup = "", None
        self.served, self.reasons = 0, collections.defaultdict[str, int](int)
        try:
            states = store.results_for(launched, states)
            if not can_launch:
                raise Error("Kernels of its kind can be tuned, but not replaced.")
            first = states[0]
            launcher = frontend_named(first.interface.frontend).launcher(first.interface, launched.compiled)
            winners = [state.artifact(state.recommended) for state in states]
            self.dispatcher = Dispatcher(launcher, first.module, winners, first.artifact(first.baseline))
            self.speedup = first.confirmation.speedup.estimate if first.confirmation else None
        except Error as error:
            self.obstacle = error.cause
        except (KeyError, TypeError) as error:  # a front end's details are not checked when a file is read
            self.obstacle = f"Its file is damaged: {error!r}."

    def record(self) -> AppliedKernel:
        launches = self.served + sum(self.reasons.values())
        return AppliedKernel(
            self.name, self.signature, launches, self.served, dict(self.reasons), self.speedup
        )


class Server(Listener):
    def __init__(self, states: list[State]) -> None:
        self._states = states
        self._routes: dict[Hashable, _Route] = {}
        self._counting, self._meeting = threading.Lock(), threading.RLock()

    def kernels(self) -> list[AppliedKernel]:
        """`forall` has a binary of its own, which is checked by itself and counted with its kernel."""
        merged: dict[tuple[str, str], AppliedKernel] = {}
        with self._counting:
            records = [route.record() for route in list(self._routes.values())]
        for one in records:
            if other := merged.get((one.name, one.signature)):
                reasons = dict(collections.Counter(one.reasons) + collections.Counter(other.reasons))
                counts = one.launches + other.launches, one.served + other.served
                one = AppliedKernel(one.name, one.signature, *counts, reasons, one.speedup or other.speedup)
            merged[one.name, one.signature] = one
        return list(merged.values())

    def passes(self, key: Hashable, size: int) -> bool:
        route = self._routes.get(key)
        if route and route.obstacle:
            route.reasons[route.obstacle] += 1  # Python switches threads only at calls and loops
            return True
        return False

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T | None:
        route = self._routes.get(key) or self._meet(key, describe, attempt is not None)
        reason = attempt(route.dispatcher) if attempt and route.dispatcher else route.obstacle
        with self._counting:
            if reason is None:
                route.served += 1
                return None
            if reason not in route.reasons and len(route.reasons) >= _MOST_REASONS:
                reason = "Other reasons."
            route.reasons[reason] += 1
        return run()

    def _meet(self, key: Hashable, describe: Callable[[], Launched], can_launch: bool) -> _Route:
        with self._meeting:
            if key not in self._routes:
                self._routes[key] = _Route(describe(), self._states, can_launch)
            return self._routes[key]
