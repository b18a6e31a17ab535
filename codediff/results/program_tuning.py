"""What `tune` returns for a capture."""

import contextlib
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from codediff.model.errors import Error
from codediff.programs import store as stores
from codediff.programs.account.forecast import Forecast, forecast
from codediff.programs.records import CapturedKernel
from codediff.render.blocks import Block, Note, Table, Title, counted, duration, number, percentage
from codediff.results.base import Result
from codediff.results.capture import Capture
from codediff.results.tuning import Tuning

_NOTICEABLE = 1.02


class Searched(NamedTuple):
    label: str  # the capture's, for this kernel
    kernel: CapturedKernel
    tuning: Tuning
    path: Path | None

    @property
    def gain(self) -> float:
        """The speed-up of the binary that `apply` launches."""
        return (self.tuning.speedup or 1.0) if self.tuning.recommended.number else 1.0


class ProgramTuning(Result):
    """A Tuning for each kernel that was searched, by name, label or position; `skipped` says why the others were not."""

    def __init__(
        self, run: Capture, searched: list[Searched], skipped: dict[str, str], store: Path | None
    ) -> None:
        self._run, self._searched, self.skipped, self.store = run, searched, skipped, store
        self.labels = [one.label for one in searched]
        self.tunings = [one.tuning for one in searched]
        self.paths = [one.path for one in searched if one.path]

    @property
    def program_speedup(self) -> float | None:
        """Expected of the whole program under `apply`, by the wall clock; None if the capture's account is partial."""
        return self._forecast and self._forecast.plain / self._forecast.tuned

    @property
    def speedup(self) -> float | None:
        """What the kernels' gains would make of the captured GPU time."""
        if not any(one.kernel.share and one.tuning.speedup for one in self._searched):
            return None
        return 1 / (1 - sum((one.kernel.share or 0) * (1 - 1 / one.gain) for one in self._searched))

    @functools.cached_property
    def _forecast(self) -> Forecast | None:
        if self._run.partial or not self._run.gpu_time:
            return None
        labels, started = self._run.labels, time.perf_counter()
        with contextlib.suppress(Error):  # the folder may be gone
            if self.store:
                stores.read(self.store)
        loading = time.perf_counter() - started
        return forecast(
            self._run._recorder, {labels.index(one.label): one.gain for one in self._searched}, loading
        )

    def __getitem__(self, key: int | str) -> Tuning:
        if not isinstance(key, str):
            return self.tunings[key]
        label = self._run.labels[self._run._position(key)]
        namesakes = [one.tuning for one in self._searched if one.kernel.name == key]
        if label in self.labels or namesakes:
            return self.tunings[self.labels.index(label)] if label in self.labels else namesakes[0]
        raise Error(f"{label} is not tuned.", self.skipped.get(label, ""))

    def __iter__(self) -> Iterator[Tuning]:
        return iter(self.tunings)

    def __len__(self) -> int:
        return len(self.tunings)

    def to_dict(self) -> dict[str, Any]:
        kernels = [
            {
                "name": kernel.name,
                "label": label,
                "signature": kernel.signature,
                "share": kernel.share,
                "trials": len(tuning.trials),
                "verdict": tuning.verdict,
                "speedup": tuning.speedup,
                "path": path and str(path),
            }
            for label, kernel, tuning, path in self._searched
        ]
        return {
            "kernels": kernels,
            "skipped": self.skipped,
            "speedup": self.speedup,
            "program_speedup": self.program_speedup,
        }

    def _blocks(self) -> Iterator[Block]:
        kept = f", kept in {self.store}" if self.store else ""
        yield Title("Tuning", counted(len(self), "kernel") + kept)
        if self._searched:
            headers = ("Kernel", "Share", "Trials", "Verdict", "Gain", "Spills", "Recommended")
            yield Table(headers, [_row(one) for one in self._searched], "lrrlrrl")
        for note in dict.fromkeys(note for tuning in self.tunings for note in tuning.notes):
            names = ", ".join(one.label for one in self._searched if note in one.tuning.notes)
            yield Note(f"{names}: {note}")
        if self.skipped:
            by_reason = {
                reason: [n for n, r in self.skipped.items() if r == reason]
                for reason in self.skipped.values()
            }
            yield Table(
                ("Skipped", "Why"), [(", ".join(names), why) for why, names in by_reason.items()], "s"
            )
        yield from self._expectation()

    def _expectation(self) -> Iterator[Block]:
        kernels = self.speedup or 1
        if expected := self._forecast:
            yield Note(
                f"Under apply, expect the whole program to be {expected.plain / expected.tuned:.2f} times as fast: "
                f"{duration(expected.tuned)} in place of {duration(expected.plain)}. Quick launches alone give "
                f"{expected.plain / expected.quick:.2f} times, and its kernels together are {kernels:.2f} times as fast.",
                "good" if expected.plain > _NOTICEABLE * expected.tuned else "plain",
            )
        elif kernels > 1:
            yield Note(
                f"The captured kernels together are {kernels:.2f} times as fast. What the whole program gains is "
                f"not known, since the capture's account is partial. {self._run.partial}"
            )


def _row(one: Searched) -> tuple[str, ...]:
    tuning = one.tuning
    before, after = (trial._record.resources.spills for trial in (tuning.baseline, tuning.recommended))
    return (
        one.label,
        percentage(one.kernel.share),
        number(len(tuning.trials)),
        tuning.verdict,
        f"{one.gain:.2f}×" if tuning.speedup else "–",
        number(before, "B") if before == after else f"{number(before)} → {number(after, 'B')}",
        str(tuning.recommended._record.recipe),
    )
