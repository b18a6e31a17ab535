"""Notices when a kernel has used enough GPU time to repay a search, and installs the winners."""

import dataclasses
import functools
import math
import numbers
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codediff.frontends.interception import Launched
from codediff.frontends.launching import reason_for
from codediff.frontends.registry import frontend_named
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.model.launch import cuda_launch
from codediff.model.version import __version__
from codediff.optimizer.options import Options
from codediff.optimizer.outcomes import (
    Outcome,
    Outcomes,
    SizeClass,
    in_serving_order,
    recall,
    remember,
    with_outcome,
)
from codediff.programs import stopwatch
from codediff.programs.server import ServedRoute
from codediff.support.memo import BoundedDict
from codediff.toolchain import device
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.driver import is_capturing

# On the GPU, in one class of sizes. A search spends its first seconds on another CPU core, and ends with the
# program, so one that starts too soon costs little.
HOT_SECONDS = 0.12
_SECONDS_TO_RESUME = 5.0  # by then a gain of a fifth repays the second of GPU time that its check takes
MOST_SEARCHES = 4  # for one kernel and signature in one process
_COLD = "It had not yet used enough GPU time to repay a search."
_SEARCHING = "Candidates were being built and checked."
_SHORT = 64
_MOST_SECONDS_UNSEEN = 0.1
_gaps = random.Random(0)  # a fixed gap could fall in step with the program's own loop


@dataclasses.dataclass
class _Usage:
    """The GPU time of one class of sizes. The host may be a thousand launches ahead of the timings."""

    timed_seconds: float = 0.0
    untimed: int = 0  # launches that are queued
    shortest: float = math.inf

    @property
    def seconds(self) -> float:
        return self.timed_seconds + (self.untimed * self.shortest if self.timed_seconds else 0)

    def add(self, launches: int, seconds: float, is_trusted: bool) -> None:
        self.timed_seconds += launches * seconds
        self.untimed, self.shortest = self.untimed - launches, min(self.shortest, seconds)


