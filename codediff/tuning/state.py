"""All that a search has found: what a result shows, and what a file keeps."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from codediff.gpu.messages import Setup
from codediff.gpu.timing import Speedup
from codediff.model.artifact import Artifact, Relaunch, while_gpu_has_room
from codediff.model.binary import Build, PtxModule, Resources
from codediff.model.code import Source
from codediff.model.geometry import Launch, LaunchMapping
from codediff.model.guards import ThreadsAtMost
from codediff.model.launch import Interface
from codediff.model.line_info import LineInfo
from codediff.model.recipe import Recipe

Objective = Literal["spills", "time"]
Status = Literal["ok", "duplicate", "invalid", "rejected"]
FAILED = 1e6  # the relative score of a trial that has none
LEAST_GAIN = 1.02  # in time, for which an ACF or a flag is worth its risk


@dataclass(frozen=True)
class Check:
    """How a binary compared with the user's own kernel, on the user's calls and on inputs derived from them."""

    inputs: int = 0
    fault: str = ""  # with no inputs, a sentence on why it cannot be checked
    unchecked: tuple[Source, ...] = ()  # the lines with code that none of the inputs reached


@dataclass(frozen=True)
class Record:
    """One candidate. It is `invalid` if it did not compile or cannot launch, and `rejected` if it ran badly."""

    number: int  # 0 for the baseline
    recipe: Recipe
    status: Status
    resources: Resources = Resources()  # noqa: RUF009 - it is immutable
    reason: str = ""
    time: float | None = None  # seconds; it has one only if its results were checked
    identity: str = ""  # equal for binaries that run alike
    build: Build | None = field(default=None, repr=False)
    module: PtxModule | None = field(default=None, repr=False)  # the front end's, if the recipe changed that
    launch: Launch | None = None  # the user's, or the one for the recipe's constants
    reshape: LaunchMapping | None = None
    check: Check | None = None

    @property
    def needs_check(self) -> bool:
        """Whether a binary must be checked before a launch. Only the user's own build need not be."""
        return self.check is None and bool(self.number or self.recipe)

    @property
    def obstacle(self) -> str:
        """Why its check keeps it from being launched, if it does."""
        if self.check and self.check.fault:
            return f"It failed its check: {self.check.fault}." if self.check.inputs else self.check.fault
        if self.check and self.check.unchecked and self.recipe.controls:
            controls = "ACF" if self.recipe.has_acf else "flags"
            return f"Only testing speaks for its {controls}, and some of its code went unchecked."
        return ""

    @property
    def real_launch(self) -> Launch | None:
        return self.reshape.launch(self.launch) if self.reshape and self.launch else self.launch

    def rejected(self, reason: str | None) -> "Record":
        return replace(self, status="rejected", reason=reason or "", time=None, build=None)


class Contribution(NamedTuple):
    """One part of the best recipe."""

    name: str  # an edit's, or "ptxas_options" or "acf"
    label: str
    gain: float | None = None  # the time without it over the time with it, if both were measured
    spills: int | None = None  # bytes stored and loaded without it
    by_hand: str | None = None  # what to write for the same effect


@dataclass(frozen=True)
class Confirmation:
    """A finalist and the baseline, measured afresh."""

    number: int
    speedup: Speedup
    error: tuple[float, float] | None = None  # the largest absolute and relative ones, under a tolerance


@dataclass
class State:
    name: str
    objective: Objective
    seed: int
    module: PtxModule
    interface: Interface
    route: str  # of the candidates
    ptxas: str  # its name and version
    baseline: Record
    threads: int | None = None
    tolerance: tuple[float | None, float | None] = (None, None)  # the user's rtol and atol
    records: list[Record] = field(default_factory=list)
    setup: Setup | None = None
    confirmation: Confirmation | None = None
    contributions: tuple[Contribution, ...] = ()  # of the best
    notes: list[str] = field(default_factory=list)
    ending: str = ""  # why the search last stopped
    line_info: LineInfo = field(default_factory=LineInfo)

    def score(self, record: Record) -> float | None:
        """Lower is better."""
        if record.status != "ok":
            return None
        return record.time if self.objective == "time" else record.resources.spills

    def relative_score(self, record: Record) -> float:
        """Over the baseline's. A duplicate scores as the first of its kind does."""
        score = self.score(self.first_like(record) if record.status == "duplicate" else record)
        return FAILED if score is None else score / (self.score(self.baseline) or 1)

    def first_like(self, record: Record) -> Record:
        return next(first for first in (self.baseline, *self.records) if first.identity == record.identity)

    def ranked(self, records: Iterable[Record] | None = None) -> list[Record]:
        """Best first. A tie goes to the earlier trial."""
        scored = [r for r in list(self.records if records is None else records) if self.score(r) is not None]
        return sorted(scored, key=lambda record: self.score(record) or 0)

    def improvements(self) -> list[Record]:
        """The trials that beat the baseline, best first. A tie goes to fewer ACFs and flags."""
        ranked = self.ranked(
            [self.baseline, *sorted(self.records, key=lambda record: record.recipe.controls)]
        )
        return ranked[: next((n for n, record in enumerate(ranked) if record.number == 0), 0)]

    def record(self, number: int) -> Record:
        return self.records[number - 1] if number else self.baseline

    def update(self, record: Record) -> None:
        if record.number:
            self.records[record.number - 1] = record
        else:
            self.baseline = record

    def threads_of(self, record: Record) -> int | None:
        """The threads in one of a trial's blocks."""
        return record.real_launch.threads if record.real_launch else self.threads

    def artifact(self, record: Record) -> Artifact:
        build, asked = record.build, self.baseline.launch
        assert build is not None and build.cubin is not None
        guards, relaunch = build.guards, None
        if record.recipe.parameters and asked and record.launch:
            relaunch = Relaunch(asked, record.launch)
        elif record.number and self.threads:  # a larger block may not fit its registers
            guards += ThreadsAtMost(self.threads), *while_gpu_has_room(asked, build.reshape)
        return Artifact(build.cubin, build.entry, self.module.arch, guards, relaunch, build.reshape)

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
        return next(iter(self.launchable()), self.baseline)

    def launchable(self) -> list[Record]:
        """What may be launched, once it is checked: the best, and what takes its place if its ACF or flags fail.

        Fewer spills are worth having at the same speed; a search for time must confirm its gain.
        """
        good = ("faster",) if self.objective == "time" else ("faster", "same", "not measured")
        chosen = [best := self.best if self.verdict in good else self.baseline]
        if best.number and best.recipe.controls and (best.needs_check or best.obstacle):
            least = LEAST_GAIN if self.objective == "time" else 1
            plain = (r for r in self.improvements() if not (r.recipe.controls or r.obstacle))
            chosen += [record for record in plain if self.relative_score(record) * least < 1][:1]
        return [record for record in chosen if not record.obstacle]
