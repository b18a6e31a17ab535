"""What a search returns."""

import functools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from codediff.analysis import statistics
from codediff.analysis.evidence import Evidence
from codediff.frontends.registry import frontend_named
from codediff.ir import ptx
from codediff.model.code import Origin
from codediff.model.errors import Error
from codediff.model.launch import Variant
from codediff.pipeline.compilation import Compilation
from codediff.render import tuning_view
from codediff.render.blocks import Block, Title
from codediff.results.base import Result
from codediff.results.stats import Stats
from codediff.support.files import write_atomically
from codediff.toolchain import nvcc, ptx_edits, ptxas
from codediff.tuning import saved
from codediff.tuning.state import Record, State


class Trial(Result):
    """One candidate: its `controls`, `stats`, `status`, `reason`, and `time` in seconds. It is a target too."""

    def __init__(self, tuning: "Tuning", record: Record) -> None:
        self._tuning, self._record = tuning, record
        self.number, self.controls, self.status = record.number, record.controls, record.status
        self.reason, self.time = record.reason, record.time

    @functools.cached_property
    def stats(self) -> Stats:
        """Registers, spills and memory. `cuda_stats(trial)` disassembles it for the rest."""
        state, record = self._tuning._state, self._record
        origin = record.build.origin if record.build else Origin(state.module.arch, state.route, state.ptxas)
        figures = statistics.headline_figures(
            Evidence(state.name, origin, record.resources, threads=state.threads)
        )
        return Stats(**vars(figures), _compilation=self._compilation)

    @functools.cached_property
    def _compilation(self) -> Compilation:
        base, state = self._tuning._base, self._tuning._state
        if not self.number:
            return base
        return base.varied(controls=self.controls, route=state.route, ptxas=self._tuning._ptxas)

    def to_dict(self) -> dict[str, Any]:
        return saved.trial_json(self._record, with_binary=False)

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
        return [*(self._state.setup.warnings if self._state.setup else ()), *self._state.notes]

    @property
    def command(self) -> str:
        """The ptxas command that builds the best again from the files that `export()` writes."""
        best = self._state.best
        relocatable = best.build is not None and best.build.origin.route == "rdc"
        return ptxas.command_line(self._state.module, best.controls, relocatable, self._stem)

    @property
    def kernel(self) -> Any:
        """The recommended binary, launched as the original is. A launch that it does not fit runs the baseline."""
        state = self._state
        chosen = state.recommended
        if chosen.number not in self._launchers:
            variants = [
                _variant(state, record) for record in (*[chosen] * bool(chosen.number), state.baseline)
            ]
            self._launchers[chosen.number] = frontend_named(state.interface.frontend).launcher(
                state.interface, variants
            )
        return self._launchers[chosen.number]

    def export(self, stem: str | os.PathLike[str] | None = None) -> list[Path]:
        """Write the best as `stem`.ptx and, if it has an ACF, `stem`.acf."""
        suffixes = (".ptx", *[".acf"] * bool(self._state.best.controls.acf))
        return [self.save(f"{os.fspath(stem or self._stem)}{suffix}") for suffix in suffixes]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write what `load` reads; or, by suffix, the best's `.acf`, `.ptx` or `.cubin`, or a view (`.html`, `.txt`)."""
        return write_atomically(path, self._file_content(Path(path).suffix.lower()))

    def to_dict(self) -> dict[str, Any]:
        return saved.to_json(self._state)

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
        best, module = self._state.best, self._state.module
        if suffix == ".acf":
            if not (acf := best.controls.acf or best.controls.nvcc_acf):
                raise Error(
                    f"The best has no ACF: its controls are {best.controls}.",
                    "export() writes all that it needs.",
                )
            return acf
        if suffix == ".ptx":
            module = (
                nvcc.compile_source(module, best.controls.nvcc_acf)
                if self._state.route == "nvcc" and module.source
                else module
            )
            return ptx.to_ascii(ptx_edits.with_controls(module.text, module.entry, best.controls))
        if suffix == ".cubin":
            return _variant(self._state, best).cubin
        return (
            super()._file_content(suffix)
            if suffix in (".html", ".htm", ".txt")
            else json.dumps(self.to_dict()).encode()
        )


def _variant(state: State, record: Record) -> Variant:
    assert record.build is not None and record.build.cubin is not None
    # What ran in the check is all that is known to launch: a larger block may not fit its registers.
    most = state.threads if record.number and state.threads else 1024
    return Variant(record.build.cubin, record.build.entry, state.module.arch, most, record.controls)
