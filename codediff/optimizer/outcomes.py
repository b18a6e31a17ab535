"""What was found for a kernel, and how the user's cache keeps it."""

import contextlib
import io
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from codediff.model.artifact import Artifact
from codediff.model.binary import PtxModule
from codediff.model.geometry import Dim3
from codediff.model.guards import Guard
from codediff.model.launch import Interface
from codediff.support import cache

MOST_OUTCOMES = 8  # for one kernel and signature; the oldest gives way


class SizeClass(NamedTuple):
    """Launches for which one recipe is likely to be the fastest."""

    block: Dim3
    scale: int  # the number of threads, as a power of 8
    short_lengths: tuple[int, ...]  # the small dimensions and integers, which may be the lengths of loops


class OwnKernel(NamedTuple):
    """The user's kernel, as a dispatcher must know it."""

    interface: Interface
    module: PtxModule
    artifact: Artifact


@dataclass(frozen=True)
class Outcome:
    """The result for one class of sizes. A winner has passed the checks."""

    note: str  # the winner's edits, or why there is none
    winner: Artifact | None = None
    own: OwnKernel | None = None
    speedup: float | None = None
    # The launches on which it is likely to be the fastest. Its own guards say on which it is right.
    suits: tuple[Guard, ...] = ()
    is_final: bool = True  # false while there are more candidates to try
    is_paused: bool = False  # those promise so little that they wait until the kernel has run for longer

    @property
    def ends_search(self) -> bool:
        return self.is_final or self.is_paused


Outcomes = dict[SizeClass, Outcome]


def in_serving_order(outcomes: Outcomes, everywhere: bool) -> list[Artifact]:
    """The winners. With `everywhere`, a winner also serves sizes that have none of their own."""
    largest_first = sorted(outcomes.items(), key=lambda item: -item[0].scale)
    won = [(outcome.winner, outcome.suits) for _, outcome in largest_first if outcome.winner]
    suited = [replace(winner, guards=(*winner.guards, *suits)) for winner, suits in won]
    return [*suited, *(winner for winner, _ in won if everywhere)]


def recall(key: tuple[object, ...]) -> Outcomes:
    # A damaged entry, or one of another release, is a miss; unpickling can raise anything.
    with contextlib.suppress(Exception):
        return dict(_Unpickler(io.BytesIO(cache.read(key) or b"")).load())
    return {}


def remember(key: tuple[object, ...], size: SizeClass, outcome: Outcome) -> None:
    """Beside those that other processes have written."""
    cache.write(key, pickle.dumps(with_outcome(recall(key), size, outcome)))


def with_outcome(outcomes: Outcomes, size: SizeClass, outcome: Outcome) -> Outcomes:
    others = [item for item in outcomes.items() if item[0] != size]
    return dict([*others, (size, outcome)][-MOST_OUTCOMES:])


class _Unpickler(pickle.Unpickler):
    """It makes plain values alone, so that a file in a shared cache cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        is_ours = module == __name__ or module.startswith("codediff.model.")
        found = super().find_class(module, name) if is_ours and "." not in name else None
        if not isinstance(found, type) or found.__module__ != module:
            raise pickle.UnpicklingError(f"{module}.{name} is no value of codediff's")
        return found
