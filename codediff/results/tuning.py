"""What a search returns."""

import functools
import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from codediff.analysis import statistics
from codediff.analysis.evidence import Evidence
from codediff.analysis.prediction.limit import Reached
from codediff.model.code import Origin, Source
from codediff.model.controls import Controls
from codediff.model.errors import Error
from codediff.model.geometry import Dim3
from codediff.pipeline import prediction
from codediff.pipeline.compilation import Compilation
from codediff.render.blocks import Block, Title
from codediff.render.views import tuning_view
from codediff.results.base import Result
from codediff.results.stats import Stats
from codediff.runtime.dispatch import tuned_kernel
from codediff.toolchain import ptxas
from codediff.tuning import line_info, rebuilding
from codediff.tuning.checks import trials, wording
from codediff.tuning.checks.first_use import FirstUse
from codediff.tuning.saved import exporting, saving
from codediff.tuning.state import Contribution, Record, State
from codediff.tuning.winner.decorator import decorator_line, has_decorator

_CODE_SUFFIXES = (".acf", ".ptx", ".cubin")


class LaunchShape(NamedTuple):
    grid: Dim3
    block: Dim3


class Trial(Result):
    """One candidate: its `edits`, `parameters`, `launch`, `controls`, `stats`, `status`, `reason`, and `time` in seconds.

    It is a target too.
    """

    def __init__(self, tuning: "Tuning", record: Record) -> None:
        self._tuning, self._record = tuning, record
        self.number, self.status, self.reason, self.time = (
            record.number,
            record.status,
            record.reason,
            record.time,
        )
        recipe, launch = record.recipe, record.real_launch
        self.controls, self.parameters = Controls(recipe), dict(recipe.parameters)
        self.edits = tuple(step.name for step in recipe.edits)
        self.launch = LaunchShape(launch.grid, launch.block) if launch else None

    @functools.cached_property
    def stats(self) -> Stats:
        """Registers, spills and memory. `cuda_stats(trial)` disassembles it for the rest."""
        state, record = self._tuning._state, self._record
        origin = record.build.origin if record.build else Origin(state.module.arch, state.route, state.ptxas)
        figures = statistics.headline_figures(
            Evidence(
                state.name,
                origin,
                record.resources,
                threads=state.threads_of(record),
                launch=record.real_launch,
            )
        )
        return Stats(**vars(figures), _compilation=self._compilation)

    @functools.cached_property
    def _reached(self) -> Reached | None:
        setup, time = self._tuning._state.setup, self._record.time
        return prediction.reached(self._compilation, time, setup.gpu) if setup and time else None

    @functools.cached_property
    def _compilation(self) -> Compilation:
        tuning = self._tuning
        return rebuilding.compilation_of(tuning._state, self._record, tuning._base, tuning._ptxas)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write its `.acf`, `.ptx` or `.cubin`, or what any result saves."""
        saved = super().save(path)
        if saved.suffix.lower() in (".acf", ".cubin") and saved.is_file():
            exporting.write_companion(saved, self._tuning._state, self._built)
        return saved

    def to_dict(self) -> dict[str, Any]:
        return saving.trial_json(self._record)

    def _file_content(self, suffix: str) -> bytes:
        if suffix not in _CODE_SUFFIXES:
            return super()._file_content(suffix)
        state, record = self._tuning._state, self._record
        if record.status in ("invalid", "rejected"):
            raise Error(f"Trial {self.number} is {record.status}: {record.reason}", "Save another trial.")
        if suffix == ".acf":
            if not (acf := record.recipe.acf or record.recipe.nvcc_acf):
                name = "The best" if record is state.best else f"Trial {self.number}"
                raise Error(
                    f"{name} has no ACF: its controls are {record.recipe}.", "Save it as .ptx or .cubin."
                )
            return acf
        if suffix == ".ptx":
            return exporting.commented_ptx(state, self._built)
        return state.artifact(self._built).cubin

    @property
    def _built(self) -> Record:
        return self._record if self._record.build else replace(self._record, build=self._compilation.build())

    def _blocks(self) -> Iterable[Block]:
        state = self._tuning._state
        return Title(state.name, f"{self.status} {self.reason}"), tuning_view.trial_table(
            state, [self._record]
        )

    def __repr__(self) -> str:
        return f"<Trial {self.number}: {self.status}, {self.controls}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and other._record == self._record

    def __hash__(self) -> int:
        return hash((self.number, self.controls))


class Tuning(Result):
    """`baseline`, `best`, `trials`; `verdict`, `speedup` and its `interval`; and the `kernel` to launch."""

    def __init__(self, state: State, base: Compilation, ptxas_choice: str | None = None) -> None:
        self._state, self._base = state, base
        self._ptxas = ptxas_choice
        self._stem = re.sub(r"\W+", "_", state.name.partition("(")[0])[:60] + ".tuned"  # of exported files
        self._trials: dict[int, Trial] = {}
        self._launchers: dict[object, Any] = {}

    @property
    def objective(self) -> str:
        return self._state.objective

    @property
    def baseline(self) -> Trial:
        """The kernel as its own compiler builds it."""
        return self._trial(self._state.baseline)

    @property
    def best(self) -> Trial:
        """The best by the objective; the baseline if no trial beat it."""
        return self._trial(self._state.best)

    @property
    def recommended(self) -> Trial:
        """What `kernel` launches: `best`, unless the GPU has shown that another is the better or the safer choice."""
        return self._trial(self._state.recommended)

    @property
    def trials(self) -> list[Trial]:
        return [self._trial(record) for record in list(self._state.records)]

    @property
    def verdict(self) -> str:
        """`faster`, `same`, `slower` or `not measured`: the best, against the baseline."""
        return self._state.verdict

    @property
    def speedup(self) -> float | None:
        return self._state.confirmation.speedup.estimate if self._state.confirmation else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The speed-up's 99% confidence interval."""
        return self._state.confirmation.speedup.interval if self._state.confirmation else None

    @property
    def reached(self) -> Reached | None:
        """The share of the hardware's limit that the recommended build reaches, and the unit that sets that."""
        return self.recommended._reached

    @property
    def notes(self) -> list[str]:
        return wording.notes(self._state)

    @property
    def unchecked(self) -> list[Source]:
        """The source lines, each with its `file`, `line` and `text`, that have code which no check reached."""
        state = self._state
        checks = [r.check for r in (state.baseline, *state.records) if r.check and r.check.inputs]
        if not checks:
            return list(trials.in_order(trials.source_lines(self._base).values()))
        return list(trials.in_order(line for check in checks for line in check.unchecked))

    @property
    def contributions(self) -> list[Contribution]:
        """Each part of the recommended best: `name`, `label`, `gain`, the `spills` without it, and `by_hand`."""
        return list(self._state.contributions)

    @property
    def error(self) -> tuple[float, float] | None:
        """The largest absolute and relative errors seen in the best's results, under a tolerance."""
        return self._state.confirmation.error if self._state.confirmation else None

    @property
    def command(self) -> str:
        """The ptxas command that builds the best again from the files that `export()` writes."""
        best = self._state.best
        relocatable = best.build is not None and best.build.origin.route == "rdc"
        return ptxas.command_line(
            rebuilding.final_module(self._state, best), best.recipe, relocatable, self._stem
        )

    @property
    def kernel(self) -> Any:
        """The recommended binary, launched as the original is. A launch that it does not fit runs the original."""
        state = self._state
        key = state.recommended.number, state.confirmation
        if key not in self._launchers:
            use = FirstUse([state], self._base)
            try:
                kernel = tuned_kernel(state.interface, state.module, use.artifacts, use.own, use.gate)
            except KeyError as missing:  # which details there must be is up to each front end
                raise Error(
                    f"The saved result for {state.name} lacks {missing}.", "Tune the kernel again."
                ) from None
            self._launchers[key] = kernel
        return self._launchers[key]

    @property
    def decorator(self) -> str:
        """The line to put above `@cuda.jit`, by which any GPU gets the recommended edits. It holds no ACF."""
        if not has_decorator(self._state):
            raise Error("codediff.optimize is for Numba's kernels.", "Launch tuning.kernel, or use apply.")
        return decorator_line(self._state)

    def export(self, stem: str | os.PathLike[str] | None = None) -> list[Path]:
        """Write the best as `stem`.ptx and, if it has an ACF, `stem`.acf."""
        suffixes = (".ptx", ".acf") if self._state.best.recipe.acf else (".ptx",)
        return [self.save(f"{os.fspath(stem or self._stem)}{suffix}") for suffix in suffixes]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write what `load` reads; or, by suffix, the best's `.acf`, `.ptx` or `.cubin`, or a view (`.html`, `.txt`)."""
        return self.best.save(path) if Path(path).suffix.lower() in _CODE_SUFFIXES else super().save(path)

    def to_dict(self) -> dict[str, Any]:
        line_info.gather(self._state, self._base, every_trial=True)
        return saving.to_json(self._state)

    @property
    def _compilation(self) -> Compilation:
        return self.best._compilation

    def _trial(self, record: Record) -> Trial:
        if record.number not in self._trials or self._trials[record.number]._record is not record:
            self._trials[record.number] = Trial(self, record)
        return self._trials[record.number]

    def _blocks(self) -> Iterable[Block]:
        return tuning_view.view(self._state, self.command, self.reached)

    def _file_content(self, suffix: str) -> bytes:
        return (
            super()._file_content(suffix)
            if suffix in (".html", ".htm", ".txt")
            else json.dumps(self.to_dict()).encode()
        )
