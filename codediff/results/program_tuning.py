"""What `tune` returns for a capture."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from codediff.model.errors import Error
from codediff.programs.records import CapturedKernel
from codediff.render.blocks import Block, Note, Table, Title, number
from codediff.render.views.capture_view import counted, percentage
from codediff.results.base import Result
from codediff.results.capture import Capture
from codediff.results.tuning import Tuning


class Searched(NamedTuple):
    label: str  # the capture's, for this kernel
    kernel: CapturedKernel
    tuning: Tuning
    path: Path | None

    @property
    def gain(self) -> float:
        """Of the binary that `apply` launches."""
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
    def speedup(self) -> float | None:
        """What the kernels' gains would make of the captured GPU time. Host time and copies are not in it."""
        if not any(one.kernel.share and one.tuning.speedup for one in self._searched):
            return None
        return 1 / (1 - sum((one.kernel.share or 0) * (1 - 1 / one.gain) for one in self._searched))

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
        return {"kernels": kernels, "skipped": self.skipped, "speedup": self.speedup}

    def _blocks(self) -> Iterator[Block]:
        kept = f", kept in {self.store}" if self.store else ""
        yield Title("Tuning", counted(len(self), "kernel") + kept)
        if self._searched:
            headers = ("Kernel", "Share", "Trials", "Verdict", "Gain", "Spills", "Recommended")
            yield Table(headers, [_row(one) for one in self._searched], "lrrlrrl")
        if self.speedup and self.speedup > 1:
            yield Note(
                f"By these gains the kernels together are {self.speedup:.2f} times as fast. Host code and "
                "copies take as long as before.",
                "good",
            )
        for note in dict.fromkeys(note for tuning in self.tunings for note in tuning.notes):
            names = ", ".join(one.label for one in self._searched if note in one.tuning.notes)
            yield Note(f"{names}: {note}")
        for name, reason in self.skipped.items():
            yield Note(f"{name} is not tuned. {reason}")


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
