"""The search of a capture: one kernel after another, each with a runner and a file of its own."""

from collections.abc import Mapping

from codediff.api.program_tuning import check_tunable, tune_program, worth_tuning
from codediff.render.blocks import Block, Note, Section, Table, Title, counted, number, percentage
from codediff.results.program_tuning import ProgramTuning, Searched
from codediff.results.tuning import Tuning
from codediff.ui.panel import keeping
from codediff.ui.panel.kernel_runner import KernelRunner
from codediff.ui.panel.runner import CONFIRMING, SEARCHING, Order, Runner

_WAITING = "It has not been searched yet."
_MOST_FILES_IN_SIGHT = 4


class ProgramRunner(Runner):
    order: Order

    def __init__(self, order: Order, objective: str, goal: int | None) -> None:
        check_tunable(order.target, order.options)
        super().__init__(order, objective, goal)
        self._captured = dict(zip(order.target.labels, order.target, strict=True))
        self.restart(objective)

    @property
    def result(self) -> ProgramTuning:
        kernels = self.kernels
        searched = [
            Searched(label, self._captured[label], one.tuning, one.stored) for label, one in kernels.items()
        ]
        skipped = {label: reason for label, reason in self._skipped.items() if label not in kernels}
        return ProgramTuning(self.order.target, searched, skipped, self.order.store)

    @property
    def kernels(self) -> Mapping[str, KernelRunner]:
        return dict(self._kernels)

    def restart(self, objective: str) -> None:
        waiting, left_out = worth_tuning(self.order.target)
        self._kernels: dict[str, KernelRunner] = {}
        self._skipped, self.objective = dict.fromkeys(waiting, _WAITING) | left_out, objective

    def run(self, wait: bool) -> None:
        def work() -> None:
            order = self.order  # each kernel's runner writes to the store itself
            self._skipped |= tune_program(order.target, self._search, self.goal, order.seconds, None).skipped

        self._launch(SEARCHING, work, wait)

    def confirm(self, wait: bool) -> None:
        def work() -> None:
            for kernel in self.kernels.values():
                if kernel.can_measure and not self._stop.is_set():
                    kernel.confirm(wait=True)

        self._launch(CONFIRMING, work, wait)

    def whereabouts(self) -> list[Block]:
        store = self.order.store
        rows = [
            (label, f"%cuda_tune {keeping.as_typed(kernel.kept)}")
            for label, kernel in self.kernels.items()
            if kernel.kept
        ]
        how = Note(
            'To go on with one, tune that kernel of the capture, as in run["name"], with checkpoint= and its file.'
        )
        files = Section(
            "Each search has a file", [Table((), rows, "lc"), how], len(rows) <= _MOST_FILES_IN_SIGHT
        )
        applying = (
            store
            and self.kernels
            and Note(f"codediff.apply({keeping.as_typed(store)}) launches the results.")
        )
        return [*([files] if rows else []), *([applying] if applying else [])]

    def _search(self, label: str, trials: int | None, seconds: float | None) -> tuple[Tuning, bool]:
        order = self.order._replace(target=self._captured[label], seconds=seconds)
        kernel = self._kernels.get(label) or KernelRunner.open(order, self.objective, trials)
        self._kernels[label], kernel.order, kernel.goal = kernel, order, trials
        kernel.wait()  # for a run that a panel of its own has started
        kernel.run(wait=True)
        if kernel.failure and not kernel.done:
            del self._kernels[label]
            raise kernel.failure
        return kernel.tuning, self._stop.is_set()

    def _keep_up(self) -> None:
        for kernel in self.kernels.values() if self._stop.is_set() else ():
            kernel.stop()

    def _view(self, activity: str) -> list[Block]:
        kernels = self.kernels
        failures = [
            Note(f"{label}: {one.failure}", "warning") for label, one in kernels.items() if one.failure
        ]
        if not activity and (kernels or _WAITING not in self._skipped.values()):
            return [*self.result._blocks(), *failures]
        rows = [self._row(label, kernels.get(label)) for label in self._skipped]
        return [
            Title("Tuning", counted(len(rows), "kernel")),
            Note(activity or "No kernel has been searched yet."),
            Table(("Kernel", "Share", "Trials", "State"), rows, "lrrl"),
            *failures,
        ]

    def _row(self, label: str, kernel: KernelRunner | None) -> tuple[str, ...]:
        share = percentage(self._captured[label].share)
        if kernel is None:
            return label, share, number(None), self._skipped[label]
        return label, share, number(kernel.done), kernel.activity or kernel.state.ending
