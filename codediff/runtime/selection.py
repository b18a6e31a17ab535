"""Chooses an artifact from a launch's raw parameters, and asks each guard only about values that are new.

Guards on shapes and on the grid are asked once for each of those. The guards on addresses and those on numbers are
remembered apart, so that a loop's counter does not bring back the hundred guards on the arrays, nor a new array
those on the numbers.
"""

import itertools
import struct
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from codediff.frontends.launching import UNDECIDED, Packed
from codediff.model.artifact import Artifact
from codediff.model.guards import Guard, LaunchFacts
from codediff.support.memo import BoundedDict
from codediff.toolchain import device
from codediff.toolchain.loaded_binary import WORD, BoundLaunch, Parameters, padded

NO_WINNER = "No binary was faster than the kernel's own."
_MOST_REMEMBERED = 256
_SIGNED = {1: "b", 2: "h", 4: "i", 8: "q"}

# An artifact's launch for a call, with the bytes of the parameters that it adds; or why it has none.
Bind = Callable[[Artifact, Packed], tuple[BoundLaunch, bytes] | str]


def refusal(objection: object) -> str:
    return f"The tuned binary is right only if {objection}."


@dataclass(frozen=True)
class _OnCurrentGpu(Guard):
    addresses: tuple[int, ...]
    ordinal: int | None

    def holds(self, facts: LaunchFacts) -> bool:
        return device.holder_of((facts.values[n] for n in self.addresses), self.ordinal) == self.ordinal

    @property
    def parameters(self) -> tuple[int, ...]:
        return self.addresses

    def __str__(self) -> str:
        return "the arrays are on the current GPU"


class _Verdicts(BoundedDict[tuple[int, ...], str | None]):
    """Why some guards refuse a call that differs from `facts` only in the values of `varying`, if they do."""

    def __init__(self, guards: Sequence[Guard], varying: Sequence[int], facts: LaunchFacts) -> None:
        super().__init__(_MOST_REMEMBERED)
        self._guards, self._varying, self._facts = guards, varying, facts

    def __missing__(self, numbers: tuple[int, ...]) -> str | None:
        launch, earlier, earlier_spans = self._facts
        values, spans = list(earlier), dict(earlier_spans)
        for index, number in zip(self._varying, numbers, strict=True):
            values[index] = number
            if span := spans.get(index):  # an array's extent stays, and it moves with its address
                moved = number - earlier[index]
                spans[index] = span[0] + moved, span[1] + moved
        facts, verdict = LaunchFacts(launch, values, spans), None
        for guard in self._guards:
            if not guard.holds(facts):
                verdict = UNDECIDED if isinstance(guard, _OnCurrentGpu) else refusal(guard)
                break
        return self.remember(numbers, verdict)


class _Group(NamedTuple):
    guards: list[Guard]
    varying: list[int]
    read: Callable[[bytearray], tuple[int, ...]]  # the values of `varying`


class _Candidate:
    """An artifact whose guards on the shapes and the grid hold."""

    def __init__(self, artifact: Artifact, groups: Sequence[_Group], call: Packed) -> None:
        self.artifact, self.call = artifact, call
        self.checks = [(group.read, _Verdicts(group.guards, group.varying, call.facts)) for group in groups]
        self.bound: tuple[BoundLaunch, bytes] | None = None


class Selector:
    """For calls whose parameters lie in `parameters`. Those numbered in `layout` are shapes and strides."""

    def __init__(
        self,
        artifacts: Sequence[Artifact],
        bind: Bind,
        parameters: Parameters,
        sizes: Sequence[int],
        layout: Collection[int],
    ) -> None:
        self._artifacts, self._bind, self._parameters, self._sizes = artifacts, bind, parameters, sizes
        read = {index for artifact in artifacts for guard in artifact.guards for index in guard.parameters}
        self._fixed = {*layout, *(n for n in read if sizes[n] not in _SIGNED)} if read else set()
        runs = itertools.groupby(range(len(sizes)), self._fixed.__contains__)
        self._read_fixed = struct.Struct(
            "".join(f"{sum(map(self._width, run))}{'s' if is_fixed else 'x'}" for is_fixed, run in runs)
        ).unpack_from
        self._cases = BoundedDict[Hashable, tuple[list[_Candidate], str]](_MOST_REMEMBERED)
        self._sorted_guards: list[tuple[Artifact, list[_Group]]] | None = None

    def launch(self, key: Hashable, pack: Callable[[Hashable], Packed | None]) -> str | None:
        """Launch the call that the parameters hold now, or say why not.

        Calls with one `key` and layout have one grid, stream and context, and arrays of the same extents.
        `pack(key)` gives the call in full, or None if it cannot be repeated.
        """
        parameters = self._parameters
        buffer = parameters.buffer
        case = key, self._read_fixed(buffer)
        candidates, reason = self._cases.get(case) or self._meet(case, pack(key))
        for candidate in candidates:
            for read, verdicts in candidate.checks:
                if objection := verdicts[read(buffer)]:
                    reason = objection
                    break
            else:
                bound = candidate.bound or self._bind(candidate.artifact, candidate.call)
                if isinstance(bound, str):
                    reason = bound
                else:
                    send, more = candidate.bound = bound
                    if more:
                        buffer[parameters.end : parameters.end + len(more)] = more
                    return UNDECIDED if send(parameters.address, 0)[0] else None
            if reason is UNDECIDED:
                break
        return reason

    def _meet(self, case: Hashable, call: Packed | None) -> tuple[list[_Candidate], str]:
        candidates, reason = [], NO_WINNER
        if call is None or call.around or 0 in call.facts.launch.grid:
            reason = UNDECIDED
        else:
            call = Packed(call.facts, call.stream)  # the user's arrays are not kept alive
            if self._sorted_guards is None:
                self._sorted_guards = [self._sort(each, call.facts.spans) for each in self._artifacts]
            for artifact, (with_fixed, groups) in zip(self._artifacts, self._sorted_guards, strict=True):
                if objection := with_fixed.objection(call.facts):
                    reason = refusal(objection)
                else:
                    candidates.append(_Candidate(artifact, groups, call))
        return self._cases.remember(case, (candidates, reason))

    def _sort(self, artifact: Artifact, addresses: Collection[int]) -> tuple[Artifact, list[_Group]]:
        """The artifact with only its guards on what is fixed; and the others, on addresses and on numbers."""
        fixed, on_addresses, on_numbers = list[Guard](), list[Guard](), list[Guard]()
        if device.gpu_count() > 1 and addresses:
            on_addresses.append(_OnCurrentGpu(tuple(addresses), device.context_device()))
        for guard in artifact.guards:
            varying = set(guard.parameters) - self._fixed
            (on_addresses if varying.intersection(addresses) else on_numbers if varying else fixed).append(
                guard
            )
        groups = [self._group(guards) for guards in (on_addresses, on_numbers) if guards]
        return replace(artifact, guards=tuple(fixed)), groups

    def _group(self, guards: list[Guard]) -> _Group:
        varying = {index for guard in guards for index in guard.parameters} - self._fixed
        formats = (
            padded(_SIGNED[size]) if index in varying else f"{self._width(index)}x"
            for index, size in enumerate(self._sizes)
        )
        return _Group(guards, sorted(varying), struct.Struct("<" + "".join(formats)).unpack_from)

    def _width(self, index: int) -> int:
        return self._sizes[index] + -self._sizes[index] % WORD
