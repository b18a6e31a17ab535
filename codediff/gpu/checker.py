"""Finds how closely a launch must match the baseline: exactly, within its own noise, or as the user says."""

from collections.abc import Callable

from codediff.gpu import comparison
from codediff.gpu.comparison import Array, Tolerance
from codediff.gpu.memory import Memory
from codediff.gpu.outputs import Difference, Outputs, overrun
from codediff.gpu.workload import Plan, View, Workload
from codediff.model.errors import Error

_BASELINE_RUNS = 6


class Checker:
    """Judges launches on the user's own arguments."""

    def __init__(self, memory: Memory, workload: Workload, run_baseline: Callable[[], None]) -> None:
        """`run_baseline` restores the arguments and launches it once."""
        self._memory, self._workload, self._views = memory, workload, workload.plans[0].views
        self.warnings: list[str] = []
        self.unrepeatable: str | None = None  # why no output can be judged
        run_baseline()
        self.written = memory.written()
        if outside := overrun(memory, self._views, self.written):
            raise Error(
                f"The kernel itself {outside}.", "Check its indices, and its guard for the last block."
            )
        memory.keep()
        given = Tolerance(workload.rtol or 0.0, workload.atol or 0.0)
        self._user_tolerance = workload.rtol is not None or workload.atol is not None
        self.tolerances = {name: given for view in self._views for name in comparison.field_names(view)}
        self._outputs = Outputs(memory, self._views, self.tolerances)
        self._warn_if_trivial()
        if workload.reference:
            self._adopt_reference()
        elif not self._user_tolerance:
            self._allow_for_noise(run_baseline)

    @property
    def widest_tolerance(self) -> Tolerance:
        return Tolerance(
            *(max(values) for values in zip(Tolerance(), *self.tolerances.values(), strict=True))
        )

    @property
    def method(self) -> str:
        against = "the reference" if self._workload.reference else "the baseline"
        rtol, atol = self.widest_tolerance
        if not (rtol or atol):
            return f"exactly equal to {against}"
        return f"equal to {against} within rtol={rtol:.2g}, atol={atol:.2g}"

    def check(self, plan: Plan) -> Difference:
        """Judge the buffers as they are now."""
        return self._outputs.difference(None if self._has_same_arrays(plan) else plan.views)

    def comparable(self, plan: Plan) -> bool:
        """Whether another kernel's arrays correspond to the baseline's."""
        shapes = [[(v.layout.shape, v.layout.dtype) for v in views] for views in (plan.views, self._views)]
        return not self.unrepeatable and (self._has_same_arrays(plan) or shapes[0] == shapes[1])

    def _has_same_arrays(self, plan: Plan) -> bool:
        return {(v.buffer, v.layout) for v in plan.views} == {(v.buffer, v.layout) for v in self._views}

    def _changed_views(self) -> list[View]:
        given, left = self._workload.buffers, self._outputs.kept
        touched = [view for view in self._views if view.buffer in self.written]
        shares = len({view.buffer for view in touched}) < len(touched)
        return [
            v
            for v in touched
            if not shares or v.of(given[v.buffer]).tobytes() != v.of(left(v.buffer)).tobytes()
        ]

    def _warn_if_trivial(self) -> None:
        outputs = [view.of(self._outputs.kept(view.buffer)) for view in self._changed_views()]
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
                expected = self._outputs.expected(view)
                for name, array in comparison.fields(view, view.of(again[view.buffer])):
                    if comparison.mismatch(name, array, expected[name], Tolerance()):
                        runs.setdefault(name, [expected[name]]).append(array)
        for name, arrays in runs.items():
            if tolerance := comparison.noise_tolerance(arrays):
                self.tolerances[name] = tolerance
                self.warnings.append(
                    f"The baseline's {name} varies from run to run, as float atomics do, so it is "
                    "compared within that noise."
                )
            else:
                self.unrepeatable = (
                    f"The kernel's {name} differs from run to run by more than rounding explains."
                )

    def _adopt_reference(self) -> None:
        named = dict(self._workload.reference)
        if "" in named:
            outputs = self._changed_views()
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
                own = self._outputs.expected(view)[name]
                if not self._user_tolerance and view.buffer in self.written:
                    self.tolerances[name] = comparison.reference_tolerance(view, array.astype(own.dtype))
                self._outputs.reference[name] = wanted = (
                    array.astype(own.dtype) if own.dtype.kind in "fc" else array
                )
                if problem := comparison.mismatch(name, own, wanted, self.tolerances[name]):
                    raise Error(
                        f"The baseline itself does not match the reference: {problem}.",
                        "Correct one, or widen rtol and atol.",
                    )
