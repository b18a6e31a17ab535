"""Compares what a launch left in memory with what the baseline left there."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codediff.gpu import comparison
from codediff.gpu.comparison import Array, Numbers, Tolerance
from codediff.gpu.memory import Memory
from codediff.gpu.messages import LargestError
from codediff.gpu.workload import View


class Difference(NamedTuple):
    fault: str | None = None
    error: LargestError | None = None  # where a tolerance is in force


class Outputs:
    """The arrays that `Memory.keep` has kept. They are copied to the host only if the GPU cannot compare them."""

    def __init__(self, memory: Memory, views: Sequence[View], tolerances: Mapping[str, Tolerance]) -> None:
        self._memory, self._views, self._tolerances = memory, views, tolerances
        self.reference: dict[str, Array] = {}  # by name, what is expected in place of the baseline's
        self.kept = functools.cache(functools.partial(memory.read, kept=True))
        self._errors: list[LargestError] = []  # of the comparison that is under way

    def difference(self, others: Sequence[View] | None = None) -> Difference:
        """`others` are another kernel's own arrays, which correspond to these by position."""
        self._errors = [(0.0, 0.0)]
        fault = self._fault_in_place() if others is None else self._fault_by_position(others)
        return Difference(fault, comparison.largest(self._errors) if self._is_tolerant else None)

    def expected(self, view: View) -> dict[str, Array]:
        fields = comparison.fields(view, view.of(self.kept(view.buffer)))
        return {name: self.reference.get(name, array) for name, array in fields}

    @property
    def _is_tolerant(self) -> bool:
        return any(map(any, self._tolerances.values()))

    def _fault_in_place(self) -> str | None:
        differing = self._memory.unlike_kept()
        if outside := overrun(self._memory, self._views, differing):
            return f"it {outside}"
        return next(filter(None, map(self._fault_in_buffer, differing)), None)

    def _fault_in_buffer(self, index: int) -> str | None:
        views = [view for view in self._views if view.buffer == index]
        if not views:
            return "it writes out of bounds, into another kernel's array"
        first, numbers = views[0], comparison.numbers_of(views[0])
        if numbers and len({view.layout for view in views}) == 1 and not self.reference:
            answer = self._memory.compare(first, numbers, self._tolerances[first.name])
            if answer:
                self._errors.append(answer[2:])
                return self._described(first, numbers, *answer[:2]) if answer[0] else None
        got = self._memory.read(index)
        for view in views:
            if problem := self._mismatch(view, view.of(got)):
                return problem
        for view in views:
            view.of(got)[...] = view.of(self.kept(index))
        if any(view.layout.dtype.names for view in views) or np.array_equal(got, self.kept(index)):
            return None
        return f"it writes between the elements of {first.name}"

    def _described(self, view: View, numbers: Numbers, wrong: int, first: int) -> str:
        layout = view.layout
        position = first * layout.size // numbers.length  # a complex value is two numbers
        where = np.unravel_index(position, layout.shape or (1,), layout.order or "C")[: len(layout.shape)]
        got, expected = (
            next(comparison.fields(view, self._memory.read_element(view, position, kept)))[1][0]
            for kept in (False, True)
        )
        return comparison.mismatch_text(view.name, wrong, numbers.length, where, got, expected)

    def _fault_by_position(self, others: Sequence[View]) -> str | None:
        if outside := overrun(self._memory, [*others, *self._views], self._memory.written()):
            return f"it {outside}"
        pairs = zip(self._views, others, strict=True)
        problems = (
            self._mismatch(ours, theirs.of(self._memory.read(theirs.buffer))) for ours, theirs in pairs
        )
        return next(filter(None, problems), None)

    def _mismatch(self, view: View, got: Array) -> str | None:
        expected = self.expected(view)
        for name, array in comparison.fields(view, got):
            if self._is_tolerant:
                self._errors.append(comparison.largest_error(array, expected[name]))
            if problem := comparison.mismatch(name, array, expected[name], self._tolerances[name]):
                return problem
        return None


def overrun(memory: Memory, views: Sequence[View], buffers: Sequence[int]) -> str | None:
    """Where one of these buffers' guard zones was written, if one was."""
    for index in buffers:
        if where := memory.overrun(index):
            name = next((view.name for view in views if view.buffer == index), "another kernel's array")
            return f"writes out of bounds, {where} {name}"
    return None
