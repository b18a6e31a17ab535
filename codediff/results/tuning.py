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
from codediff.edits.applying import ptx_part, source_part
from codediff.frontends.stored import Stored
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.code import Origin
from codediff.model.controls import Controls
from codediff.model.errors import Error
from codediff.model.geometry import Dim3
from codediff.pipeline import building
from codediff.pipeline.compilation import Compilation
from codediff.render.blocks import Block, Title
from codediff.render.views import tuning_view
from codediff.results.base import Result
from codediff.results.stats import Stats
from codediff.runtime.dispatch import tuned_kernel
from codediff.support.files import write_atomically
from codediff.toolchain import ptxas
from codediff.tuning.saved import saving
from codediff.tuning.state import Contribution, Record, State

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
        self.controls, self.parameters = Controls.of(recipe), dict(recipe.parameters)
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
    def _compilation(self) -> Compilation:
        base, state, record = self._tuning._base, self._tuning._state, self._record
        if not self.number:
            return base
        recipe = record.recipe
        if isinstance(base.original, Stored):  # there is no source to edit, so the file has the edited PTX
            notes = building.notes(source_part(recipe))
            stored = Stored(state.name, record.module or state.module, None, record.launch, notes)
            base, recipe = (
                Compilation(replace(stored.job, threads=state.threads_of(record))),
                ptx_part(recipe),
            )
        return base.varied(recipe=recipe, route=state.route, ptxas=self._tuning._ptxas)

    def to_dict(self) -> dict[str, Any]:
        return saving.trial_json(self._record)

    def _file_content(self, suffix: str) -> bytes:
        """Its `.acf`, `.ptx` or `.cubin`, or what any result saves."""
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
        record = record if record.build else replace(record, build=self._compilation.build())
        if suffix == ".ptx":
            return ptx.to_ascii(_assumptions(state, record) + _final_module(state, record).text)
        return state.artifact(record).cubin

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
        self._ptxas = ptxas_choice or state.ptxas.split()[-1]
        self._stem = re.sub(r"\W+", "_", state.name.partition("(")[0])[:60] + ".tuned"  # of exported files
        self._trials: dict[int, Trial] = {}
        self._launchers: dict[int, Any] = {}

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
        """What `kernel` launches: `best`, unless the GPU has shown that the baseline is the better choice."""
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
    def notes(self) -> list[str]:
        return self._state.all_notes()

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
        return ptxas.command_line(_final_module(self._state, best), best.recipe, relocatable, self._stem)

    @property
    def kernel(self) -> Any:
        """The recommended binary, launched as the original is. A launch that it does not fit runs the original."""
        state = self._state
        chosen = state.recommended
        if chosen.number not in self._launchers:
            self._launchers[chosen.number] = tuned_kernel(
                state.interface, state.module, [state.artifact(chosen)], state.artifact(state.baseline)
            )
        return self._launchers[chosen.number]

    def export(self, stem: str | os.PathLike[str] | None = None) -> list[Path]:
        """Write the best as `stem`.ptx and, if it has an ACF, `stem`.acf."""
        suffixes = (".ptx", ".acf") if self._state.best.recipe.acf else (".ptx",)
        return [self.save(f"{os.fspath(stem or self._stem)}{suffix}") for suffix in suffixes]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write what `load` reads; or, by suffix, the best's `.acf`, `.ptx` or `.cubin`, or a view (`.html`, `.txt`)."""
        return write_atomically(path, self._file_content(Path(path).suffix.lower()))

    def to_dict(self) -> dict[str, Any]:
        return saving.to_json(self._state)

    @property
    def _compilation(self) -> Compilation:
        return self.best._compilation

    def _trial(self, record: Record) -> Trial:
        if record.number not in self._trials or self._trials[record.number]._record is not record:
            self._trials[record.number] = Trial(self, record)
        return self._trials[record.number]

    def _blocks(self) -> Iterable[Block]:
        return tuning_view.view(self._state, self.command)

    def _file_content(self, suffix: str) -> bytes:
        if suffix in _CODE_SUFFIXES:
            return self.best._file_content(suffix)
        return (
            super()._file_content(suffix)
            if suffix in (".html", ".htm", ".txt")
            else json.dumps(self.to_dict()).encode()
        )


def _final_module(state: State, record: Record) -> PtxModule:
    return building.final_ptx(record.module or state.module, ptx_part(record.recipe), state.route)


def _assumptions(state: State, record: Record) -> str:
    """As a comment for the top of its PTX, since only `Tuning.kernel` checks them."""
    artifact = state.artifact(record)
    lines = [f"Tuned by codediff: {record.recipe}.", record.doubt]
    if artifact.guards:
        lines += ["It is right only if all of this holds:", *(f"- {guard}" for guard in artifact.guards)]
    if artifact.relaunch:
        lines.append(f"Its constants need {artifact.relaunch.instead}.")
    if artifact.reshape and record.launch:
        lines.append(f"In place of {record.launch}, launch {record.real_launch},")
        lines.append(
            f"with three more 32-bit arguments: the first launch's threads along each axis, {record.launch.extents}."
        )
    return "".join(f"// {' '.join(line.split())}\n" for line in lines if line).replace("×", "x")