class OptimizingRoute(ServedRoute):
    """A sample of its launches leaves the quick path, to be timed. Each stands for all since the one before."""

    is_sampled = True

    def __init__(self, launched: Launched, options: Options) -> None:
        super().__init__(launched)
        self.obstacle, self.quick_limit, self._options = _COLD, 0, options
        self._outcomes: Outcomes = {}
        self._failures: dict[SizeClass, str] = {}  # they may pass, so no other process learns of them
        self._usages = BoundedDict[SizeClass, _Usage](256)
        self._identity, self._compiled, self._gpu = "", None, ""
        self._searches, self._is_searching = 0, False
        self._launches, self._next_sample, self._last_sample = 0, 0, (0, time.perf_counter())
        self._sampling = threading.Lock()

    def before_launch(self, describe: Callable[[], Launched]) -> stopwatch.Timing | None:
        self._launches += 1
        count = self._launches + self.quick
        if count < self._next_sample or not self._sampling.acquire(blocking=False):
            return None
        try:
            return self._sample(describe(), self._schedule(count))
        except Exception as error:
            self.obstacle = reason_for(error)
            self._next_sample = self.quick_limit = sys.maxsize
            return None
        finally:
            self._sampling.release()

    def outcomes(self) -> list[str]:
        found = (
            f"{outcome.speedup:.2f}× with {outcome.note}." if outcome.winner else outcome.note
            for outcome in self._outcomes.values()
        )
        return list(dict.fromkeys((*found, *self._failures.values(), *[_SEARCHING] * self._is_searching)))

    def _schedule(self, count: int) -> int:
        """The launches that this sample stands for. Samples thin out, but a new class of sizes is soon seen."""
        (earlier, then), now = self._last_sample, time.perf_counter()
        self._last_sample, weight = (count, now), count - earlier
        usual = min(count / 8, weight * _MOST_SECONDS_UNSEEN / max(now - then, 1e-6))
        gap = int(usual * _gaps.uniform(0.5, 1.5))
        self._next_sample, self.quick_limit = count + gap + 1, self.quick + gap
        return weight

    def _sample(self, launched: Launched, weight: int) -> stopwatch.Timing | None:
        if not isinstance(launched.call, Call) or launched.binary is None:  # not compiled yet
            return None
        if not self._identity:
            cubin, entry = launched.binary()
            self._identity, self._compiled = Cubin(cubin).identity(entry), launched.compiled
            self._gpu = device.gpu_name(device.current_device())
            self._install(recall(self._key))
        size = _size_class(launched.call)
        if self._is_searching or self._is_settled(size) or self._searches >= MOST_SEARCHES:
            return None
        stopwatch.collect(wait=False)
        usage = self._usages.get(size) or self._usages.remember(size, _Usage())
        is_paused = size in self._outcomes and self._outcomes[size].is_paused
        if usage.seconds < (_SECONDS_TO_RESUME if is_paused else HOT_SECONDS):
            timing = stopwatch.start(launched.stream, functools.partial(usage.add, weight))
            usage.untimed += weight if timing else 0
            return timing
        self._install({**self._outcomes, **recall(self._key)})  # another process may have been quicker
        if not self._is_settled(size):
            self._search(launched, size)
        return None

    @property
    def _key(self) -> tuple[object, ...]:
        """The binary's identity stands for the kernel's code, its options and its compiler."""
        return "optimize", __version__, self._identity, self.signature, self._gpu, self._options

    def _is_settled(self, size: SizeClass) -> bool:
        return size in self._failures or (size in self._outcomes and self._outcomes[size].is_final)

    def _search(self, launched: Launched, size: SizeClass) -> None:
        from codediff.optimizer.background import Background, Busy

        if is_capturing(launched.stream) or device.gpu_name(device.current_device()) != self._gpu:
            return
        self._is_searching, self.obstacle = True, _SEARCHING
        try:
            report = functools.partial(self._take, size)
            Background(launched, self._identity, self._options, self._outcomes.get(size), report)
        except Busy:
            self._is_searching = False
        except Exception as error:
            self._take(size, reason_for(error))
        except BaseException:  # an interrupt during the copy, after which a notebook goes on
            self._is_searching = False
            raise

    def _take(self, size: SizeClass, answer: Outcome | str) -> None:
        if isinstance(answer, str):
            self._failures[size] = self.obstacle = answer
        else:
            self._install(with_outcome(self._outcomes, size, answer))
            remember(self._key, size, answer)
        if isinstance(answer, str) or answer.ends_search:
            self._searches, self._is_searching = self._searches + 1, False

    def _install(self, found: Outcomes) -> None:
        everywhere = self._options.edits is not None
        artifacts, before = in_serving_order(found, everywhere), in_serving_order(self._outcomes, everywhere)
        if artifacts and artifacts != before:
            from codediff.runtime.dispatch import Dispatcher  # late, since a short script gets no winner

            interface, module, own = next(outcome.own for outcome in found.values() if outcome.own)
            launcher = frontend_named(interface.frontend).launcher(interface, self._compiled)
            self.tuned = Dispatcher(launcher, module, artifacts, own)
            self.speedup = max(outcome.speedup or 0 for outcome in found.values())
        elif found and not artifacts:
            self.obstacle = list(found.values())[-1].note
        self._outcomes = found


def _size_class(call: Call) -> SizeClass:
    launch = cuda_launch(call.config)
    if launch is None:
        raise Error("Its launch has no grid and block.")
    lengths = tuple(length if 0 < length <= _SHORT else 0 for length in _lengths(call.args or ()))
    return SizeClass(launch.block, math.prod(launch.extents).bit_length() // 3, lengths)


def _lengths(values: Sequence[Any]) -> Iterator[int]:
    for value in values:
        if isinstance(value, tuple):
            yield from _lengths(value)
        elif isinstance(value, numbers.Integral):
            yield int(value)
        else:
            yield from map(int, getattr(value, "shape", ()))
