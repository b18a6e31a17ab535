"""The gain that a whole program can expect under `apply`."""

import contextlib
import itertools
import logging
import statistics
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

from codediff.frontends.interception import Rehearsal
from codediff.programs.account.replay import Scales
from codediff.programs.account.summary import summarise
from codediff.programs.hooks import Listener, hooks
from codediff.programs.recorder import Recorder
from codediff.programs.server import Server

_LEAST_GAIN = 0.005  # a kernel whose dispatch could not gain this much is not rehearsed
# To check a winner's guards adds about this share to a quick launch, up to so many seconds.
_GUARDS_SHARE, _MOST_FOR_GUARDS = 0.4, 8e-6
_TURNS, _WARM_UPS, _LEAST_ROUNDS, _SECONDS = 3, 6, 10, 0.01


class Forecast(NamedTuple):
    """The program's seconds, without what the capture added to them."""

    plain: float
    quick: float  # with quick launches alone
    tuned: float  # with the tuned kernels too


class _DispatchScales(NamedTuple):
    """What takes the place of a captured dispatch, over that dispatch's time."""

    plain: float
    quick: float
    served: float


_rehearsed = weakref.WeakKeyDictionary[Recorder, dict[int, _DispatchScales]]()


def forecast(recorder: Recorder, gains: Mapping[int, float], loading: float = 0.0) -> Forecast:
    """`gains` are the kernels' own, by their positions in the capture. Their files take `loading` seconds to read."""
    if recorder not in _rehearsed:
        _rehearsed[recorder] = dict(_rehearse(recorder))
    kernels, scales = {}, _rehearsed[recorder].items()
    for seen, kernel in zip(
        recorder.kernels.values(), summarise(recorder, is_whole=True).kernels, strict=True
    ):
        gain = gains.get(seen.number, 1.0)
        if (kernel.time or 0) * (1 - 1 / gain) > seen.serving_cost * kernel.launches:  # or `apply` leaves it
            kernels[seen.number] = 1 / gain
    replayed = recorder.ledger.replayed_seconds
    return Forecast(
        replayed(Scales({}, {owner: one.plain for owner, one in scales})),
        replayed(Scales({}, {owner: one.quick for owner, one in scales})),
        replayed(
            Scales(kernels, {owner: one.served if owner in kernels else one.quick for owner, one in scales})
        )
        + loading,
    )


def quickened_seconds(recorder: Recorder) -> float:
    """What the program would save if the launches that `apply` makes quicker cost nothing. It rehearses none."""
    free = dict.fromkeys(recorder.rehearsals(), 0.0)
    return recorder.ledger.replayed_seconds(Scales({}, {})) - recorder.ledger.replayed_seconds(
        Scales({}, free)
    )


def _rehearse(recorder: Recorder) -> Iterator[tuple[int, _DispatchScales]]:
    ledger = recorder.ledger
    as_captured = ledger.replayed_seconds(Scales({}, {}))
    for owner, rehearsal in recorder.rehearsals().items():
        if ledger.replayed_seconds(Scales({}, {owner: 0.0})) < as_captured * (1 - _LEAST_GAIN):
            try:
                yield owner, _dispatch_scales(rehearsal)
            except Exception as error:  # a search must not be lost to its summary
                logging.getLogger("codediff").debug("A launch is not rehearsed: %r", error)


def _dispatch_scales(rehearsal: Rehearsal) -> _DispatchScales:
    launch, recorder = rehearsal(), _DispatchTimer(max_bytes=0)
    contexts: tuple[Callable[[], AbstractContextManager[None]], ...] = (
        contextlib.nullcontext,
        recorder.recording,
        lambda: _listening(Server(None)),
    )
    times: list[list[float]] = [[] for _ in contexts]
    for _ in range(_TURNS):  # so that a change in the machine's speed falls on all alike
        for context, own in zip(contexts, times, strict=True):
            with context():
                own += _host_seconds(launch)
    plain, captured, quick, dispatch = map(statistics.median, (*times, recorder.seconds))
    outside = max(0.0, captured - dispatch)  # which the replay keeps, as other host code
    served = quick + min(_GUARDS_SHARE * quick, _MOST_FOR_GUARDS)
    return _DispatchScales(*(max(0.0, seconds - outside) / dispatch for seconds in (plain, quick, served)))


class _DispatchTimer(Recorder):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self.seconds: list[float] = []

    def dispatched(self, started: float, rehearse: Callable[[], Rehearsal] | None) -> None:
        self.seconds.append(time.perf_counter() - started)
        super().dispatched(started, rehearse)


@contextlib.contextmanager
def _listening(listener: Listener) -> Iterator[None]:
    hooks.add(listener)
    try:
        yield
    finally:
        hooks.remove(listener)


def _host_seconds(launch: Callable[[], object]) -> list[float]:
    for _ in range(_WARM_UPS):
        launch()
    times = [time.perf_counter()]
    while len(times) <= _LEAST_ROUNDS or times[-1] - times[0] < _SECONDS:
        launch()
        times.append(time.perf_counter())
    return [after - before for before, after in itertools.pairwise(times)]
