"""All that a search has found: what a result shows, and what a file keeps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from codediff.gpu.messages import Setup
from codediff.gpu.timing import Speedup
from codediff.model.binary import Build, PtxModule, Resources
from codediff.model.job import Controls
from codediff.model.launch import Interface

Objective = Literal["spills", "time"]
Status = Literal["ok", "duplicate", "invalid", "rejected"]
FAILED = 1e6  # the relative score of a trial that has none


@dataclass(frozen=True)
class Record:
    """One candidate. It is `invalid` if it did not compile or cannot launch, and `rejected` if it ran badly."""

    number: int  # 0 for the baseline
    controls: Controls
    status: Status
    resources: Resources = Resources()  # noqa: RUF009 - it is immutable
    reason: str = ""
    time: float | None = None  # seconds; it has one only if its results were checked
    identity: str = ""  # equal for binaries that run alike
    build: Build | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Confirmation:
    """A finalist and the baseline, measured afresh."""

    number: int
    speedup: Speedup


@dataclass
class State:
    name: str
    objective: Objective
    seed: int
    module: PtxModule
    code: str  # a digest of the kernel's PTX that no recompile changes
    interface: Interface
    route: str  # of the candidates
    ptxas: str  # its name and version
    baseline: Record
    threads: int | None = None
    records: list[Record] = field(default_factory=list)
    setup: Setup | None = None
    confirmation: Confirmation | None = None
    notes: list[str] = field(default_factory=list)
    ending: str = ""  # why the search last stopped

    def score(self, record: Record) -> float | None:
        """Lower is better."""
        if record.status != "ok":
            return None
        return record.time if self.objective == "time" else record.resources.spills

    def relative_score(self, record: Record) -> float:
        """Over the baseline's. A duplicate scores as its twin does."""
        if record.status == "duplicate":
            record = next(twin for twin in (self.baseline, *self.records) if twin.identity == record.identity)
        score = self.score(record)
        return FAILED if score is None else score / (self.score(self.baseline) or 1)

    def ranked(self, records: Iterable[Record] | None = None) -> list[Record]:
        """Best first. A tie goes to the earlier trial."""
        scored = [
            (self.score(record), record) for record in list(self.records if records is None else records)
        ]
        return [
            record for _, record in sorted((p for p in scored if p[0] is not None), key=lambda p: p[0] or 0)
        ]

    def improvements(self) -> list[Record]:
        """The trials that beat the baseline, best first."""
        ranked = self.ranked([self.baseline, *self.records])
        return ranked[: next((n for n, record in enumerate(ranked) if record.number == 0), 0)]

    def record(self, number: int) -> Record:
        return self.records[number - 1] if number else self.baseline

    @property
    def best(self) -> Record:
        if self.confirmation:
            return self.record(self.confirmation.number)
        return next(iter(self.improvements()), self.baseline)

    @property
    def verdict(self) -> str:
        return self.confirmation.speedup.verdict if self.confirmation else "not measured"

    @property
    def recommended(self) -> Record:
        """Fewer spills are worth having at the same speed; a search for time must prove its gain."""
        good = ("faster",) if self.objective == "time" else ("faster", "same", "not measured")
        return self.best if self.verdict in good else self.baseline
