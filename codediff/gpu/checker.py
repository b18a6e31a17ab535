"""Decides whether a launch left what the baseline leaves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from codediff.gpu import comparison
from codediff.gpu.comparison import Array, Numbers, Tolerance
from codediff.gpu.memory import Memory
from codediff.gpu.messages import LargestError
from codediff.gpu.workload import Bytes, Plan, View, Workload
from codediff.model.errors import Error

_BASELINE_RUNS = 6


class Check(NamedTuple):
    fault: str | None = None
    error: LargestError | None = None  # where a tolerance is in force


class Checker:
    def __init__(self, memory: Memory, workload: Workload, run_baseline: Callable[[], None]) -> None:
        """`run_baseline` restores the arguments and launches it once."""
        self._memory, self._workload, self._views = memory, workload, workload.plans[0].views
        self.warnings: list[str] = []
        self._errors: list[LargestError] = []  # of the check that is under way
        self.doubt: str | None = None  # why no output can be judged
        run_baseline()
        self.written = memory.written()
        if overrun := self._overrun(self.written):
            raise Error(
                f"The kernel itself {overrun}.", "Check its indices, and its guard for the last block."
            )
        memory.keep()
        self._left = {index: memory.read(index) for index in self.written}
        self._expected = {
            name: array for view in self._views for name, array in self._fields(view, self._baseline)
        }
        given = Tolerance(workload.rtol or 0.0, workload.atol or 0.0)
        self._user_tolerance = workload.rtol is not None or workload.atol is not None
        self._tolerances = dict.fromkeys(self._expected, given)
        self._warn_if_trivial()
        if workload.reference:
            self._adopt_reference()
        elif not self._user_tolerance:
            self._allow_for_noise(run_baseline)

    @property
    def method(self) -> str:
        against = "the reference" if self._workload.reference else "the baseline"
        loose = {name: tolerance for name, tolerance in self._tolerances.items() if any(tolerance)}
        if not loose:
            return f"exactly equal to {against}"
        rtol, atol = (max(values) for values in zip(*loose.values(), strict=True))
        return f"equal to {against} within rtol={rtol:.2g}, atol={atol:.2g}"

    def check(self, plan: Plan) -> Check:
        """Judge the buffers as they are now."""
        self._errors = [(0.0, 0.0)]
        is_alike = {(v.buffer, v.layout) for v in plan.views} == {(v.buffer, v.layout) for v in self._views}
        fault = self._fault_in_place() if is_alike else self._fault_by_position(plan)
        return Check(fault, comparison.largest(self._errors) if self.is_tolerant else None)

    @property
    def is_tolerant(self) -> bool:
        return any(map(any, self._tolerances.values()))

    def _fault_in_place(self) -> str | None:
        differing = self._memory.unlike_kept()
        if overrun := self._overrun(differing):
            return f"it {overrun}"
        return next(filter(None, map(self._fault_in_buffer, differing)), None)

    def _fault_in_buffer(self, index: int) -> str | None:
        views = [view for view in self._views if view.buffer == index]
        if not views:
            return "it writes out of bounds, into another kernel's array"
        first, numbers = views[0], comparison.numbers_of(views[0])
        if numbers and len({view.layout for view in views}) == 1 and not self._workload.reference:
            answer = self._memory.compare(first, numbers, self._tolerances[first.name])
            if answer:
                self._errors.append(answer[2:])
                return self._described(first, numbers, *answer[:2]) if answer[0] else None
        got = self._memory.read(index)
        for view in views:
            if problem := self._mismatch(view, view.of(got)):
                return problem
        for view in views:
            view.of(got)[...] = view.of(self._baseline(index))
        if any(view.layout.dtype.names for view in views) or np.array_equal(got, self._baseline(index)):
            return None
        return f"it writes between the elements of {first.name}"

    def _described(self, view: View, numbers: Numbers, wrong: int, first: int) -> str:
        position = first * view.layout.size // numbers.length  # a complex value is two numbers
        where = np.unravel_index(position, view.layout.shape or (1,), view.layout.order or "C")[
            : len(view.layout.shape)
        ]
        ((name, got),) = comparison.fields(view, self._memory.read_element(view, position))
        return comparison.mismatch_text(
            name, wrong, numbers.length, where, got[0], self._expected[name][where]
        )

    def comparable(self, plan: Plan) -> bool:
        """Whether another kernel's arrays correspond to the baseline's."""
        same_arrays = {(v.buffer, v.layout) for v in plan.views} == {
            (v.buffer, v.layout) for v in self._views
        }
        shapes = [[(v.layout.shape, v.layout.dtype) for v in views] for views in (plan.views, self._views)]
        return not self.doubt and (same_arrays or shapes[0] == shapes[1])

    def _fault_by_position(self, plan: Plan) -> str | None:
        if overrun := self._overrun(self._memory.written()):
            return f"it {overrun}"
        pairs = zip(self._views, plan.views, strict=True)
        problems = (
            self._mismatch(ours, theirs.of(self._memory.read(theirs.buffer))) for ours, theirs in pairs
        )
        return next(filter(None, problems), None)

    def _mismatch(self, view: View, got: Array) -> str | None:
        for name, array in comparison.fields(view, got):
            if self.is_tolerant:
                self._errors.append(comparison.largest_error(array, self._expected[name]))
            if problem := comparison.mismatch(name, array, self._expected[name], self._tolerances[name]):
                return problem
        return None

    def _baseline(self, index: int) -> Bytes:
        return self._left.get(index, self._workload.buffers[index])

    def _fields(self, view: View, buffer: Callable[[int], Bytes]) -> list[tuple[str, Array]]:
        return list(comparison.fields(view, view.of(buffer(view.buffer))))

    def _overrun(self, indices: list[int]) -> str | None:
        for index in indices:
            if where := self._memory.overrun(index):
                name = next(v.name for plan in self._workload.plans for v in plan.views if v.buffer == index)
                return f"writes out of bounds, {where} {name}"
        return None

    def _outputs(self) -> list[View]:
        given = self._workload.buffers
        touched = [view for view in self._views if view.buffer in self._left]
        shares = len({view.buffer for view in touched}) < len(touched)
        return [
            v
            for v in touched
            if not shares or v.of(given[v.buffer]).tobytes() != v.of(self._left[v.buffer]).tobytes()
        ]

    def _warn_if_trivial(self) -> None:
        outputs = [view.of(self._left[view.buffer]) for view in self._outputs()]
        if all(comparison.is_trivial(view.of(self._workload.buffers[view.buffer])) for view in self._views):
            reason = "every array holds a single value, such as all zeros"
        elif not outputs:
            reason = "the kernel changes no array"
        elif all(output.size > 1 and comparison.is_trivial(output) for output in outputs):
            reason = "every output is one value throughout"
        else:
            return
        self.warnings.append(
            f"The inputs are too trivial to tell a wrong kernel from a right one: {reason}. Use random data."
        )

    def _allow_for_noise(self, run_baseline: Callable[[], None]) -> None:
        runs: dict[str, list[Array]] = {}
        for _ in range(_BASELINE_RUNS - 1):
            run_baseline()
            again = {index: self._memory.read(index) for index in self._memory.unlike_kept()}
            for view in (view for view in self._views if view.buffer in again):
                for name, array in self._fields(view, again.__getitem__):
                    if comparison.mismatch(name, array, self._expected[name], Tolerance()):
                        runs.setdefault(name, [self._expected[name]]).append(array)
        for name, arrays in runs.items():
            if tolerance := comparison.noise_tolerance(arrays):
                self._tolerances[name] = tolerance
                self.warnings.append(
                    f"The baseline's {name} varies from run to run, as float atomics do, so it is "
                    "compared within that noise."
                )
            else:
                self.doubt = f"The kernel's {name} differs from run to run by more than rounding explains."

    def _adopt_reference(self) -> None:
        named = dict(self._workload.reference)
        if "" in named:
            outputs = self._outputs()
            if len(outputs) != 1:
                raise Error(
                    f"reference= gives one array, and the kernel writes {len(outputs)}.",
                    "Give a dict by argument name.",
                )
            named[outputs[0].name] = named.pop("")
        for view in (view for view in self._views if view.name in named):
            right = named[view.name]
            if right.size != view.layout.size:
                raise Error(
                    f"The reference for {view.name} has shape {right.shape}.",
                    f"Give one of {view.layout.shape}.",
                )
            right = right.reshape(view.layout.shape)
            is_plain = right.dtype != view.layout.dtype and right.dtype.names is None
            for name, array in [(view.name, right)] if is_plain else comparison.fields(view, right):
                own = self._expected[name]
                if not self._user_tolerance and view.buffer in self._left:
                    self._tolerances[name] = comparison.reference_tolerance(view, array.astype(own.dtype))
                self._expected[name] = array.astype(own.dtype) if own.dtype.kind in "fc" else array
                if problem := comparison.mismatch(name, own, self._expected[name], self._tolerances[name]):
                    raise Error(
                        f"The baseline itself does not match the reference: {problem}.",
                        "Correct one, or widen rtol and atol.",
                    )
